"""The frozen protocol, spoken to a real holder."""

import asyncio
import os
import shutil
import signal
import socket

import psutil
import pytest

from orca_relay.holder import protocol
from orca_relay.holder.child import Spec
from orca_relay.holder.files import JobFiles
from orca_relay.holder.protocol import Kind, Outcome
from orca_relay.jobs.holders import HolderLink, Zygote


@pytest.fixture
def spec(lab):
    JobFiles(str(lab.folder / "job")).prepare()
    argv = ["sh", "-c", "echo started >> starts; cat"]
    folder, socket = str(lab.folder / "job"), str(lab.folder / "sock")
    return Spec(
        folder,
        socket,
        shutil.which("sh"),
        argv,
        str(lab.cwd),
        {"PATH": os.defpath},
        False,
        80,
        24,
        1 << 20,
        256,
    )


async def kinds(holder):
    return [kind async for kind, _ in holder.frames()]


def test_input_that_is_sent_again_over_a_new_connection_is_dropped(spec):
    async def scenario():
        zygote = Zygote()
        holder = await zygote.fork(spec)
        listening = asyncio.create_task(kinds(holder))
        outcomes = [await holder.deliver(Kind.INPUT, b"first", b"once\n")]
        holder = await HolderLink.connect(spec.socket)
        await listening
        listening = asyncio.create_task(kinds(holder))
        holder.send(99, b"a kind from a later version")
        for kind, sender, data in [
            (Kind.INPUT, b"first", b"once\n"),
            (Kind.INPUT, b"big", bytes(5 << 20)),
            (Kind.END_INPUT, b"last", b"end\n"),
        ]:
            outcomes.append(await holder.deliver(kind, sender, data))
        await zygote.close()
        return outcomes, await listening

    outcomes, heard = asyncio.run(scenario())

    files = JobFiles(spec.folder)
    assert outcomes == [Outcome.ACCEPTED, Outcome.ACCEPTED, Outcome.FULL, Outcome.ACCEPTED]
    assert heard[0] == Kind.HELLO and Kind.EXITED in heard and files.read_exit().code == 0
    with open(files.segment(0), "rb") as log:
        assert log.read() == b"once\nend\n"


@pytest.mark.parametrize("cancelled", [False, True])
def test_a_start_is_claimed_once_or_not_at_all(lab, spec, cancelled):
    async def scenario():
        zygote = Zygote()
        holders = [await zygote.fork(spec) for _ in range(4)]
        for holder in holders:
            holder.send(Kind.END_INPUT, protocol.NUMBER.pack(b"", 1, False))
        await zygote.close()
        return await asyncio.gather(*map(kinds, holders))

    assert not cancelled or JobFiles(spec.folder).claim(None)

    heard = asyncio.run(scenario())

    assert sum(map(bool, heard)) == (0 if cancelled else 1)
    assert [path.read_text() for path in lab.cwd.iterdir()] == ([] if cancelled else ["started\n"])


def test_a_start_whose_folder_has_been_removed_cannot_be_claimed(tmp_path):
    assert not JobFiles(str(tmp_path / "removed")).claim(None)


@pytest.mark.parametrize("then", [signal.SIGCONT, signal.SIGKILL])
def test_a_socket_on_its_way_to_the_zygote_stays_open_here_and_no_longer(spec, monkeypatch, then):
    made = []
    pair = socket.socketpair

    async def scenario():
        before = set(psutil.Process().children())
        zygote = Zygote()
        (process,) = set(psutil.Process().children()) - before
        process.suspend()
        try:
            monkeypatch.setattr(socket, "socketpair", lambda: made.extend(pair()) or made[-2:])
            holder = await zygote.fork(spec)
            was_open = made[1].fileno() != -1
        finally:
            process.send_signal(then)
        holder.send(Kind.END_INPUT, protocol.NUMBER.pack(b"", 1, False))
        heard = await kinds(holder)  # would never end, with the other end still open here
        await zygote.close()
        return was_open, Kind.EXITED in heard

    assert asyncio.run(scenario()) == (True, then == signal.SIGCONT)
