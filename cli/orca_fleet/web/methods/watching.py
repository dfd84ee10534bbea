"""The methods that only read."""

import contextlib
import time
from dataclasses import dataclass
from typing import Annotated

import msgspec

from orca_fleet.client import outcomes
from orca_fleet.client.models.conversations import Accounts, Grouping, Usage
from orca_fleet.render import report_text
from orca_fleet.views import absence, rows
from orca_fleet.views.blocks import BlockRow, block_row
from orca_fleet.views.overview import Overview
from orca_fleet.web.methods.base import Call, method
from orca_proto import attachments
from orca_proto.names import printable

_MOST_REPORTED = 200
_DAY = 86400
# Far more than a phone scrolls through.
_MOST_BLOCKS = 3200


@dataclass(frozen=True)
class News:
    # Each a key and its row, or None for one that has gone.
    jobs: list[tuple[str, rows.JobRow | None]]
    tasks: list[tuple[str, rows.TaskRow | None]]
    messages: list[tuple[int, rows.MessageRow | None]]
    # None if they are as they were.
    plans: list[rows.PlanRow] | None
    hosts: list[rows.HostRow]
    trouble: str | None


@method
async def follow(call: Call[News]) -> None:
    overview = Overview(call.fleet)
    async with contextlib.aclosing(overview.follow()) as changes:
        async for change in changes:
            news = News(
                jobs=[(key, overview.jobs.get(key)) for key in change.jobs],
                tasks=[(key, overview.tasks.get(key)) for key in change.tasks],
                messages=[(key, overview.messages.get(key)) for key in change.messages],
                plans=[plan for plan, _ in overview.plans()] if change.tasks else None,
                hosts=overview.hosts,
                trouble=overview.trouble,
            )
            await call.emit(news)


@method
async def find(call: Call[None], job: str) -> rows.JobRow:
    """A job that the overview does not list, or the one that has taken over from it."""
    found, seen = await call.fleet.job(job), set()
    while found.successor and found.id not in seen:
        seen.add(found.id)
        found = await call.fleet.job(found.successor)
    return rows.job_row(found)


@dataclass(frozen=True)
class TranscriptPage:
    blocks: list[BlockRow]
    # Blocks before these are left out.
    earlier: bool


@method
async def transcript(
    call: Call[TranscriptPage], job: str, tail: Annotated[int, msgspec.Meta(ge=1, le=_MOST_BLOCKS)]
) -> None:
    folder = outcomes.folder_of(await call.fleet.job(job))
    async with contextlib.aclosing(call.fleet.transcript_pages(job, tail=tail, follow=True)) as pages:
        async for blocks, earlier in pages:
            await call.emit(TranscriptPage([block_row(each, folder) for each in blocks], earlier))


@dataclass(frozen=True)
class LastTurn:
    prompt: str
    reply: str


@method
async def last_turn(call: Call[None], job: str) -> LastTurn:
    """From the controller's replica, for when there is no transcript to read."""
    found = await call.fleet.job(job)
    return LastTurn(printable(found.prompt or ""), printable(found.last_message or ""))


@dataclass(frozen=True)
class PromptRow:
    id: str
    text: str
    # The names of its attached files.
    files: list[str]
    delivery: str
    reason: str | None


@dataclass(frozen=True)
class Prompts:
    prompts: list[PromptRow]
    # False if the job's host could not be asked for those that it has.
    complete: bool


@method
async def prompts(call: Call[None], job: str) -> Prompts:
    found, uncovered = await call.fleet.survey_prompts(job)
    listed = []
    for each in found:
        files = [reference.partition("/")[2] for reference in attachments.split(each.text)[1]]
        listed.append(PromptRow(each.id, each.text, files, each.delivery, each.reason))
    return Prompts(listed, not uncovered)


@dataclass(frozen=True)
class ReportPage:
    headline: str
    rows: list[rows.ReportRow]
    # How many more rows there are.
    more: int
    uncovered: list[str]


@method
async def missed(call: Call[None], away: Annotated[float, msgspec.Meta(ge=0)]) -> bool:
    """Whether something has ended in the last `away` seconds. A first visit gives 0."""
    return bool(await absence.missed(call.fleet, time.time() - away if away else None))


@method
async def report(call: Call[None], since: Annotated[float, msgspec.Meta(gt=0)] | None) -> ReportPage:
    found = await call.fleet.report(since=since)
    listed = rows.report_rows(found)
    more = max(0, len(listed) - _MOST_REPORTED)
    return ReportPage(report_text.headline(found), listed[:_MOST_REPORTED], more, found.uncovered)


@method
async def usage(
    call: Call[None],
    by: Grouping,
    since: Annotated[float, msgspec.Meta(gt=0)] | None,
    utc_offset: Annotated[int, msgspec.Meta(gt=-_DAY, lt=_DAY)],
) -> Usage:
    return await call.fleet.usage(by=by, since=since, utc_offset=utc_offset)


@method
async def accounts(call: Call[None]) -> Accounts:
    return await call.fleet.accounts()


@method
async def hand_over(
    call: Call[None], name: str, box: Annotated[bytes, msgspec.Meta(max_length=1024)]
) -> None:
    call.handovers.put(call.device.id, name, box, time.monotonic())
