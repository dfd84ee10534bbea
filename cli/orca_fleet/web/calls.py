"""The calls under way on one page's connection."""

import asyncio
import contextlib
import logging

import msgspec
from websockets.exceptions import ConnectionClosed

from orca_fleet.client.fleet import AsyncFleet
from orca_fleet.views.mirror import Mirror, TerminalState
from orca_fleet.web import methods
from orca_machine.daemon.service import Changes
from orca_proto import rpc
from orca_proto.errors import Code, FleetError
from orca_proto.names import printable

log = logging.getLogger(__name__)

# At once, on one connection. The page needs a handful.
_MOST_CALLS = 32
# How much of a terminal's output may be on its way to a page, and so ahead of a key's echo.
_UNSHOWN_BYTES = 128 << 10


def error_fields(error: FleetError) -> dict[str, str]:
    return {"code": str(error.code), "message": printable(error.message), "hint": printable(error.hint)}


class _Screen:
    """A terminal on a page."""

    def __init__(self, fleet: AsyncFleet, call: methods.Terminal, emit: methods.Emit) -> None:
        self.mirror = Mirror(fleet, call.job, self._show, size=call.size, scrollback=True)
        self._emit = emit
        self._unshown = 0
        self._changes = Changes()

    def shown(self, count: int) -> None:
        self._unshown -= count
        self._changes.announce()

    async def _show(self, news: bytes | TerminalState) -> None:
        if isinstance(news, TerminalState):
            return await self._emit(news)
        await self._changes.until(lambda: self._unshown < _UNSHOWN_BYTES)
        self._unshown += len(news)
        return await self._emit({"data": news})


class Calls:
    def __init__(self, fleet: AsyncFleet, send: methods.Emit, who: str) -> None:
        self._fleet, self._send, self._who = fleet, send, who
        self._running: dict[int, asyncio.Task[None]] = {}
        self._screens: dict[int, _Screen] = {}

    def close(self) -> None:
        for task in self._running.values():
            task.cancel()

    async def take(self, frame: bytes) -> None:
        envelope = msgspec.json.decode(frame, type=methods.Envelope)
        try:
            await self._begin(methods.parse(envelope.method, frame))
        except FleetError as error:
            await self._fail(envelope.id, envelope.method, error)

    async def _begin(self, call: methods.Call) -> None:
        screen = self._screens.get(call.id)
        match call:
            case methods.Cancel() if call.id in self._running:
                self._running[call.id].cancel()
            case methods.Keys() if screen:
                # The page has been told, or is about to be, that it only watches.
                with contextlib.suppress(FleetError):
                    screen.mirror.type(call.data)
            case methods.Resize() if screen:
                await screen.mirror.resize(*call.size)
            case methods.Shown() if screen:
                screen.shown(call.count)
            case methods.Beat() | methods.Cancel() | methods.Keys() | methods.Resize() | methods.Shown():
                pass
            case _ if len(self._running) >= _MOST_CALLS or call.id in self._running:
                raise FleetError(
                    Code.BAD_INPUT, f"a page has at most {_MOST_CALLS} calls, each with its own id"
                )
            case _:
                task = self._running[call.id] = asyncio.create_task(self._run(call))
                task.add_done_callback(lambda _: self._running.pop(call.id))

    async def _run(self, call: methods.Call) -> None:
        with contextlib.suppress(ConnectionClosed):
            try:
                await self._send({"id": call.id, "result": await self._perform(call)})
            except ConnectionClosed:
                raise
            except Exception as error:
                await self._fail(call.id, type(call).__name__.lower(), rpc.explain(error))

    async def _fail(self, call_id: int, method: str, error: FleetError) -> None:
        if error.code == Code.NOT_ALLOWED:
            log.warning("refused %s the call %a: %s", self._who, method[:40], error)
        await self._send({"id": call_id, "error": error_fields(error)})

    async def _perform(self, call: methods.Call) -> object:
        async def emit(item: object) -> None:
            await self._send({"id": call.id, "item": item})

        if not isinstance(call, methods.Terminal):
            return await call.run(self._fleet, emit)
        screen = self._screens[call.id] = _Screen(self._fleet, call, emit)
        try:
            await screen.mirror.run()
        finally:
            del self._screens[call.id]
        return None
