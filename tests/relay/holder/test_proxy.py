"""A sandbox's proxy, on this machine's loopback and in this process."""

import contextlib
import socket
import threading
from unittest import mock

import pytest

from orca_proto import destinations
from orca_relay.holder.sandbox import proxy
from orca_relay.sandbox import variables
from tests.lab.internet import exchange


@pytest.fixture
def start(tmp_path):
    """Returns the port of a proxy that allows these, on a host with those variables."""
    with contextlib.ExitStack() as stack:

        def start(*allowed, expected=(), **env):
            (tmp_path / "allowed").write_text("\n".join(allowed))
            listener, (ours, init) = socket.create_server(("127.0.0.1", 0)), socket.socketpair()
            port, files = listener.getsockname()[1], (str(tmp_path / each) for each in ("allowed", "refused"))
            upstream = variables.host_proxies(env), variables.no_proxy(env)
            serving = proxy.Proxy(proxy.Settings(port, {}, *files, list(expected), *upstream)).serve
            thread = threading.Thread(target=serving, args=({port: listener.detach()}, ours.fileno()))
            thread.start()
            stack.callback(threading.stack_size, threading.stack_size())
            for end in (ours.close, thread.join, init.close):
                stack.callback(end)
            return port

        yield start


def get(url, *more):
    return "\r\n".join([f"GET {url} HTTP/1.1", "Host: forged.test", *more, "", ""]).encode()


def test_an_allowed_server_gets_the_request_in_its_own_name_and_none_of_the_proxys_headers(start, internet):
    answer = exchange(
        start(internet.address), get(f"http://{internet.address}/a?b", "Proxy-Authorization: x")
    )
    assert answer.startswith(b"HTTP/1.1 200") and answer.endswith(f"{internet.address}/a\n".encode())
    ((_, target, headers, _),) = internet.requests
    assert (target, dict(headers)) == ("/a?b", {"Host": internet.address, "Connection": "close"})


def test_a_tunnel_carries_what_was_sent_along_with_its_request_and_a_large_answer_whole(start, internet):
    internet.files["/large"] = content = bytes(range(256)) * (40 << 10)
    request = f"CONNECT {internet.address} HTTP/1.1\r\n\r\n".encode() + get("/large", "Connection: close")
    assert exchange(start(internet.address), request).endswith(b"\r\n\r\n" + content)


def test_a_refused_name_is_noted_once_and_never_looked_up(start, tmp_path):
    port = start("listed.test:443", expected=["usual.test:443"])
    with mock.patch.object(socket, "getaddrinfo", wraps=socket.getaddrinfo) as lookup:
        for name in (
            "usual.test:443",
            "listed.test:22",
            "Other.test:443",
            "other.test:443",
            "usual.test:443",
        ):
            assert exchange(port, f"CONNECT {name} HTTP/1.1\r\n\r\n".encode()).startswith(b"HTTP/1.1 403")
    assert {call.args[0] for call in lookup.call_args_list} == {"127.0.0.1"}
    assert (tmp_path / "refused").read_text().split() == [
        "listed.test:22",
        "other.test:443",
        "usual.test:443",
    ]
    for number in range(destinations.MOST_REFUSED):
        exchange(port, get(f"http://n{number}.test/"))
    assert len((tmp_path / "refused").read_text().split()) == destinations.MOST_REFUSED


@pytest.mark.parametrize("address", ["127.0.0.1", "::ffff:127.0.0.1", "0.0.0.0"])
def test_an_allowed_name_may_not_lead_to_the_host_itself(start, internet, address):
    real = socket.getaddrinfo

    def look_up(name, port, *more, **options):
        return real(address if name == b"rebound.test" else name, port, *more, **options)

    port = start("rebound.test", "own.localhost")
    with mock.patch.object(socket, "getaddrinfo", look_up):
        assert b"leads to a local address" in exchange(port, get(f"http://rebound.test:{internet.port}/"))
    assert not internet.requests
    assert exchange(port, get(f"http://own.localhost:{internet.port}/")).startswith(b"HTTP/1.1 200")


@pytest.mark.parametrize(
    "body", [b"Content-Length: 2\r\n\r\nhi", b"Transfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n"]
)
def test_the_hosts_proxy_gets_its_login_and_only_the_request_that_was_checked(start, internet, body):
    port = start("listed.test", http_proxy=f"http://me:p%40ss@{internet.address}")
    request = b"POST http://listed.test/ HTTP/1.1\r\nConnection: keep-alive\r\n" + body
    assert exchange(port, request + get("http://unlisted.test/")).count(b"HTTP/1.1 200") == 1
    ((_, target, headers, content),) = internet.requests
    assert (target, headers["Proxy-Authorization"], content) == (
        "http://listed.test/",
        "Basic bWU6cEBzcw==",
        b"hi",
    )


def test_a_tunnel_goes_through_the_hosts_proxy_and_ends_if_that_refuses_it(start, internet):
    port, inner = start("listed.test", HTTPS_PROXY=internet.address), get("/", "Connection: close")
    assert b"answered 403" in exchange(port, b"CONNECT listed.test:443 HTTP/1.1\r\n\r\n")
    assert exchange(port, b"CONNECT listed.test:80 HTTP/1.1\r\n\r\n" + inner).endswith(b"forged.test/\n")
    assert [target for _, target, _, _ in internet.requests] == ["listed.test:443", "listed.test:80", "/"]


@pytest.mark.parametrize(
    ("no_proxy", "direct"),
    [
        ("a.test", True),
        (".a.test", True),
        ("x.a.test:443", True),
        ("*", True),
        ("xa.test, x.a.test:80", False),
    ],
)
def test_no_proxy_names_what_goes_direct(no_proxy, direct):
    listed = variables.no_proxy({"NO_PROXY": no_proxy})
    assert proxy.is_direct(destinations.parse("x.a.test:443"), listed) is direct


@pytest.mark.parametrize(
    "request_",
    [
        b"\x16\x03\x01\r\n\r\n",
        get("/"),
        get("http://listed.test@unlisted.test/"),
        get("http://*.listed.test/"),
        get("http://listed.test/", "A: b\nGET http://unlisted.test/ HTTP/1.1"),
        get("http://listed.test/", "Content-Length: 1", "Transfer-Encoding: chunked"),
        get("http://listed.test/", "Content-Length: 1", "Content-Length: 2"),
    ],
)
def test_a_request_that_could_be_read_two_ways_goes_nowhere(start, internet, request_):
    port = start("listed.test", "*.listed.test", http_proxy=internet.address)
    assert exchange(port, request_).startswith(b"HTTP/1.1 400")
    assert not internet.requests
