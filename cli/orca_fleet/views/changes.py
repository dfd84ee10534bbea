"""A job's diff, as much of it as a person would read on a screen."""

import contextlib
from dataclasses import dataclass

from orca_fleet.client.fleet import AsyncFleet
from orca_fleet.views.rows import diff_lines

# Some thousands of lines, and seconds on a slow link.
_PATCH_BYTES = 256 << 10
# A minified file is one line.
_LINE_LIMIT = 1000


@dataclass(frozen=True)
class Changes:
    summary: str
    lines: list[tuple[str, str]]


async def changes_of(fleet: AsyncFleet, job: str) -> Changes:
    files, patch = [], b""
    async with contextlib.aclosing(fleet.diff_in_parts(job, stat=False, host=None)) as parts:
        async for part in parts:
            files += part.files
            patch += part.patch
            if len(patch) > _PATCH_BYTES:
                break
    lines = [(kind, text[:_LINE_LIMIT]) for kind, text in diff_lines(patch[:_PATCH_BYTES])]
    if len(patch) > _PATCH_BYTES:
        lines.append(("note", "The rest is left out; `orca-fleet diff` has it all."))
    added, removed = sum(each.added or 0 for each in files), sum(each.removed or 0 for each in files)
    summary = f"{len(files)} file{'s' * (len(files) != 1)} changed, +{added} -{removed}"
    return Changes(summary if files else "Nothing has changed.", lines)
