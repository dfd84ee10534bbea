"""Rows as lines of a terminal."""

import itertools
from collections import Counter
from collections.abc import Collection, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from rich.text import Text

from orca_fleet.render import layout
from orca_fleet.views.blocks import BlockRow
from orca_fleet.views.groups import Node
from orca_fleet.views.rows import (
    MARKS,
    NEEDS_USER,
    HostRow,
    JobRow,
    MessageRow,
    PlanRow,
    TaskRow,
    line,
)
from orca_proto.plurals import count

# The terminal's own colours, so that the user's theme holds.
STYLES = {
    "waiting": "bold magenta",
    "blocked": "bold red",
    "unverifiable": "italic yellow",
    "done": "cyan",
    "working": "green",
    "live": "green",
    "failed": "red",
    "exited": "dim",
}
DIFF_STYLES = {"file": "bold reverse", "hunk": "cyan", "added": "green", "removed": "red", "note": "dim"}
_BLOCK_STYLES = {"user": "bold magenta", "assistant": "bold cyan", "failed": "red"}
_CONTACTS = {"connected": ("\u25cf", "green"), "refused": ("\u2717", "bold red")}
_BAR_CELLS = 10
# More than a pane shows, and as many lines as 24 rows can spare.
_MOST_MEMBERS, _MOST_ACTIVITIES = 100, 3
# With fewer columns, a job's line leaves out its repository, its agent, its host and detail, and its age.
_REPOSITORY_FROM, _AGENT_FROM, _DETAIL_FROM, _AGE_FROM = 100, 78, 56, 38


class Widths(NamedTuple):
    """Of the longest text in each column."""

    name: int
    host: int
    word: int
    repository: int


def age(then: datetime | None) -> str:
    """In steps of ten seconds, so that an idle screen is seldom drawn."""
    if then is None:
        return ""
    seconds = int((datetime.now(UTC) - then).total_seconds())
    if seconds < 60:
        return "<10s" if seconds < 10 else f"{seconds // 10}0s"
    return "1m" if seconds < 120 else layout.age(then)


def _cell(text: str, width: int, style: str = "") -> Text:
    cell = Text(text, style)
    cell.truncate(width, overflow="ellipsis", pad=True)
    return cell + " "


def _bar(share: float, style: str) -> Text:
    full = round(share * _BAR_CELLS)
    return Text.assemble(("\u2501" * full, style), ("\u2508" * (_BAR_CELLS - full), "dim"), " ")


def tally(jobs: Collection[JobRow], hosts: Sequence[HostRow]) -> Text:
    """How many jobs need the user, how many have each verdict, and how many hosts those counts may miss."""
    parts = []
    if needing_user := sum(job.category in NEEDS_USER for job in jobs):
        parts.append(Text(f"{needing_user} need you", STYLES["waiting"]))
    verdicts = Counter(job.verdict for job in jobs)
    for verdict in ("live", "unverifiable", "exited"):
        if verdicts[verdict]:
            parts.append(Text(f"{verdicts[verdict]} {verdict}", STYLES[verdict]))
    if away := sum(host.contact != "connected" for host in hosts):
        parts.append(Text(f"{count(away, 'host')} away", STYLES["unverifiable"]))
    return Text("  ").join(parts)


def title(name: str, gist: str) -> Text:
    return Text.assemble((f" {name} ", "bold"), f"{gist} " if gist else "")


def trouble(why: str) -> Text:
    return Text.assemble((f" ? {why}; trying again", STYLES["unverifiable"]))


def progress(row: PlanRow) -> str:
    return layout.joined(", ", f"{row.name} {row.completed}/{row.total}", row.detail)


def host(row: HostRow, name_width: int, width: int) -> Text:
    mark, style = _CONTACTS.get(row.contact, ("?", STYLES["unverifiable"]))
    load = "" if row.busy is None else _bar(row.busy, "red" if row.busy >= 1 else "blue")
    if width < _DETAIL_FROM:
        name = _cell(row.name, min(name_width, width - _BAR_CELLS - 6), "bold")
        return Text.assemble((f" {mark} ", style), name, load or (row.contact, style))
    return Text.assemble(
        (f" {mark} ", style),
        _cell(row.name, name_width, "bold"),
        _cell(row.contact, 11, style),
        load,
        row.detail,
    )


def node(item: Node, width: int, widths: Widths) -> Text:
    return _job(item, item.job, width, widths) if item.job else _heading(item, width)


def _counts(counts: Counter[str]) -> Text:
    return Text(" ").join(
        Text(f"{mark}{counts[category]}", STYLES[category])
        for category, mark in MARKS.items()
        if counts[category]
    )


