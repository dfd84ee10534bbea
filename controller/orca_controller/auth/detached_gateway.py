"""The gateway of `web --detach`: a child of the controller, which starts it again whenever it ends.

The child reads its settings as one line, prints one line once it listens or has failed, and exits when its
stdin closes. So it never outlasts its controller.
"""

import asyncio
import contextlib
import json
import logging
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

from google.protobuf import json_format

from orca_machine import programs
from orca_machine.daemon import lifecycle, service
from orca_machine.daemon.service import Tasks
from orca_machine.files import atomic
from orca_proto.errors import Code, FleetError
from orca_proto.v1.watching_pb2 import GatewaySettings

log = logging.getLogger(__name__)


class DetachedGateway:
    def __init__(
        self, home: Path, file: Path, tasks: Tasks, publish: Callable[[str], Awaitable[None]]
    ) -> None:
        """`file` has the settings, for as long as there is to be a gateway. `publish` gets its address."""
        # Why it is not running, though it should be.
        self.failure = ""
        self._home, self._file, self._tasks, self._publish = home, file, tasks, publish
        self._task: asyncio.Task[None] | None = None
        self._changing = asyncio.Lock()

    @property
    def is_wanted(self) -> bool:
        return self._file.exists()

    def resume(self) -> None:
        """Keeps running the one whose settings are stored, if there is one."""

        async def run_stored() -> None:
            await self._run(json_format.Parse(self._file.read_text(), GatewaySettings()), lambda _: None)

        if self.is_wanted:
            self._task = self._tasks.retry("the web page", run_stored, self._note)

    async def start(self, settings: GatewaySettings) -> None:
        """If it cannot listen, the one from before goes on."""
        listening = asyncio.Event()

        def store(port: int) -> None:
            settings.port = port  # a free one that it has taken stays its own, as browsers know it by that
            atomic.write(self._file, json_format.MessageToJson(settings).encode(), flush=True)
            listening.set()

        def failed(error: Exception) -> None:
            self._note(error)
            if not listening.is_set():
                raise error

        async with self._changing:
            await self.close()
            work = self._tasks.keep_trying("the web page", partial(self._run, settings, store), failed)
            task = self._task = self._tasks.shared("the web page", work)
            try:
                await service.race(listening.wait(), asyncio.wait([task]))
                if not listening.is_set():
                    task.result()
            except FleetError:
                self.resume()
                raise

    async def stop(self) -> None:
        async with self._changing:
            await self.close()
            if self.is_wanted:
                self._file.unlink()
                await self._publish("")

    async def close(self) -> None:
        """Ends the process, and keeps the settings."""
        task, self._task, self.failure = self._task, None, ""
        if task:
            task.cancel()
            await asyncio.wait([task])

    def _note(self, error: Exception) -> None:
        self.failure = service.describe(error)

    async def _run(self, settings: GatewaySettings, on_listening: Callable[[int], None]) -> None:
        """Always raises."""
        async with programs.started(lifecycle.python_command("orca_fleet.web", str(self._home))) as child:
            child.stdin.write(json_format.MessageToJson(settings, indent=None).encode() + b"\n")
            logging_output = asyncio.create_task(_pass_on(child.stderr))
            try:
                said = json.loads(await child.stdout.readline() or "{}")
                if "error" in said:
                    raise FleetError(**said["error"])
                if "port" in said:
                    self.failure = ""
                    await self._publish(said["url"])
                    on_listening(said["port"])
                last_line = await logging_output
            finally:
                logging_output.cancel()
            raise FleetError(Code.FAILED, f"the gateway ended with status {await child.wait()}: {last_line}")


async def _pass_on(output: asyncio.StreamReader) -> str:
    """Puts its lines in our log, and returns the last."""
    text = ""
    with contextlib.suppress(ValueError):  # a line that is too long ends the gateway, which then starts again
        async for line in output:
            log.info("web: %s", text := line.decode(errors="replace").rstrip())
    return text
