"""Hosts that are not like the controller."""

import asyncio
import errno
import fcntl
import json
import os
import shutil
import tarfile

import pyghostty
import pytest

from orca_controller.links.command import CommandLink
from orca_deploy import bundle, platforms, probe
from orca_deploy.probe import Facts
from orca_machine import bundles
from orca_machine.daemon import lifecycle
from orca_proto import modes
from orca_proto.errors import FleetError
from orca_relay.terminal.reduced import Reduced
from tests.lab import pythons
from tests.lab.sshd import with_mounts


@pytest.mark.parametrize(
    ("name", "host", "compiled", "model"),
    [
        ("linux-aarch64-musl", ("Linux", "aarch64", "musl"), "313-aarch64-linux-musl.so", "avt"),
        ("macos-aarch64", ("Darwin", "arm64", ""), "313-darwin.so", "pyghostty"),
    ],
)
def test_a_bundle_built_ahead_serves_such_a_host_with_no_network(
    lab, monkeypatch, name, host, compiled, model
):
    lab.online()

    (built,) = lab.json("hosts", "bundle", name, "--python-version", "3.13")["files"]

    with tarfile.open(built) as tar:
        names = tar.getnames()
    assert {f"grpc/_cython/cygrpc.cpython-{compiled}", "backports/zstd/__init__.py"} <= set(names)
    assert {"avt", "pyghostty"} & {each.partition("/")[0] for each in names} == {model}
    (elsewhere := lab.folder / "offline").mkdir()
    copied = shutil.copy(built, elsewhere)
    monkeypatch.setattr("orca_deploy.archives.fetch", lambda *_: pytest.fail("it went to the network"))
    assert (
        str(bundle.layers(Facts("/r", *host, "python3", "3.13", "abi", True, [], ""), elsewhere)[1].path)
        == copied
    )


def test_a_host_with_no_python_is_recognised_by_its_shell_alone(tmp_path):
    for program in ("sh", "echo"):
        (tmp_path / program).symlink_to(shutil.which(program))
    for name, script in (("uname", '[ "$1" = -s ] && echo Linux || echo aarch64'), ("ls", "echo $1")):
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)

    found = asyncio.run(probe.probe(CommandLink(["env", f"PATH={tmp_path}", f"HOME={tmp_path}", "sh"]), ""))

    assert found == (platforms.named("linux-aarch64-musl"), "")


@pytest.mark.extended
def test_a_named_python_archive_is_sent_and_a_full_disk_leaves_nothing_half_made(lab):
    (root := lab.folder / "big/home/.orca-fleet").mkdir(parents=True)
    big = lab.sshd(
        python=pythons.installed("3.8"), prefix=with_mounts(("-t", "tmpfs", "-o", "size=500m", "none", root))
    )
    add = ("hosts", "add", "big", "--ssh-config", lab.ssh_config)
    with (filler := big.inside(root / "filler")).open("wb") as file:
        os.posix_fallocate(file.fileno(), 0, 495 << 20)

    assert (
        "holds no bin/python3"
        in lab.error(*add, "--python-archive", _empty_archive(lab), status=2)["message"]
    )
    for python in (
        ("--python-archive", pythons.archive()),
        ("--python", pythons.installed(pythons.OWN) / "bin/python3"),
    ):
        assert lab.error(*add, *python, status=1)["code"] == "no_space"
        assert os.listdir(big.inside(root)) == ["filler"]
    filler.unlink()
    lab.cli(*add, "--python-archive", pythons.archive())

    assert lab.cli("run", "--wait", "--", "orca-fleet", "--version").out.startswith("orca-fleet ")
    assert f"{root}/layers/python-" in lab.cli("hosts", "doctor", "big").out


def _empty_archive(lab):
    tarfile.open(lab.folder / "empty.tar.gz", "w:gz").close()
    return lab.folder / "empty.tar.gz"


def test_where_locks_do_not_work_the_cause_is_named_and_no_bundle_is_removed(tmp_path, monkeypatch):
    for name in ("new", "old"):
        for folder in ("bundles", "layers"):
            (tmp_path / folder / name).mkdir(parents=True)
        (tmp_path / "bundles" / name / "manifest.json").write_text(
            json.dumps({"version": "1", "layers": [name]})
        )
    (tmp_path / "current").symlink_to("bundles/new")

    def no_locks(*_):
        raise OSError(errno.ENOLCK, os.strerror(errno.ENOLCK))

    with monkeypatch.context() as nfs:
        nfs.setattr(fcntl, "lockf", no_locks)
        nfs.setattr(fcntl, "flock", no_locks)
        with pytest.raises(FleetError, match="No locks available"):
            lifecycle.take_lock(tmp_path / "lock")
        assert bundles.prune(str(tmp_path)) == []

    assert bundles.prune(str(tmp_path)) == ["old"] and sorted(os.listdir(tmp_path / "layers")) == [
        ".lock",
        "new",
    ]


@pytest.mark.parametrize("step", [1, 1000], ids=["a byte at a time", "whole"])
def test_the_reduced_model_answers_and_repaints_what_a_terminal_would_show(step):
    output = "under\r\n\x1b[?1049h\x1b[?2004;1000h\x1b]2;tïtle\x07".encode()
    output += "\x1b[3;5H\x1b[31mrøt 漢\x1b[6n\x1b[c\x1b[1".encode()
    model, replies = Reduced(), b""
    for start in range(0, len(output), step):
        replies += model.feed(output[start : start + step])
        model = Reduced(model.save())
    picture = model.picture(80, 24, 0)
    real, repainted = pyghostty.Terminal(80, 24), pyghostty.Terminal(80, 24)
    real.feed(output)
    repainted.feed(modes.RESET + b"".join(picture[:4]))

    screen = model.screen()
    assert replies == b"\x1b[3;11R\x1b[?62;22c"
    assert (screen.lines[2], screen.title, screen.alternate, screen.bracketed_paste) == (
        "    røt 漢",
        "tïtle",
        True,
        True,
    )
    for more in (b"mbold", b"\x1b[?1049l"):
        for terminal in (real, repainted):
            terminal.feed(more)
        assert repainted.text().split() == real.text().split() and repainted.cursor == real.cursor
    assert repainted.mode(1000)
