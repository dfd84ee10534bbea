"""The report as text."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from orca_fleet.client.models.report import Report, ReportEntry
from orca_fleet.render import layout

# Of each list. With more, a plan's row stands for its tasks that have finished.
_MOST_FINISHED, _MOST_OTHERS = 16, 5


def clock(at: datetime | None) -> str:
    if at is None:
        return ""
    is_this_week = datetime.now(UTC) - at < timedelta(days=6)
    return at.astimezone().strftime("%a %H:%M" if is_this_week else "%Y-%m-%d")


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    minutes = round(seconds / 60)
    if seconds < 90:
        return f"{seconds:.0f}s"
    return f"{minutes}m" if minutes < 90 else f"{minutes // 60}h{minutes % 60:02}m"


def _tokens(number: int | None) -> str:
    if number is None:
        return ""
    for unit, size in (("M", 10**6), ("k", 10**3)):
        if number >= size:
            return f"{number / size:.{1 if number < 10 * size else 0}f}{unit}"
    return str(number)


def _cost(entry: ReportEntry) -> str:
    if entry.cost_usd is None:
        return "?" if entry.tokens else ""
    return f"{'' if entry.cost_complete else '>'}${entry.cost_usd:.2f}"


def figures(entry: ReportEntry) -> tuple[str, str, str, str]:
    """How long it took, its lines, its tokens and its cost."""
    lines = "" if entry.added is None else f"+{entry.added} -{entry.removed}"
    return duration(entry.seconds), lines, _tokens(entry.tokens), _cost(entry)


def headline(report: Report) -> str:
    counts = {
        "finished": report.finished,
        "failed": report.failed,
        "waiting for you": report.waiting,
        "running or queued": report.running,
    }
    return ", ".join(f"{len(each)} {what}" for what, each in counts.items() if each) or "Nothing to report"


def _next(entry: ReportEntry) -> str:
    return entry.next.removeprefix("orca-fleet ")


def _more(hidden: int) -> list[str]:
    return [f"  and {hidden} more; `report PLAN` and `report --json` list all"] if hidden > 0 else []


def _with_reasons(title: str, entries: Sequence[ReportEntry], most: int, width: int) -> list[str]:
    lines = [title] if entries else []
    for entry in entries[:most]:
        took, _, _, cost = figures(entry)
        facts = layout.joined(", ", clock(entry.at), took and f"after {took}", "" if cost == "?" else cost)
        lines.append(layout.joined("  ", f"  {entry.name}", facts, f"next: {_next(entry)}"))
        lines += [layout.cut(f"    {entry.detail}", width)] if entry.detail else []
    return lines + _more(len(entries) - most)


def _finished(report: Report, most: int) -> list[str]:
    jobs = [each for each in report.finished if each.kind == "job"]
    is_folded = len(report.finished) + len(report.plans) > most
    entries: list[ReportEntry] = []
    for plan in report.plans:
        tasks = [] if is_folded else [each for each in report.finished if each.plan == plan.name]
        entries += [plan, *tasks]
    entries += jobs
    rows = [(each.name, clock(each.at), *figures(each), _next(each)) for each in entries[-most:]]
    header = ("FINISHED", "AT", "TOOK", "LINES", "TOKENS", "COST", "NEXT")
    return [layout.table(header, rows, whole=True), *_more(len(entries) - most)] if rows else []


def text(report: Report, width: int, *, whole: bool = False) -> str:
    """Unless it is to be `whole`, long lists are cut, so that it fits a screen."""
    everything = sum(map(len, (report.finished, report.failed, report.waiting, report.running, report.plans)))
    most, most_finished = (everything, everything) if whole else (_MOST_OTHERS, _MOST_FINISHED)
    top = [
        layout.joined(
            " since ", headline(report), clock(report.since) if report.finished or report.failed else ""
        )
    ]
    top += [layout.cut(f"{plan.name}: {plan.detail}", width) for plan in report.plans[-most:]]
    if report.uncovered:
        top.append(f"What has happened on {', '.join(report.uncovered)} is not known, as it does not answer.")
    running = [
        layout.cut(f"  {each.name}  next: {_next(each)}  {each.detail}", width)
        for each in report.running[:most]
    ]
    parts = [
        top,
        _with_reasons("WAITING FOR YOU", report.waiting, most, width),
        _with_reasons("FAILED", report.failed, most, width),
        _finished(report, most_finished),
        ["RUNNING", *running, *_more(len(report.running) - most)] if running else [],
    ]
    return "\n\n".join("\n".join(part) for part in parts if part)
