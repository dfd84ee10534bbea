"""Rows as lines of a terminal."""

from collections import Counter
from collections.abc import Collection, Sequence
from datetime import UTC, datetime

from rich.text import Text

from orca_fleet.render import layout
from orca_fleet.views.rows import NEEDS_USER, BlockRow, HostRow, JobRow, MessageRow, PlanRow, TaskRow, line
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
# With fewer columns, a job's line leaves its agent out.
_AGENT_FROM = 78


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


def host(row: HostRow, name_width: int) -> Text:
    mark, style = _CONTACTS.get(row.contact, ("?", STYLES["unverifiable"]))
    load = "" if row.busy is None else _bar(row.busy, "red" if row.busy >= 1 else "blue")
    return Text.assemble(
        (f" {mark} ", style),
        _cell(row.name, name_width, "bold"),
        _cell(row.contact, 11, style),
        load,
        row.detail,
    )


def job(row: JobRow, width: int, name_width: int, host_width: int) -> Text:
    style = STYLES[row.category]
    quiet = {"exited": "dim", "unverifiable": "italic"}.get(row.verdict, "")
    return Text.assemble(
        (f"{row.mark} ", style),
        _cell(row.name, min(name_width, width // 4), quiet or "bold"),
        _cell(row.host, min(host_width, width // 8), quiet),
        _cell(row.agent or "", 6, "dim") if width >= _AGENT_FROM else "",
        _cell(row.word, 12, style),
        _cell(age(row.since).rjust(4), 5, style if row.verdict == "unverifiable" else "dim"),
        (row.detail, quiet),
    )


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
    body = (Text(f"  {each}", quiet) for each in row.text.expandtabs(4).splitlines())
    return [Text(row.label, _BLOCK_STYLES.get(row.kind, "dim bold")), *body]


def width_of(names: Sequence[str]) -> int:
    return max(map(len, names), default=0)
