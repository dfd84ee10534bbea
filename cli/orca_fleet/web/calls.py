"""The calls under way on one page's connection. A frame is JSON, which raw bytes may follow on a new line."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable
from typing import Any, get_args

import msgspec
from websockets.exceptions import ConnectionClosed

from orca_fleet.client.devices import DeviceSession
from orca_fleet.web.handovers import Handovers
from orca_fleet.web.methods import METHODS
from orca_fleet.web.methods.base import Call, Told
from orca_proto import rpc
from orca_proto.errors import Code, FleetError
from orca_proto.names import printable

log = logging.getLogger(__name__)

# At once, on one connection. The page needs a handful.
_MOST_CALLS = 32
_MESSAGES = {kind.__name__.lower(): kind for kind in get_args(Told)}


class _Envelope(msgspec.Struct):
    id: int
    method: str
    request_id: str | None = None


def error_fields(error: FleetError) -> dict[str, str]:
    return {"code": str(error.code), "message": printable(error.message), "hint": printable(error.hint)}


def _decoded(text: bytes, kind: type[Any]) -> Any:
    try:
        return msgspec.json.decode(text, type=kind)
    except msgspec.ValidationError as error:
        raise FleetError(Code.BAD_INPUT, f"the page's call is malformed: {error}", "Reload it.") from None


class Calls:
    def __init__(
        self, visit: DeviceSession, handovers: Handovers, send: Callable[[object], Awaitable[None]], who: str
    ) -> None:
        self._visit, self._handovers, self._send, self._who = visit, handovers, send, who
        self._running: dict[int, tuple[Call[object], asyncio.Task[None]]] = {}

    def close(self) -> None:
        for _, task in self._running.values():
            task.cancel()

    async def take(self, frame: bytes) -> None:
        text, _, raw = frame.partition(b"\n")
        envelope = msgspec.json.decode(text, type=_Envelope)
        try:
            if envelope.method in ("beat", "cancel", "bytes", *_MESSAGES):
                await self._pass_on(envelope, text, raw)
            else:
                self._begin(envelope, text)
        except (FleetError, OSError) as error:
            await self._fail(envelope, rpc.explain(error))

    async def _pass_on(self, envelope: _Envelope, text: bytes, raw: bytes) -> None:
        """To the call that has its id, which ends if that fails."""
        if envelope.id not in self._running:
            return
        call, task = self._running[envelope.id]
        try:
            if envelope.method == "cancel":
                task.cancel()
            elif envelope.method == "bytes" and call.on_bytes:
                await call.on_bytes(raw)
            elif envelope.method in _MESSAGES and call.on_message:
                await call.on_message(_decoded(text, _MESSAGES[envelope.method]))
        except (FleetError, OSError):
            task.cancel()
            raise

    def _begin(self, envelope: _Envelope, text: bytes) -> None:
        if not (method := METHODS.get(envelope.method)):
            fault = f"no device may ask for {envelope.method[:40]!r}"
            raise FleetError(Code.NOT_ALLOWED, fault, "Use the command line.")
        fields = msgspec.structs.asdict(_decoded(text, method.fields))
        under_way = sum(not task.cancelling() for _, task in self._running.values())
        if under_way >= _MOST_CALLS or envelope.id in self._running:
            raise FleetError(Code.BAD_INPUT, f"a page has at most {_MOST_CALLS} calls, each with its own id")

        async def emit(item: object) -> None:
            await self._send({"id": envelope.id, "item": item})

        async def run() -> None:
            with contextlib.suppress(ConnectionClosed):
                try:
                    await self._send({"id": envelope.id, "result": await method.function(call, **fields)})
                except ConnectionClosed:
                    raise
                except Exception as error:
                    await self._fail(envelope, rpc.explain(error))

        call = Call(self._visit.fleet, self._visit.device, self._handovers, envelope.request_id, emit)
        task = asyncio.create_task(run())
        self._running[envelope.id] = call, task
        task.add_done_callback(lambda _: self._running.pop(envelope.id))

    async def _fail(self, envelope: _Envelope, error: FleetError) -> None:
        if error.code == Code.NOT_ALLOWED:
            log.warning("refused %s the call %a: %s", self._who, envelope.method[:40], error)
        await self._send({"id": envelope.id, "error": error_fields(error)})
