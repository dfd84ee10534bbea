import re
import subprocess
import sys

import pytest
from nacl.exceptions import CryptoError
from nacl.public import PrivateKey

from orca_deploy import bundle
from orca_fleet import FleetError
from orca_fleet.views import changes
from orca_fleet.web import addresses, handovers, rate_limit
from orca_fleet.web.sealing import GATEWAY, PAGE, Seal

HEAVY = {"textual", "websockets", "segno"}


def test_hosts_are_not_sent_the_dashboard_or_the_page():
    files = [str(name) for name, _ in bundle.relay_files()]
    assert "orca_fleet/commands/watching.py" in files
    assert not [name for name in files if re.search("/(top|views|web)/|xterm|nacl", name)]
    everywhere = set(bundle.LIBRARIES) - {bundle._ZSTD}  # which is not installed from Python 3.14 on
    assert not HEAVY & {library.name.lower() for library in bundle._closure(everywhere)}


def test_other_commands_import_none_of_it():
    script = "import sys, orca_fleet.commands.main, orca_fleet.blocking; print(*sys.modules)"
    imported = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "orca_fleet.commands.watching" in imported
    assert not imported & {*HEAVY, "nacl", "orca_fleet.top", "orca_fleet.views", "orca_fleet.web"}


def test_a_frame_does_not_open_when_it_is_sent_back():
    own, peer = PrivateKey.generate(), PrivateKey.generate()
    page, gateway = (
        Seal(own, bytes(peer.public_key), role=PAGE),
        Seal(peer, bytes(own.public_key), role=GATEWAY),
    )
    frame = page.close(b"hello")
    assert gateway.open(frame) == b"hello"
    with pytest.raises(CryptoError):
        page.open(frame)


@pytest.mark.parametrize(
    ("text", "place"),
    [
        ("8000", ("127.0.0.1", 8000)),
        (":8000", ("127.0.0.1", 8000)),
        ("0.0.0.0", ("0.0.0.0", 7420)),
        ("box.example:0", ("box.example", 0)),
        ("::1", ("::1", 7420)),
        ("[::1]:81", ("::1", 81)),
    ],
)
def test_only_a_named_host_leaves_loopback(text, place):
    assert addresses.parse_listen(text) == place


@pytest.mark.parametrize(
    ("parse", "text"),
    [
        *((addresses.parse_listen, each) for each in ("", "70000", "a:b", "http://a:1", "a b")),
        *(
            (addresses.check_url, each)
            for each in ("a.example", "ftp://a", "http://", "http://a/#x", "http://a:99999")
        ),
        (addresses.check_url, "https://a.example; script-src *"),
    ],
)
def test_an_address_that_is_none_is_bad_input(parse, text):
    with pytest.raises(FleetError, match="is not an address"):
        parse(text)


@pytest.mark.parametrize(
    ("origin", "host", "allowed"),
    [
        ("https://box.example", "127.0.0.1:7420", True),
        ("http://192.0.2.1:7420", "192.0.2.1:7420", True),
        ("http://[::1]:7420", "[::1]:7420", True),
        ("http://localhost:7420", "localhost:7420", True),
        ("http://localhost:3000", "localhost:7420", False),
        ("http://box.example", "box.example", False),
        ("https://box.example.evil.example", "box.example", False),
        ("http://rebound.example:7420", "rebound.example:7420", False),
        ("https:/", "", False),
        ("", "", False),
    ],
)
def test_only_our_own_page_has_an_allowed_origin(origin, host, allowed):
    assert (
        addresses.origin_allowed(origin, host, addresses.check_url("https://Box.example:443/fleet"))
        == allowed
    )


def test_an_address_has_so_many_tries_and_connections_and_a_known_device_costs_it_none():
    limit = rate_limit.RateLimit()
    for connection in range(100):
        assert limit.enter(connection, "a", 0) and limit.may_try("a", 0)
        limit.authenticated(connection)
    assert sum(limit.may_try("a", 0) for _ in range(100)) == rate_limit.TRIES
    assert limit.may_try("b", 0)
    assert [limit.may_try("a", rate_limit.TRY_SECONDS) for _ in range(2)] == [True, False]
    assert sum(limit.enter(connection, "a", 0) for connection in range(100)) == 32
    assert limit.enter("other", "b", 0)
    limit.leave(0)
    assert limit.enter("again", "a", 0)


def test_a_line_in_a_hunk_is_never_taken_for_a_header():
    patch = b"diff --git a/a b b/a b\nindex 1..2\n--- a/a b\n+++ b/a b\n"
    patch += b"@@ -1 +1 @@\n--- gone\n+++ \x1b[2Jnew\xff\n"
    assert changes.diff_lines(patch) == [
        ("file", "a b"),
        ("hunk", "@@ -1 +1 @@"),
        ("removed", "--- gone"),
        ("added", "+++ new\ufffd"),
    ]


def test_a_handover_is_given_once_within_its_time_and_a_device_has_one():
    kept = handovers.Handovers()
    for name in ("first", "second"):
        kept.put("phone", name, name.encode(), 0)
    kept.put("tablet", "late", b"late", 0)
    assert [kept.take(name, 1) for name in ("first", "second", "second")] == [None, b"second", None]
    assert kept.take("late", handovers.KEPT_SECONDS) is None
