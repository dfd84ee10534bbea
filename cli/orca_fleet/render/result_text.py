"""Diffs, comparisons, pulls and merges as text."""

from collections.abc import Sequence

from orca_fleet.client import outcomes
from orca_fleet.client.models.results import Comparison, FileChange, Merge, Pull
from orca_fleet.render import layout
from orca_proto.names import printable, shown
from orca_proto.plurals import count

_LINE_COLOURS = {"diff ": 1, "+++ ": 1, "--- ": 1, "@@": 36, "+": 32, "-": 31}


def totals(files: Sequence[FileChange]) -> tuple[int, int]:
    """The lines added, and the lines removed."""
    return sum(each.added or 0 for each in files), sum(each.removed or 0 for each in files)


def summary(files: Sequence[FileChange]) -> str:
    added, removed = totals(files)
    return f"{count(len(files), 'file')} changed, +{added} -{removed}"


def stat(files: Sequence[FileChange]) -> str:
    rows = [
        ("binary", "", each.path) if each.added is None else (f"+{each.added}", f"-{each.removed}", each.path)
        for each in files
    ]
    table = layout.table(("ADDED", "REMOVED", "FILE"), rows) if files else None
    return layout.joined("\n", table, summary(files))


def patch_for_terminal(lines: bytes) -> bytes:
    def painted(line: str) -> str:
        colour = next((code for start, code in _LINE_COLOURS.items() if line.startswith(start)), None)
        return f"\x1b[{colour}m{line}\x1b[0m" if colour and has_colour else line

    has_colour = layout.has_colour(1)
    return "\n".join(map(painted, printable(shown(lines)).split("\n"))).encode()


def _duration(seconds: float | None) -> str | None:
    if seconds is None:
        return None
    return f"{seconds:.1f}s" if seconds < 60 else f"{seconds // 60:.0f}m{int(seconds % 60):02}s"


def _compared(row: Comparison, checked: bool) -> list[object]:
    job = row.job
    outcome = outcomes.ending(job) if job.ended_by else job.verdict
    if job.exit_code is not None and job.ended_by in ("itself", None):
        outcome = f"exited {job.exit_code}"
    state = job.state if job.verdict == "live" and job.state else outcome
    lines = None if row.files is None else f"+{row.added} -{row.removed}"
    verdict = "passed" if row.check_exit_code == 0 else f"failed ({row.check_exit_code})"
    check = None if row.check_exit_code is None else f"{verdict} in {_duration(row.check_seconds)}"
    checks = [check] if checked else []
    return [job.name, job.host, job.agent, state, row.files, lines, *checks, _duration(row.seconds)]


def comparison(rows: Sequence[Comparison], *, checked: bool) -> str:
    checks = ["CHECK"] if checked else []
    header = ("NAME", "HOST", "AGENT", "STATE", "FILES", "LINES", *checks, "TIME")
    return layout.table(header, [_compared(row, checked) for row in rows], coloured=3)


def pulled(pull: Pull) -> str:
    uncommitted = ", with its uncommitted work" if pull.snapshot else ""
    return f"{pull.name} is on {pull.branch} at {pull.commit[:7]}{uncommitted}"


def merged(merge: Merge) -> str:
    files = count(merge.files, "file")
    first = {
        "merged": f"merged {merge.name}: {files}",
        "squashed": f"merged {merge.name} as one commit: {files}",
        "applied": f"applied {merge.name} to your working tree: {files}. It started from uncommitted "
        "changes, so nothing is committed",
        "unchanged": f"{merge.name} has nothing that your checkout lacks",
    }[merge.outcome]
    if merge.missing:
        first += f", without {len(merge.missing)} of its tasks"
    return "\n".join([first, *map(cleaned, merge.cleaned)])


def cleaned(pull: Pull) -> str:
    more = f", and under {pull.kept[0].rpartition('/')[0]}/" if pull.kept else ""
    return f"removed {pull.name}; its work is on {pull.branch}{more}"
