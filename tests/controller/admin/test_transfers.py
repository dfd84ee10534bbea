"""`forward` and `cp`."""

import asyncio
import json
import os
import random
import socket
import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from orca_fleet import FleetError
from orca_fleet.client import socket_owner
from orca_machine.files import file_transfer
from orca_proto.v1.host_admin_pb2 import CopyFrame, CopyTotals, FileEntry
from orca_proto.v1.model_pb2 import Empty
from tests.lab.sshd import SYSTEM_PATH
from tests.lab.waiting import DEADLINE, eventually

DATA = random.Random(0).randbytes(5_000_000)
# It answers only once the request has ended, so that each direction has to close by itself.
SERVER = """
import socketserver
class Reverse(socketserver.StreamRequestHandler):
    def handle(self): self.wfile.write(self.rfile.read()[::-1])
socketserver.ThreadingTCPServer(("127.0.0.1", 0), Reverse).serve_forever()
"""


def exchange(port, data):
    with socket.create_connection(("127.0.0.1", port), DEADLINE) as connection:
        try:
            connection.sendall(data)
            connection.shutdown(socket.SHUT_WR)
            return connection.makefile("rb").read()
        except OSError:
            return b""


def tree(top):
    def describe(path):
        if path.is_symlink():
            return os.readlink(path)
        return path.stat().st_mode, path.stat().st_mtime_ns, path.is_dir() or path.read_bytes()

    return {str(path.relative_to(top)): describe(path) for path in top.rglob("*")}


def test_a_jobs_port_is_listed_and_forwarded_on_loopback_through_a_lost_link(lab, big):
    job = lab.json("run", "--name", "web", "--", "python3", "-c", SERVER)["jobs"][0]
    (found,) = eventually(lambda: lab.json("forward", "web")["ports"])
    port = found["port"]
    assert (found["pid"], found["address"]) == (job["pid"], "127.0.0.1") and str(port) in lab.cli(
        "forward", "big"
    ).out
    assert (
        f"0:{port}" in lab.error("forward", "web", str(port), status=1)["hint"]
    )  # here, it is the same machine
    assert lab.error("forward", "web", "1:70000", status=2) and lab.error("forward", "wbe", status=2)

    forwarding = lab.background("--json", "forward", "web", f"0:{port}")
    local = json.loads(forwarding.stdout.readline())["forwards"][0]["local_port"]

    (listener,) = next(each for each in lab.processes() if each.pid == forwarding.pid).net_connections("tcp")
    assert tuple(listener.laddr) == ("127.0.0.1", local)
    with ThreadPoolExecutor(8) as pool:
        requests = [DATA, *(b"request %d" % number for number in range(20))]
        assert list(pool.map(lambda data: exchange(local, data), requests)) == [
            each[::-1] for each in requests
        ]
    big.link.cut()
    assert exchange(local, b"lost") == b""
    lab.kill(lab.controller_pid())
    big.link.restore()
    eventually(lambda: exchange(local, b"again") == b"niaga", "the forward's return")
    lab.cli("stop", "web")
    assert exchange(local, b"gone") == b""
    eventually(lambda: b"nothing listens" in forwarding.stderr.readline())


def as_another_user():
    """A prefix for a command. Without root, it runs under one of this user's subordinate ids."""
    if os.geteuid() == 0:
        return ["setpriv", "--reuid=65534"]
    prefix = ["unshare", "--map-auto", "--map-root-user", "--setuid=1"]
    if subprocess.run([*prefix, "true"], capture_output=True).returncode:
        pytest.skip("running as another user takes root, or newuidmap and a line in /etc/subuid")
    return prefix


def test_another_user_gets_through_a_forward_only_if_it_is_shared(lab):
    other_user = as_another_user()

    def as_nobody(port):
        script = f"exec 3<>/dev/tcp/127.0.0.1/{port} && echo connected && cat <&3"
        return subprocess.Popen(
            [*other_user, "bash", "-c", script], cwd="/", env={"PATH": SYSTEM_PATH}, stdout=subprocess.PIPE
        )

    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(DEADLINE)
        ports = f"0:{server.getsockname()[1]}"
        private = lab.background("--json", "forward", "local", ports)
        refused = as_nobody(json.loads(private.stdout.readline())["forwards"][0]["local_port"])
        assert refused.communicate(timeout=DEADLINE)[0] == b"connected\n"
        assert b"not from a program of yours" in private.stderr.readline()

        shared = lab.background("--json", "forward", "local", ports, "--share")
        admitted = as_nobody(json.loads(shared.stdout.readline())["forwards"][0]["local_port"])
        with server.accept()[0] as connection:
            connection.sendall(b"hello")
        assert admitted.communicate(timeout=DEADLINE)[0] == b"connected\nhello"


