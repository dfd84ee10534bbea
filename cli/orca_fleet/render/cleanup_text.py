"""A clean-up as text."""

from collections import defaultdict
from collections.abc import Sequence

from orca_fleet.client.models.cleanup import Cleanup, CleanupItem
from orca_fleet.render import layout
from orca_proto.sizes import amount


def _rows(items: Sequence[CleanupItem], *, stays: bool) -> list[tuple[str, str, str, str]]:
    """A job and its worktree share a row."""
    together = defaultdict(list)
    for item in items:
        together[item.name, item.host or item.repository].append(item)
    rows = []
    for (name, _), (first, *others) in together.items():
        kinds = ", ".join(sorted({each.kind for each in (first, *others)}))
        where = first.host or (first.repository or "").rpartition("/")[2]
        size = amount(first.size) if first.size and (first.kind == "trash" or not stays) else None
        was = f"was {first.id[:7]}" if first.kind == "branch" and first.id and not stays else None
        rows.append((name, kinds, where, layout.joined("; ", first.reason, size, was)))
    return rows


def summary(cleanup: Cleanup) -> str:
    """What stays comes first, so that what goes is next to the question."""
    headings = ("WOULD KEEP", "WOULD REMOVE") if cleanup.dry_run else ("KEPT", "REMOVED")
    sections = zip(
        headings, (_rows(cleanup.kept, stays=True), _rows(cleanup.removed, stays=False)), strict=True
    )
    tables = [
        layout.table((title, "WHAT", "WHERE", "WHY"), rows, whole=True) for title, rows in sections if rows
    ]
    return "\n\n".join(tables if cleanup.removed else [*tables, "there is nothing to remove"])