def _heading(item: Node, width: int) -> Text:
    counts = item.counts or Counter()
    name, gist = item.name, _counts(counts)
    if item.kind == "finished":
        name, gist = f"{counts.total()} finished", Text()
    elif item.starts_folded:
        gist = Text(f"{counts.total()} finished", "dim")
    elif not item.is_folded:
        gist = Text("" if item.kind == "repository" else item.kind, "dim")
    start = f"{' ' * item.depth}{'+' if item.is_folded else '-'} "
    room = max(width // 3, width - len(start) - len(gist) - 1)
    style = {"repository": "bold blue", "finished": "dim"}.get(item.kind, "blue")
    return Text.assemble((start, style), _cell(name, min(room, Text(name).cell_len), style), gist)


def _job(item: Node, row: JobRow, width: int, widths: Widths) -> Text:
    style = STYLES[row.category]
    quiet = {"exited": "dim", "unverifiable": "italic"}.get(row.verdict, "")
    hidden = f" +{item.counts.total()}" if item.counts and item.is_folded else ""
    since = _cell(age(row.since).rjust(4), 5, style if row.verdict == "unverifiable" else "dim")
    mark = Text(f"{' ' * item.depth}{row.mark} ", style)

    def name(room: int) -> Text:
        cell = Text(row.name, quiet or "bold")
        # Under its heading, a task needs no more than its id.
        if row.plan and item.depth:
            cell = Text(row.name.removeprefix(f"{row.plan}."), quiet or "bold")
        cell.truncate(max(1, room - item.depth - len(hidden)), overflow="ellipsis")
        cell.append(hidden, "blue")
        cell.truncate(max(1, room - item.depth), pad=True)
        return cell + " "

    if width < _DETAIL_FROM:
        since = since[:4] if width >= _AGE_FROM else Text()
        # A long word takes room only from the name on its own line.
        word = row.word.rjust(min(widths.word, 7))
        room = width - len(word) - 3 - (len(since) + 1 if since else 0)
        return Text.assemble(mark, name(room), (word, style), " " if since else "", since)
    repository = min(widths.repository, width // 8) if width >= _REPOSITORY_FROM else 0
    return Text.assemble(
        mark,
        name(min(widths.name + 3, width // 4)),
        _cell(row.repository, repository, "dim") if repository else "",
        _cell(row.host, min(widths.host, width // 8), quiet),
        _cell(row.agent or "", 6, "dim") if width >= _AGENT_FROM else "",
        _cell(row.word, 12, style),
        since,
        (row.detail, quiet),
    )


def members(item: Node) -> str:
    """What a heading stands for, as far as a screen can show it."""
    return "\n".join(
        f"{job.mark} {job.name}: {job.detail}" for job in itertools.islice(item.jobs(), _MOST_MEMBERS)
    )


def activity(notes: Sequence[str], running: Sequence[str]) -> Text:
    """What waits to be looked at, and what goes on in the background."""
    shown = [Text(f"! {line(each)}", STYLES["waiting"]) for each in notes]
    shown += [Text(f"{MARKS['working']} {each}", STYLES["working"]) for each in running]
    if len(shown) > _MOST_ACTIVITIES:
        shown[_MOST_ACTIVITIES - 1 :] = [Text(f"and {len(shown) - _MOST_ACTIVITIES + 1} more", "dim")]
    return Text("\n").join(shown)


def plan(row: PlanRow) -> Text:
    done = _bar(row.completed / max(row.total, 1), "green")
    return Text.assemble((f"{row.name} ", "bold"), done, f"{row.completed}/{row.total} ", (row.detail, "dim"))


def task(row: TaskRow, id_width: int) -> Text:
    style = STYLES[row.category]
    return Text.assemble(
        (f"  {row.mark} ", style), _cell(row.id, id_width), _cell(row.state, 10, style), row.detail
    )


def message(row: MessageRow) -> Text:
    kind = _cell(row.type, 10, STYLES["waiting"])
    return Text.assemble(kind, (f"{row.task} ", "bold"), (f"{age(row.at)} ", "dim"), line(row.text))


def block(row: BlockRow) -> list[Text]:
    quiet = "" if row.kind in ("user", "assistant") else "dim"
    text = row.text.strip() + ("\u2026" if row.cut else "")
    body = (Text(f"  {each}", quiet) for each in text.expandtabs(4).splitlines())
    return [Text(row.label, _BLOCK_STYLES.get(row.kind, "dim bold")), *body]


def width_of(names: Sequence[str]) -> int:
    return max(map(len, names), default=0)
