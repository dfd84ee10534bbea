"""The socket on which a job reaches the controller.

The relay only proxies the bytes, over a call that the controller holds open. The controller decides what the
job may do.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass, field

from orca_machine.daemon import service
from orca_machine.daemon.service import Tasks
from orca_proto.v1.plans_pb2 import ControlFrame
from orca_relay.jobs.job import Job
from orca_relay.jobs.table import Jobs
from orca_relay.link.links import Call
from orca_relay.paths import RelayPaths

_MOST_CALLERS = 32

_Connection = tuple[asyncio.StreamReader, asyncio.StreamWriter]


@dataclass
class ControlSockets:
    paths: RelayPaths
    tasks: Tasks
    jobs: Jobs
    # By job id, the connections that wait for a call of the controller's.
    _callers: dict[str, asyncio.Queue[_Connection]] = field(default_factory=dict)

    async def proxy(self, job_id: str, frames: AsyncIterator[ControlFrame], call: Call) -> None:
        job = self.jobs.get(job_id)
        if job_id not in self._callers:
            self._callers[job_id] = asyncio.Queue()
            self.tasks.retry(f"the control socket of {job.record.name}", lambda: self._listen(job))
        reader, writer = await self._callers[job_id].get()

        async def outwards() -> None:
            await call.write(ControlFrame())
            while data := await reader.read(call.credit.frame):
                await call.credit.spend(len(data))
                await call.write(ControlFrame(data=data))

        async def inwards() -> None:
            async for frame in frames:
                writer.write(frame.data)
                await writer.drain()

        with contextlib.closing(writer), contextlib.suppress(ConnectionError):
            await service.race(outwards(), inwards())

    async def _listen(self, job: Job) -> None:
        await job.changes.until(lambda: not job.starting)  # only then is it known whether it has a sandbox
        path = self.paths.control_socket(job.record.id, sandboxed=job.record.HasField("sandbox"))
        callers = self._callers[job.record.id]
        path.parent.mkdir(0o700, exist_ok=True)
        path.unlink(missing_ok=True)

        def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            if callers.qsize() >= _MOST_CALLERS:  # with no controller, callers that gave up would pile up
                callers.get_nowait()[1].close()
            callers.put_nowait((reader, writer))

        server = await asyncio.start_unix_server(accept, str(path))
        try:
            await job.changes.until(lambda: job.exited or job.removed)
        finally:
            server.close()
            with contextlib.suppress(OSError):
                path.unlink()
            del self._callers[job.record.id]
            while not callers.empty():
                callers.get_nowait()[1].close()