@pytest.mark.parametrize("wsl", [False, True])
@pytest.mark.parametrize("resets", [False, True])
def test_a_peer_is_known_only_while_its_socket_is_open(monkeypatch, wsl, resets):
    monkeypatch.setattr(socket_owner, "_is_wsl", lambda: wsl)
    with socket.create_server(("127.0.0.1", 0)) as server:
        ours = server.getsockname()
        client = socket.create_connection(ours)
        connection, theirs = server.accept()
        with connection, client:
            assert (
                socket_owner.can_tell(ours) and socket_owner.identify(ours, theirs) is socket_owner.Peer.OWN
            )
            assert socket_owner._is_in_own_process(theirs, ours)
            client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", resets, 0))
            client.close()
            eventually(lambda: socket_owner.identify(ours, theirs) is socket_owner.Peer.GONE)
            assert not socket_owner._is_in_own_process(theirs, ours)


@pytest.mark.parametrize(
    ("wsl", "expected"), [(False, socket_owner.Peer.GONE), (True, socket_owner.Peer.OWN)]
)
def test_a_peer_with_no_socket_here_is_taken_for_windows_only_in_wsl(monkeypatch, wsl, expected):
    ours, theirs = ("127.0.0.1", 3000), ("127.0.0.1", 50000)
    monkeypatch.setattr(socket_owner, "_is_wsl", lambda: wsl)
    monkeypatch.setattr(
        socket_owner, "_find", lambda local, _: socket_owner._Socket(0, True) if local == ours else None
    )
    assert socket_owner.identify(ours, theirs) is expected


def test_files_go_up_down_and_between_hosts_as_they_are_and_a_cut_changes_nothing(lab, big):
    source = lab.cwd / "data"
    (source / "deep/empty").mkdir(parents=True)
    (source / "deep/big").write_bytes(DATA)
    (source / os.fsdecode(b"odd \xff\n$(name)")).write_text("")
    (source / "run").touch(0o750)
    (source / "link").symlink_to("/etc")
    (source / "deep").chmod(0o555)
    expected = tree(source)
    os.mkfifo(source / "pipe")
    (lab.cwd / "there").mkdir()
    lab.run("work", "sleep 1000", "--host", "local", "--cwd", "there")

    up = ("cp", "data", "big:copy", "--request-id", "up")
    assert lab.json(*up) == lab.json(*up) == {"files": 3, "bytes": len(DATA), "skipped": 1}
    lab.cli("cp", "big:~/copy", "work:")
    terminal = lab.terminal("cp", "big:copy/.", "back")

    assert terminal.finish() == 0 and b"5.0 of 5.0 MB" in terminal.received
    assert tree(big.home / "copy") == tree(lab.cwd / "there/copy") == tree(lab.cwd / "back") == expected
    for arguments, said in (
        (("big:none", "."), "none: No such file"),
        (("none", "big:"), "none: No such file"),
        (("data", "big:none/"), "there is no folder"),
        (("big:copy/run", "data/pipe"), "neither a file nor a folder"),
        (("data", "back"), "both paths are on this machine"),
        (("bog:x", "."), "no host or job 'bog'"),
    ):
        assert said in lab.error("cp", *arguments, status=2)["message"]

    (big.home / "kept").write_text("old")
    before = sorted(os.listdir(big.home))
    big.link.shape(bits_a_second=2e6)
    copy = lab.background("cp", "data/deep/big", "big:kept")
    eventually(lambda: list(big.home.glob(".orca-fleet-copy-*")), "the copy's start")
    big.link.cut()
    assert copy.wait(DEADLINE) == 3
    eventually(lambda: sorted(os.listdir(big.home)) == before, "the host's clean-up")
    assert (big.home / "kept").read_text() == "old"


