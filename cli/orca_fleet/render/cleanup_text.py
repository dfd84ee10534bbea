"""A clean-up as text."""

import textwrap
from collections import defaultdict
from collections.abc import Sequence

from orca_fleet.client.models.cleanup import Cleanup, CleanupItem
from orca_fleet.render import layout
from orca_proto.sizes import amount


def _lines(items: Sequence[CleanupItem], width: int, *, stays: bool) -> list[str]:
    """A job and its worktree share a line."""
    together = defaultdict(list)
    for item in items:
        together[item.name, item.host or item.repository].append(item)
    lines = []
    for (name, _), (first, *others) in together.items():
        what = " and ".join(sorted({each.kind for each in (first, *others)}))
        where = (
            f"in {first.repository.rpartition('/')[2]}"
            if first.repository
            else first.host and f"on {first.host}"
        )
        size = amount(first.size) if first.size and (first.kind == "trash" or not stays) else None
        commit = f"at {first.id[:7]}" if first.kind == "branch" and first.id and not stays else None
        line = (
            f"{name} ({layout.joined(', ', layout.joined(' ', what, where), size, commit)}): {first.reason}"
        )
        lines += textwrap.wrap(
            layout.cell(line),
            width,
            initial_indent="  ",
            subsequent_indent="      ",
            break_on_hyphens=False,
        )
    return lines


def summary(cleanup: Cleanup, width: int = layout.UNLIMITED) -> str:
    """What stays comes first, so that what goes is next to the question."""
    keeps, removes = ("WOULD KEEP", "WOULD REMOVE") if cleanup.dry_run else ("KEPT", "REMOVED")
    kept = "\n".join([keeps, *_lines(cleanup.kept, width, stays=True)]) if cleanup.kept else None
    removed = "\n".join([removes, *_lines(cleanup.removed, width, stays=False)])
    return layout.joined("\n\n", kept, removed if cleanup.removed else "there is nothing to remove")
