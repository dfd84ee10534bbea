"""What has happened, in the order that we heard of it, under cursors that outlast the controller."""

import time
from collections.abc import AsyncIterator

from sqlalchemy import func, select

from orca_controller.store import tables
from orca_controller.store.store import Store
from orca_machine.daemon.service import Changes
from orca_proto.errors import Code, FleetError
from orca_proto.v1.controller_pb2 import Event

EVENTS_KEPT = 50_000
_PAGE = 1000
_cursor = tables.events.c.cursor


class Events:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._changes = Changes()

    def add(
        self,
        kind: str,
        host: str,
        detail: str = "",
        *,
        job: str = "",
        job_id: str = "",
        at: float | None = None,
    ) -> None:
        """`at` is when it happened, on our clock, if that was not now."""
        row = {
            "at": at or time.time(),
            "type": kind,
            "host": host,
            "job": job,
            "job_id": job_id,
            "detail": detail,
        }
        self._store.insert_soon(tables.events, row)
        self._changes.announce()

    async def read(self, since: int | None, *, follow: bool, new: bool = False) -> AsyncIterator[Event]:
        """Only what is on disk is handed out, so no cursor is ever used twice."""
        ((oldest, newest),) = await self._store.read(select(func.min(_cursor), func.max(_cursor)))
        if since is not None and since > (newest or 0):
            raise FleetError(
                Code.BAD_INPUT, f"there is no event {since}; the last is {newest or 0}", "Leave --since out."
            )
        if since is not None and oldest and since + 1 < oldest:
            yield Event(
                cursor=oldest - 1, at=time.time(), type="events.lost", detail="older events are not kept"
            )
        position = (newest if new and since is None else since) or 0
        while True:
            has_more = self._changes.since_now()
            rows = await self._store.read(
                tables.events.select().where(_cursor > position).order_by(_cursor).limit(_PAGE)
            )
            for row in rows:
                position = row.cursor
                yield Event(**row._asdict())
            if len(rows) < _PAGE:
                if not follow:
                    return
                await self._changes.until(has_more)

    def drop_agent_text(self, job_id: str) -> None:
        """For a job that is removed. These events quote its agent, which may have quoted its prompt."""
        columns = tables.events.c
        quoting = (columns.job_id == job_id) & columns.type.in_(["job.waiting", "job.blocked"])
        self._store.write_soon(tables.events.update().where(quoting).values(detail=""))

    def tidy(self) -> None:
        newest = select(func.max(_cursor)).scalar_subquery()
        self._store.write_soon(tables.events.delete().where(_cursor <= newest - EVENTS_KEPT))
