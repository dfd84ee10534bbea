"""At most once: a request outlives the call that brought it, and a repeat gets the first answer."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable

from google.protobuf.message import Message

from orca_machine.daemon.service import Tasks
from orca_proto import rpc
from orca_proto.errors import NO_ANSWER, Code, FleetError
from orca_proto.v1.model_pb2 import Error
from orca_proto.v1.relay_pb2 import Receipt
from orca_relay.store.store import Statement, Store, stored_receipt, upsert

log = logging.getLogger(__name__)

# Begins a request's work, given the statement that records the request. Work that is unsafe to run twice
# commits that with its own first step; other work ignores it. Whatever this does before it returns its
# awaitable is done before any later snapshot is taken.
Begin = Callable[[Statement], Awaitable[Receipt]]

# The latest errors stay whole in memory, for a controller that asks again because its link was cut.
_WHOLE_ERRORS = 200


class Interrupted(FleetError):
    """An earlier relay recorded the request, and ended before it had an answer."""


class Requests:
    def __init__(self, store: Store, tasks: Tasks) -> None:
        self._store = store
        self._tasks = tasks
        self._running: dict[str, tuple[str, asyncio.Task[Receipt]]] = {}
        self._errors: dict[str, Error] = {}
        self._admitting = asyncio.Lock()

    async def once(self, request_id: str, request: Message, begin: Begin) -> Receipt:
        digest = rpc.digest(request)
        async with self._admitting:
            if request_id not in self._running:
                query = "SELECT digest, receipt, error FROM requests WHERE id = ?"
                if rows := await self._store.read(query, request_id):
                    return self._first_answer(request_id, digest, rows[0])
                work = self._run(request_id, digest, begin(_row(request_id, digest)))
                self._running[request_id] = digest, self._tasks.shared(f"request {request_id}", work)
            first_digest, task = self._running[request_id]
        _check_same(digest, first_digest)
        return await asyncio.shield(task)

    def _first_answer(
        self, request_id: str, digest: str, row: tuple[str, bytes | None, bytes | None]
    ) -> Receipt:
        first_digest, receipt, error = row
        _check_same(digest, first_digest)
        if error is not None:
            raise rpc.from_wire(self._errors.get(request_id) or Error.FromString(error))
        if receipt is None:
            message = "the relay restarted while it was doing this, and it is not done again"
            raise Interrupted(Code.OUTCOME_UNKNOWN, message)
        return Receipt.FromString(receipt)

    async def _run(self, request_id: str, digest: str, work: Awaitable[Receipt]) -> Receipt:
        try:
            receipt = await work
        except Exception as cause:
            error = rpc.explain(cause)
            if error.code not in NO_ANSWER:
                whole = self._errors[request_id] = rpc.to_wire(error)
                if len(self._errors) > _WHOLE_ERRORS:
                    del self._errors[next(iter(self._errors))]
                await self._save(_row(request_id, digest, error=_stored_error(whole)))
            if error is cause:
                raise
            raise error from cause
        else:
            await self._save(_row(request_id, digest, receipt=stored_receipt(receipt)))
            return receipt
        finally:
            del self._running[request_id]

    async def _save(self, answer: Statement) -> None:
        try:
            await self._store.write(answer)
        except OSError as error:
            log.warning("an answer could not be stored: %s", error)


def _row(request_id: str, digest: str, receipt: bytes | None = None, error: bytes | None = None) -> Statement:
    return upsert("requests", id=request_id, digest=digest, at=time.time(), receipt=receipt, error=error)


def _stored_error(error: Error) -> bytes:
    """Leaves out the output of a failed start, which may show its prompt or its variables."""
    message, _, output = error.message.partition("\n")
    if not output or error.code not in (Code.LAUNCH_FAILED, Code.SETUP_FAILED):
        return error.SerializeToString()
    return Error(code=error.code, message=f"{message} (no longer kept)", hint=error.hint).SerializeToString()


def _check_same(digest: str, first: str) -> None:
    if first and digest != first:  # a row that was rebuilt after damage has no digest
        raise FleetError(
            Code.REQUEST_CONFLICT, "this request id was used for another request", "Use a new id."
        )
