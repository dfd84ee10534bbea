"""The report as text."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from orca_fleet.client.models.report import Report, ReportEntry
from orca_fleet.client.report_entries import shortened
from orca_fleet.render import layout, pull_request_text

# What has finished or runs is cut down to this many entries before anything else is.
_LEAST_QUIET = 3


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
        first, command = layout.joined("  ", f"  {entry.name}", facts), f"  next: {_next(entry)}"
        detail = [f"    {shortened(entry.detail, width - 4)}"] if entry.detail else []
        fits = len(first + command) <= width
        lines += [first + command, *detail] if fits else [first, *detail, f"  {command}"]
    return lines + _more(len(entries) - most)


def _finished(report: Report, most: int) -> list[str]:
    """If there are too many, a plan's row stands for its tasks."""
    by_plan = defaultdict(list)
    for entry in report.finished:
        by_plan[entry.plan].append(entry)
    plans = [plan for plan in report.plans if plan.name in by_plan]
    is_folded = len(report.finished) + len(plans) > most
    entries = [each for plan in plans for each in (plan, *(() if is_folded else by_plan[plan.name]))]
    entries += by_plan[None]
    rows = [(each.name, clock(each.at), *figures(each), _next(each)) for each in entries[-most:]]
    header = ("FINISHED", "AT", "TOOK", "LINES", "TOKENS", "COST", "NEXT")
    return [layout.table(header, rows, whole=True), *_more(len(entries) - most)] if rows else []


def _pull_requests(report: Report, most: int) -> list[str]:
    entries = (*report.waiting, *report.failed, *report.plans, *report.running, *report.finished)
    pulls = {each.pull_request.url: each.pull_request for each in entries if each.pull_request}
    rows = [(each.name, pull_request_text.short(each), each.url) for each in list(pulls.values())[:most]]
    return (
        [layout.table(("PULL REQUESTS", "STATE", "URL"), rows, whole=True), *_more(len(pulls) - most)]
        if rows
        else []
    )


def text(report: Report, width: int, height: int) -> str:
    """Long lists are cut to fit the height: first what has finished or runs, and then what needs a person."""
    lists = (report.waiting, report.failed, report.running, report.finished, report.plans)
    longest = max(1, min(height, sum(map(len, lists))))
    sizes = [(longest, quiet) for quiet in range(longest, _LEAST_QUIET, -1)]
    sizes += [(urgent, min(urgent, _LEAST_QUIET)) for urgent in range(longest, 0, -1)]
    for most_urgent, most_quiet in sizes:
        if (shown := _text(report, width, most_urgent, most_quiet)).count("\n") < height:
            break
    return shown


def _text(report: Report, width: int, most_urgent: int, most_quiet: int) -> str:
    since = clock(report.since) if report.finished or report.failed else ""
    top = [layout.joined(" since ", headline(report), since)]
    top += [layout.cut(f"{plan.name}: {plan.detail}", width) for plan in report.plans[-most_quiet:]]
    if report.uncovered:
        top.append(f"What has happened on {', '.join(report.uncovered)} is not known, as it does not answer.")
    running = [
        layout.cut(f"  {each.name}  next: {_next(each)}  {each.detail}", width)
        for each in report.running[:most_quiet]
    ]
    parts = [
        top,
        _with_reasons("WAITING FOR YOU", report.waiting, most_urgent, width),
        _with_reasons("FAILED", report.failed, most_urgent, width),
        _finished(report, most_quiet),
        _pull_requests(report, most_quiet),
        ["RUNNING", *running, *_more(len(report.running) - most_quiet)] if running else [],
    ]
    return "\n\n".join("\n".join(part) for part in parts if part)
