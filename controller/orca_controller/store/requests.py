"""The one store of request ids, which makes each request take effect at most once.

A request's placement is stored before anything is sent, so a repeat goes to the same hosts and jobs, under
the same derived ids. Once it has succeeded, a repeat gets the stored answer.
"""

import asyncio
import copy
import json
import time
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from google.protobuf.message import Message

from orca_controller.store import tables
from orca_controller.store.store import Store
from orca_machine.daemon.service import Tasks
from orca_proto import records, request_ids, rpc
from orca_proto.errors import Code, FleetError
from orca_proto.request_ids import REMEMBERED_SECONDS
from orca_proto.v1.controller_pb2 import Listing, StoredAnswer
from orca_proto.v1.plans_pb2 import PlanAnswer

# For each target of a request, a host and the id of a job or worktree there.
Placement = list[tuple[str, str]]
_Answer = TypeVar("_Answer", bound=Message)

ID_LIMIT = 200
_table = tables.requests


async def _no_placement() -> Placement:
    return []


class Requests:
    def __init__(self, store: Store, tasks: Tasks) -> None:
        self._store = store
        self._tasks = tasks
        self._running: dict[str, tuple[str, asyncio.Task[Any]]] = {}

    def derive(self, request_id: str, *parts: str) -> str:
        return request_ids.derive(self._store.controller_id, request_id, *parts)

    async def once(
        self,
        request_id: str,
        payload: Message,
        answer_type: type[_Answer],
        work: Callable[[Placement], Awaitable[_Answer]],
        place: Callable[[], Awaitable[Placement]] = _no_placement,
        *,
        verb: str = "",
    ) -> _Answer:
        """The work goes on if the caller leaves. `verb` tells apart calls that share a type of payload."""
        if not 0 < len(request_id) <= ID_LIMIT:
            raise FleetError(Code.BAD_INPUT, f"a request id has 1 to {ID_LIMIT} characters")
        digest = verb + rpc.digest(payload)
        if request_id not in self._running:
            run = self._run(request_id, digest, answer_type, work, place)
            self._running[request_id] = digest, self._tasks.shared(f"request {request_id}", run)
        running_digest, task = self._running[request_id]
        if running_digest != digest:
            raise conflict(request_id)
        answer: _Answer = await asyncio.shield(task)
        return answer

    async def _run(
        self,
        request_id: str,
        digest: str,
        answer_type: type[_Answer],
        work: Callable[[Placement], Awaitable[_Answer]],
        place: Callable[[], Awaitable[Placement]],
    ) -> _Answer:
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
                insert = _table.insert().values(id=request_id, at=time.time(), digest=digest)
                await self._store.write(insert.values(placement=json.dumps(placement)))
            elif rows[0].digest != digest:
                raise conflict(request_id)
            elif rows[0].answer is not None:
                return _decode(rows[0].answer, answer_type)
            else:
                placement = [(host, job) for host, job in json.loads(rows[0].placement)]
            answer = await work(placement)
            partly_failed = isinstance(answer, Listing) and answer.HasField("error")
            if not partly_failed:
                await self._store.write(_table.update().where(this).values(answer=_encode(answer)))
            return answer
        finally:
            del self._running[request_id]

    async def tidy(self) -> None:
        """An id that the user chose does not show its age, so the bare id is kept, to refuse repeats."""
        old = (_table.c.at < time.time() - REMEMBERED_SECONDS - 86400) & _table.c.digest.is_not(None)
        rows = await self._store.read(_table.select().with_only_columns(_table.c.id).where(old))
        generated = [
            _table.delete().where(_table.c.id == row.id) for row in rows if request_ids.generated_at(row.id)
        ]
        self._store.write_soon(
            *generated, _table.update().where(old).values(digest=None, placement=None, answer=None)
        )


def _encode(answer: Message) -> bytes:
    if not isinstance(answer, Listing):
        return StoredAnswer(message=answer.SerializeToString()).SerializeToString()
    kept = copy.deepcopy(answer)
    for job in kept.jobs:  # the answer outlasts its jobs, whose prompts have to go with them
        records.drop_agent_text(job.record)
    return kept.SerializeToString()


def _decode(data: bytes, answer_type: type[_Answer]) -> _Answer:
    if answer_type is Listing:
        return answer_type.FromString(data)
    stored = StoredAnswer.FromString(data)
    answer = answer_type.FromString(stored.message)
    if isinstance(answer, PlanAnswer):  # up to version 0.2, its notices were stored beside it
        answer.notices.extend(stored.notices)
    return answer


def conflict(request_id: str) -> FleetError:
    return FleetError(
        Code.REQUEST_CONFLICT, f"the id {request_id} was used for another request", "Use a new id."
    )
