"""The methods that a page can call. orca_proto/verbs.py says which device may have them carried out.

A call is {"id", "method", ...}. It gets any {"id", "item"}, then {"id", "result"} or {"id", "error"}.
"""

import contextlib
import time
from collections.abc import Awaitable, Callable
from typing import Annotated

import msgspec

from orca_fleet.client.fleet import AsyncFleet
from orca_fleet.client.models.conversations import Grouping
from orca_fleet.render import report_text
from orca_fleet.render.conversation_text import PAGE_BLOCKS
from orca_fleet.views import absence, rows
from orca_fleet.views.changes import changes_of
from orca_fleet.views.overview import Overview
from orca_proto.errors import Code, FleetError

Emit = Callable[[object], Awaitable[None]]
_Number = Annotated[int, msgspec.Meta(ge=0, le=1 << 53)]
_Side = Annotated[int, msgspec.Meta(ge=2, le=500)]
_MOST_REPORTED = 200


class Call(msgspec.Struct, tag_field="method", tag=str.lower, kw_only=True):
    id: int
    request_id: str | None = None

    async def run(self, fleet: AsyncFleet, emit: Emit) -> object:
        """Emits the items, and returns the result. calls.py handles the methods that have no `run`."""
        raise NotImplementedError


# These five get no answer. All but the first are about the call that has their id.
class Beat(Call): ...


class Cancel(Call): ...


class Keys(Call):
    data: bytes


class Resize(Call):
    size: tuple[_Side, _Side]


class Shown(Call):
    count: int


class Follow(Call):
    async def run(self, fleet: AsyncFleet, emit: Emit) -> None:
        overview = Overview(fleet)
        async with contextlib.aclosing(overview.follow()) as changes:
            async for change in changes:
                item = {
                    # A key and its row, or null for one that has gone.
                    "jobs": [(key, overview.jobs.get(key)) for key in change.jobs],
                    "tasks": [(key, overview.tasks.get(key)) for key in change.tasks],
                    "messages": [(key, overview.messages.get(key)) for key in change.messages],
                    "plans": [plan for plan, _ in overview.plans()] if change.tasks else None,
                    "hosts": overview.hosts,
                    "trouble": overview.trouble,
                }
                await emit(item)


class Terminal(Call):
    job: str
    # To type, at this size.
    size: tuple[_Side, _Side] | None = None


class Diff(Call):
    job: str

    async def run(self, fleet: AsyncFleet, emit: Emit) -> object:
        return await changes_of(fleet, self.job)


class Transcript(Call):
    job: str

    async def run(self, fleet: AsyncFleet, emit: Emit) -> None:
        blocks = fleet.transcript(self.job, tail=PAGE_BLOCKS, follow=True)
        async with contextlib.aclosing(blocks):
            async for block in blocks:
                await emit(rows.block_row(block))


class Answer(Call):
    job: str
    question: str
    allow: bool | None = None
    text: str | None = None

    async def run(self, fleet: AsyncFleet, emit: Emit) -> None:
        await fleet.answer(
            self.job, allow=self.allow, text=self.text, question=self.question, request_id=self.request_id
        )


class Prompt(Call):
    job: str
    text: str

    async def run(self, fleet: AsyncFleet, emit: Emit) -> object:
        return rows.receipt((await fleet.prompt_or_keep(self.job, self.text, self.request_id))[0])


class Interrupt(Call):
    job: str

    async def run(self, fleet: AsyncFleet, emit: Emit) -> None:
        await fleet.interrupt(self.job, request_id=self.request_id)


class Approve(Call):
    task: str

    async def run(self, fleet: AsyncFleet, emit: Emit) -> None:
        await fleet.approve(self.task, request_id=self.request_id)


class Reject(Call):
    task: str

    async def run(self, fleet: AsyncFleet, emit: Emit) -> None:
        await fleet.reject(self.task, request_id=self.request_id)


class Reply(Call):
    message: _Number
    text: str

    async def run(self, fleet: AsyncFleet, emit: Emit) -> None:
        await fleet.reply(self.message, self.text, request_id=self.request_id)


class Acknowledge(Call):
    message: _Number

    async def run(self, fleet: AsyncFleet, emit: Emit) -> None:
        await fleet.acknowledge(self.message)


class Report(Call):
    # Set to ask only for what was missed: how long ago the page was last open, or 0 on a first visit.
    away: Annotated[float, msgspec.Meta(ge=0)] | None = None

    async def run(self, fleet: AsyncFleet, emit: Emit) -> object:
        if self.away is None:
            report = await fleet.report()
        elif missed := await absence.missed(fleet, time.time() - self.away if self.away else None):
            report = missed
        else:
            return None
        shown = rows.report_rows(report)[:_MOST_REPORTED]
        return {"headline": report_text.headline(report), "rows": shown, "uncovered": report.uncovered}


class Usage(Call):
    by: Grouping
    since: Annotated[float, msgspec.Meta(gt=0)] | None = None

    async def run(self, fleet: AsyncFleet, emit: Emit) -> object:
        return await fleet.usage(by=self.by, since=self.since)


class Accounts(Call):
    async def run(self, fleet: AsyncFleet, emit: Emit) -> object:
        return await fleet.accounts()


class Switch(Call):
    name: str
    agent: str
    host: str

    async def run(self, fleet: AsyncFleet, emit: Emit) -> None:
        await fleet.use_account(self.name, agent=self.agent, host=self.host, request_id=self.request_id)


class Envelope(msgspec.Struct):
    id: int
    method: str


_KINDS = {kind.__name__.lower(): kind for kind in Call.__subclasses__()}


def parse(method: str, frame: bytes) -> Call:
    if method not in _KINDS:
        raise FleetError(Code.NOT_ALLOWED, f"no device may ask for {method[:40]!r}", "Use the command line.")
    try:
        return msgspec.json.decode(frame, type=_KINDS[method])
    except msgspec.ValidationError as error:
        raise FleetError(Code.BAD_INPUT, f"the page's call is malformed: {error}", "Reload it.") from None
