"""At most once. A request's placement is stored before anything is sent, so a repeat goes to the same
hosts and jobs, under the same derived ids; once it has succeeded, a repeat gets that answer."""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable

from google.protobuf.message import Message

from orca_controller.store import tables
from orca_controller.store.store import Store
from orca_machine.daemon.service import Tasks
from orca_proto import records, request_ids, rpc
from orca_proto.errors import Code, FleetError
from orca_proto.request_ids import REMEMBERED_SECONDS
from orca_proto.v1.controller_pb2 import Listing

# A host and, but for a request about the host itself, a job's id.
Placement = list[tuple[str, str]]

ID_LIMIT = 200
_table = tables.requests


class Requests:
    def __init__(self, store: Store, tasks: Tasks) -> None:
        self._store = store
        self._tasks = tasks
        self._running: dict[str, tuple[str, asyncio.Task[Listing]]] = {}

    def derive(self, request_id: str, *parts: str) -> str:
        return request_ids.derive(self._store.controller_id, request_id, *parts)

    async def once(
        self,
        request_id: str,
        payload: Message,
        place: Callable[[], Awaitable[Placement]],
        work: Callable[[Placement], Awaitable[Listing]],
        *,
        verb: str = "",
    ) -> Listing:
        """The work goes on if the caller leaves. `verb` tells apart calls that share a kind of message."""
        if not 0 < len(request_id) <= ID_LIMIT:
            raise FleetError(Code.BAD_INPUT, f"a request id has 1 to {ID_LIMIT} characters")
        digest = verb + rpc.digest(payload)
        if request_id not in self._running:
            task = self._tasks.shared(f"request {request_id}", self._run(request_id, digest, place, work))
            self._running[request_id] = digest, task
        first, task = self._running[request_id]
        if first != digest:
            raise _conflict(request_id)
        return await asyncio.shield(task)

    async def _run(
        self,
        request_id: str,
        digest: str,
        place: Callable[[], Awaitable[Placement]],
        work: Callable[[Placement], Awaitable[Listing]],
    ) -> Listing:
        this = _table.c.id == request_id
        try:
            rows = await self._store.read(_table.select().where(this))
            made_at = request_ids.generated_at(request_id)
            if (rows and rows[0].digest is None) or (made_at and made_at < time.time() - REMEMBERED_SECONDS):
                raise FleetError(
                    Code.OUTCOME_UNKNOWN,
                    f"the request {request_id} is too old for its outcome to be known, and is not run again",
                    "Use a new id.",
                )
            if not rows:
                placement = await place()
                row = {
                    "id": request_id,
                    "at": time.time(),
                    "digest": digest,
                    "placement": json.dumps(placement),
                }
                await self._store.write(_table.insert().values(row))
            elif rows[0].digest != digest:
                raise _conflict(request_id)
            elif rows[0].answer is not None:
                return Listing.FromString(rows[0].answer)
            else:
                placement = [(host, job) for host, job in json.loads(rows[0].placement)]
            answer = await work(placement)
            if not answer.HasField("error"):
                await self._store.write(_table.update().where(this).values(answer=_stored(answer)))
            return answer
        finally:
            del self._running[request_id]

    async def tidy(self) -> None:
        """An id that a person chose shows no age, so the id alone is kept, to refuse it by."""
        old = (_table.c.at < time.time() - REMEMBERED_SECONDS - 86400) & _table.c.digest.is_not(None)
        rows = await self._store.read(_table.select().with_only_columns(_table.c.id).where(old))
        ours = [
            _table.delete().where(_table.c.id == row.id) for row in rows if request_ids.generated_at(row.id)
        ]
        self._store.write_soon(
            *ours, _table.update().where(old).values(digest=None, placement=None, answer=None)
        )


def _stored(answer: Listing) -> bytes:
    """It outlasts its jobs. For those that are still listed, a repeat is given their records of that time."""
    kept = Listing()
    kept.CopyFrom(answer)
    for job in kept.jobs:
        records.drop_agent_text(job.record)
    return kept.SerializeToString()


def _conflict(request_id: str) -> FleetError:
    return FleetError(
        Code.REQUEST_CONFLICT, f"the id {request_id} was used for another request", "Use a new id."
    )
