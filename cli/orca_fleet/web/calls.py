"""The client's call for each of a page's. Whether a device may make it is the controller's to say."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable

import msgspec
from websockets.exceptions import ConnectionClosed

from orca_fleet.client.fleet import AsyncFleet
from orca_fleet.views import rows
from orca_fleet.views.changes import changes_of
from orca_fleet.views.mirror import Mirror, Standing
from orca_fleet.views.overview import Overview
from orca_fleet.web import methods
from orca_machine.daemon.service import Changes
from orca_proto import rpc
from orca_proto.errors import Code, FleetError
from orca_proto.names import printable

log = logging.getLogger(__name__)

# Under way at once on one connection. The page has a handful.
_MOST_CALLS = 32
# Of a terminal's output, what may be on its way to a page. Keys' echoes wait behind no more.
_UNSHOWN_BYTES = 128 << 10
# Some screens of text, and quick on any link.
_TRANSCRIPT_BLOCKS = 200

_Emit = Callable[[object], Awaitable[None]]


def described(error: FleetError) -> dict[str, str]:
    return {"code": str(error.code), "message": printable(error.message), "hint": printable(error.hint)}


class _Screen:
    """A terminal on a page."""

    def __init__(self, fleet: AsyncFleet, call: methods.Terminal, emit: _Emit) -> None:
        self.mirror = Mirror(fleet, call.job, self._show, size=call.size, scrollback=True)
        self._emit = emit
        self._unshown = 0
        self._changes = Changes()

    def shown(self, count: int) -> None:
        self._unshown -= count
        self._changes.announce()

    async def _show(self, news: bytes | Standing) -> None:
        if isinstance(news, Standing):
            return await self._emit(news)
        await self._changes.until(lambda: self._unshown < _UNSHOWN_BYTES)
        self._unshown += len(news)
        return await self._emit({"data": news})


class Calls:
    def __init__(self, fleet: AsyncFleet, send: _Emit, who: str) -> None:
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
                with contextlib.suppress(
                    FleetError
                ):  # the page has been told, or is about to be, that it only watches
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
        await self._send({"id": call_id, "error": described(error)})

    async def _perform(self, call: methods.Call) -> object:
        fleet, request_id = self._fleet, call.request_id

        async def emit(item: object) -> None:
            await self._send({"id": call.id, "item": item})

        match call:
            case methods.Follow():
                await self._follow(emit)
            case methods.Terminal():
                screen = self._screens[call.id] = _Screen(fleet, call, emit)
                try:
                    await screen.mirror.run()
                finally:
                    del self._screens[call.id]
            case methods.Transcript():
                blocks = fleet.transcript(call.job, tail=_TRANSCRIPT_BLOCKS, follow=True)
                async with contextlib.aclosing(blocks):
                    async for block in blocks:
                        await emit(rows.said(block))
            case methods.Diff():
                return await changes_of(fleet, call.job)
            case methods.Answer():
                await fleet.answer(
                    call.job, allow=call.allow, text=call.text, question=call.question, request_id=request_id
                )
            case methods.Prompt():
                return rows.receipt((await fleet.prompt_or_keep(call.job, call.text, request_id))[0])
            case methods.Interrupt():
                await fleet.interrupt(call.job, request_id=request_id)
            case methods.Approve():
                await fleet.approve(call.task, request_id=request_id)
            case methods.Reject():
                await fleet.reject(call.task, request_id=request_id)
            case methods.Reply():
                await fleet.reply(call.message, call.text, request_id=request_id)
            case methods.Acknowledge():
                await fleet.acknowledge(call.message)
            case methods.Usage():
                return await fleet.usage(by=call.by, since=call.since)
            case methods.Accounts():
                return await fleet.accounts()
            case methods.Switch():
                await fleet.use_account(call.name, agent=call.agent, host=call.host, request_id=request_id)
        return None

    async def _follow(self, emit: _Emit) -> None:
        overview = Overview(self._fleet)
        async with contextlib.aclosing(overview.follow()) as changes:
            async for change in changes:
                await emit(
                    {
                        # A key and its row, or null for one that has gone.
                        "jobs": [(key, overview.jobs.get(key)) for key in change.jobs],
                        "tasks": [(key, overview.tasks.get(key)) for key in change.tasks],
                        "messages": [(key, overview.messages.get(key)) for key in change.messages],
                        "plans": [plan for plan, _ in overview.plans()] if change.tasks else None,
                        "hosts": overview.hosts,
                        "trouble": overview.trouble,
                    }
                )