def receive(target, *entries):
    async def frames():
        for path, kind in entries:
            details = {"link": os.fsencode(kind)} if kind not in ("file", "folder") else {kind: Empty()}
            yield CopyFrame(entry=FileEntry(path=map(os.fsencode, path), mode=0o4755, **details))
            yield CopyFrame(data=b"new")
        yield CopyFrame(sent=CopyTotals())

    return asyncio.run(file_transfer.write(bytes(target), b"top", frames()))


@pytest.mark.parametrize(
    "entries",
    [
        [(["..", "outside", "x"], "file")],
        [([".."], "folder")],
        [(["{outside}/x"], "file")],
        [(["link"], "{outside}"), (["link", "x"], "file")],
        [(["link"], "{outside}/x"), (["link"], "file")],
        [(["link"], "{outside}"), (["link"], "folder"), (["link", "x"], "file")],
        [(["earlier"], "folder"), (["earlier", "x"], "file")],
    ],
    ids=[
        "dots",
        "the parent",
        "absolute",
        "through a link",
        "onto a link",
        "a link twice",
        "an earlier link",
    ],
)
def test_no_path_that_a_sender_names_leads_out_of_the_copy(tmp_path, entries):
    outside, into = tmp_path / "outside", tmp_path / "into"
    for folder in (outside, into / "top"):
        folder.mkdir(parents=True)
    (into / "top/earlier").symlink_to(outside)
    named = [
        ([part.format(outside=outside) for part in path], kind.format(outside=outside))
        for path, kind in entries
    ]

    with pytest.raises(FleetError):
        receive(into, ([], "folder"), (["first"], "file"), *named)

    assert sorted(tree(tmp_path)) == ["into", "into/top", "into/top/earlier", "outside"]


def test_folders_merge_and_a_file_replaces_a_link_without_following_it(tmp_path):
    (tmp_path / "top").mkdir()
    (tmp_path / "top/mine").write_text("mine")
    (tmp_path / "top/link").symlink_to("mine")

    receive(tmp_path, ([], "folder"), (["link"], "file"))

    assert {path.name: path.read_text() for path in (tmp_path / "top").iterdir()} == {
        "mine": "mine",
        "link": "new",
    }
    assert (tmp_path / "top/link").lstat().st_mode == 0o100755


def test_a_file_that_replaces_another_is_open_to_no_more_people_than_either(tmp_path):
    (tmp_path / "top").mkdir()
    for name, mode in (("secret", 0o600), ("open", 0o666), ("shared", 0o750)):
        (tmp_path / "top" / name).touch()
        (tmp_path / "top" / name).chmod(mode)
    group = max([1] if os.getuid() == 0 else os.getgroups() or [os.getgid()])
    os.chown(tmp_path / "top/shared", -1, group)

    receive(tmp_path, ([], "folder"), *(([name], "file") for name in ("secret", "open", "shared", "new")))

    modes = {path.name: path.stat().st_mode & 0o7777 for path in (tmp_path / "top").iterdir()}
    assert modes == {"secret": 0o600, "open": 0o644, "shared": 0o750, "new": 0o755}
    assert (tmp_path / "top/shared").stat().st_gid == group


def test_several_sources_go_into_a_folder_and_a_fault_says_how_far_they_came(lab):
    for name in ("a", "sub/a", "sub/b"):
        (lab.cwd / name).parent.mkdir(exist_ok=True)
        (lab.cwd / name).write_text(name)
    (target := lab.laptop / "in").mkdir()

    def refusal(*arguments):
        return lab.error("cp", *arguments, status=None)["message"]

    assert "no folder" in refusal("a", "sub", "local:none")
    assert "no file or folder" in refusal("a", "none", "local:in")
    assert "name of an earlier source" in refusal("a", "sub/a", "local:in")
    assert list(target.iterdir()) == []
    for _ in range(2):
        copied = lab.json("cp", "a", "sub", "local:in", "--request-id", "once")
        assert copied == {"files": 3, "bytes": 11, "skipped": 0}
    assert [(target / name).read_text() for name in ("a", "sub/b")] == ["a", "sub/b"]
    assert "copied before that: local:in/sub/b" in refusal("local:in/sub/b", "local:none", ".")
    assert (lab.cwd / "b").read_text() == "sub/b"
