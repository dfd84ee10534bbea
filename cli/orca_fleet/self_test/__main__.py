"""The process that takes the self-test's steps. Each raises if what it sees is not what users are promised.

It prints a line of JSON for each step: the cause of its failure, or null.
"""

import asyncio
import contextlib
import json
import os
import signal
import subprocess
import sys
import termios
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

from orca_fleet.client.fleet import AsyncFleet
from orca_fleet.client.models.jobs import Job
from orca_fleet.client.text import PlainText
from orca_fleet.self_test import STEPS
from orca_machine import processes, programs
from orca_machine.daemon import lifecycle, machines
from orca_machine.daemon.paths import fleet_home, runtime_folder
from orca_proto.errors import FleetError
from orca_proto.names import LOCAL, shown

# Silence is noticed within 7 s, and all else is quicker. It is short of a step's limit, so as to say more.
_WAIT_SECONDS = 30.0
_LOOK_SECONDS = 0.1
_NAME = "self-test"
_TYPED = "typed-through-attach"
_DETACH_KEY = b"\x1c"
# Its argument is the scratch folder. The orphan is for `stop` to find, and ends by itself with that folder.
_SCRIPT = """
(trap '' HUP; while [ -d "$1" ]; do sleep 1; done & echo $! >"$1/orphan")
echo ready
read -r line
echo "$line" >result
echo "got $line"
while [ -d "$1" ] && [ ! -e "$1/cut" ]; do sleep 0.2; done
echo "printed in the outage"
: >"$1/printed"
read -r line
"""


class StepFailed(Exception):
    pass


def _cause_of(error: Exception) -> str:
    if isinstance(error, FleetError):
        return f"{error.message} ({error.code})"
    return str(error) if isinstance(error, StepFailed) else f"{type(error).__name__}: {error}"


async def _until(condition: Callable[[], Awaitable[bool]], failure: Callable[[], str]) -> None:
    deadline = time.monotonic() + _WAIT_SECONDS
    while not await condition():
        if time.monotonic() > deadline:
            raise StepFailed(f"after {_WAIT_SECONDS:g} s, {failure()}")
        await asyncio.sleep(_LOOK_SECONDS)


def _signal_owner(lock: Path, number: int) -> int:
    pid = lifecycle.lock_owner(lock)
    if pid is None:
        raise StepFailed(f"no process holds {lock.name}")
    os.kill(pid, number)
    return pid


class Steps:
    _job: Job

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._repository = scratch / "repository"
        self._fleet = AsyncFleet()

    async def start(self) -> None:
        self._repository.mkdir()
        (self._repository / "README").write_text("A scratch repository.\n")
        for command in (["init"], ["add", "README"], ["commit", "--message", "Begin"]):
            await self._git(*command)
        command = ["/bin/sh", "-c", _SCRIPT, "sh", str(self._scratch)]
        self._job = await self._fleet.run(command, name=_NAME, host=LOCAL, repo=self._repository, tty=True)
        if not self._job.worktree:
            raise StepFailed("the job was given no worktree")
        await self._prints("ready")
        await self._becomes("live")

    async def attach(self) -> None:
        """The real command, on a terminal of its own."""
        ours, theirs = os.openpty()
        os.set_blocking(ours, False)
        termios.tcsetwinsize(theirs, (24, 80))
        viewer = subprocess.Popen(
            lifecycle.python_command("orca_fleet", "attach", _NAME),
            stdin=theirs,
            stdout=theirs,
            stderr=theirs,
        )
        received = bytearray()

        def describe() -> str:
            words = shown(PlainText().feed(bytes(received))).split()
            return f"the terminal shows: {' '.join(words)}"

        async def has_ended() -> bool:
            status = viewer.poll()
            with contextlib.suppress(BlockingIOError):
                received.extend(os.read(ours, 1 << 16))
            if status:
                raise StepFailed(f"`attach` exited with status {status}; {describe()}")
            return status == 0

        async def sees(text: str) -> None:
            async def is_shown() -> bool:
                if await has_ended():
                    raise StepFailed(f"`attach` ended before it showed {text!r}; {describe()}")
                return text.encode() in received

            await _until(is_shown, lambda: f"{text!r} has not been shown; {describe()}")

        await sees("ready")
        os.write(ours, f"{_TYPED}\r".encode())
        await sees(f"got {_TYPED}")
        os.write(ours, _DETACH_KEY)
        await _until(has_ended, lambda: f"Ctrl-\\ has not detached; {describe()}")
        await self._becomes("live")

    async def outage(self) -> None:
        """The relay falls silent, as in a sleep. Then it and the controller are killed."""

        async def has_printed() -> bool:
            return (self._scratch / "printed").exists()

        relay_lock = runtime_folder(machines.folder_under(fleet_home() / LOCAL)) / "serving.lock"
        _signal_owner(relay_lock, signal.SIGSTOP)
        (self._scratch / "cut").touch()
        await _until(has_printed, lambda: "the job has not gone on without its relay")
        await self._becomes("unverifiable")
        _signal_owner(self._fleet.connection.paths.lock, signal.SIGKILL)
        _signal_owner(relay_lock, signal.SIGKILL)
        await self._becomes("live")
        await self._prints("printed in the outage")

    async def merge(self) -> None:
        await self._fleet.merge(_NAME, repo=self._repository)
        merged = await self._git("show", "HEAD:result")
        if merged != _TYPED or (self._repository / "result").read_text().strip() != _TYPED:
            raise StepFailed(f"the merged file holds {merged!r}, and not what was typed")

    async def stop(self) -> None:
        assert self._job.pid
        orphan = int((self._scratch / "orphan").read_text())
        members = {"its shell": processes.identify(self._job.pid), "its orphan": processes.identify(orphan)}
        (stopped,) = await self._fleet.stop(_NAME)
        if stopped.verdict != "exited":
            raise StepFailed(f"the job is {stopped.verdict} after its stop: {stopped.evidence}")
        for name, identity in members.items():
            if not processes.examine(identity).proves_exit:
                raise StepFailed(f"the job is said to have exited, and {name} still runs")

    async def _becomes(self, verdict: str) -> None:
        seen = self._job

        async def has_verdict() -> bool:
            nonlocal seen
            seen = await self._fleet.job(_NAME)
            if seen.verdict == "exited":
                raise StepFailed(f"the job is said to have exited: {seen.evidence}")
            if seen.pid != self._job.pid:
                raise StepFailed(f"the job's pid has changed from {self._job.pid} to {seen.pid}")
            return seen.verdict == verdict

        await _until(has_verdict, lambda: f"the job is {seen.verdict} and not {verdict}: {seen.evidence}")

    async def _prints(self, text: str) -> None:
        await self._fleet.wait(_NAME, match=text, timeout=_WAIT_SECONDS)

    async def _git(self, *arguments: str) -> str:
        try:
            finished = await programs.run(["git", *arguments], cwd=self._repository)
        except FileNotFoundError:
            raise StepFailed("git is not installed, or not on the PATH") from None
        if finished.status:
            raise StepFailed(f"git {arguments[0]} failed: {finished.complaint}")
        return shown(finished.output).strip()


async def _take_steps(scratch: Path) -> None:
    steps = Steps(scratch)
    for name in STEPS:
        try:
            await getattr(steps, name)()
        except Exception as error:
            print(json.dumps(_cause_of(error)), flush=True)
            break
        print(json.dumps(None), flush=True)
    os._exit(0)  # what is left is for our parent to end


def main() -> None:
    asyncio.run(_take_steps(Path(sys.argv[1])))
