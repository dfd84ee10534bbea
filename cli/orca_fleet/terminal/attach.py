"""`attach`: the user's whole terminal as the display of one job."""

import asyncio
import contextlib
import os
import signal

from orca_fleet.client.fleet import AsyncFleet
from orca_fleet.client.models.jobs import Job
from orca_fleet.terminal import console
from orca_fleet.terminal.chat import Chat
from orca_fleet.terminal.session import Display, Session

_KEYS_BYTES = 4096
_LEAVING = (signal.SIGTERM, signal.SIGHUP, signal.SIGINT, signal.SIGQUIT)


class _WholeTerminal:
    way_in = "--takeover takes over"

    def __init__(self, detach_key: str) -> None:
        self.way_out = f"{detach_key} detaches"

    def size(self) -> tuple[int, int]:
        return console.size() or (80, 24)

    def write(self, data: bytes) -> None:
        console.write(data)

    def banner(self, text: str) -> None:
        console.write(console.banner(text, self.size()[0]))


def join(
    fleet: AsyncFleet, job: Job, display: Display, *, read_only: bool, takeover: bool, predict: str
) -> Session | Chat:
    if job.mode == "structured":
        return Chat(fleet, job, display, read_only=read_only)
    return Session(fleet, job.id, job.host, display, read_only=read_only, takeover=takeover, predict=predict)


async def awake(fleet: AsyncFleet, job: Job) -> Job:
    """The job itself, or the one that resumes it if it is hibernated."""
    if not job.hibernated:
        return job
    await fleet.wait(job.id, until=["exited"])
    return await fleet.resume(job.id)


class Attachment:
    def __init__(
        self, fleet: AsyncFleet, job: Job, *, read_only: bool, takeover: bool, detach_key: str, predict: str
    ) -> None:
        self._detach = console.detach_pattern(detach_key)
        self._detached = asyncio.Event()
        display = _WholeTerminal(detach_key)
        self._session = join(fleet, job, display, read_only=read_only, takeover=takeover, predict=predict)

    async def run(self) -> bool:
        """Says whether the job has exited; otherwise the user detached."""
        loop = asyncio.get_running_loop()
        with contextlib.ExitStack() as stack:
            for number in _LEAVING:
                loop.add_signal_handler(number, self._detached.set)
                stack.callback(loop.remove_signal_handler, number)
            loop.add_signal_handler(signal.SIGWINCH, self._session.resize)
            stack.callback(loop.remove_signal_handler, signal.SIGWINCH)
            stack.enter_context(console.raw())
            loop.add_reader(0, self._read_keys)
            stack.callback(loop.remove_reader, 0)
            staying = asyncio.create_task(self._session.run())
            leaving = asyncio.create_task(self._detached.wait())
            await asyncio.wait([staying, leaving], return_when=asyncio.FIRST_COMPLETED)
            leaving.cancel()
            if staying.done():
                staying.result()
                return True
            await self._session.flush()
            staying.cancel()
            await asyncio.wait([staying])
            return False

    def _read_keys(self) -> None:
        try:
            typed = os.read(0, _KEYS_BYTES)
        except BlockingIOError:
            return
        except OSError:
            typed = b""
        detach = self._detach.search(typed)
        self._session.type(typed[: detach.start()] if detach else typed)
        if detach or not typed:
            asyncio.get_running_loop().remove_reader(0)
            self._detached.set()
