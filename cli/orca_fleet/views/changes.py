"""A job's diff, as much of it as a person would read on a screen."""

import contextlib
import re
from dataclasses import dataclass

from orca_fleet.client.fleet import AsyncFleet
from orca_fleet.render import result_text
from orca_proto.names import printable

# Some thousands of lines, and seconds on a slow link.
_PATCH_BYTES = 256 << 10
# A minified file is one line.
_LINE_LIMIT = 1000


@dataclass(frozen=True)
class Changes:
    summary: str
    lines: list[tuple[str, str]]


def diff_lines(patch: bytes) -> list[tuple[str, str]]:
    """Each with its kind: "file", "hunk", "added", "removed", "context" or "note"."""
    if not patch:
        return []
    lines, in_hunk = [], False
    for text in printable(patch.decode(errors="replace")).removesuffix("\n").split("\n"):
        if text.startswith("diff --git "):
            in_hunk = False
            lines.append(("file", re.sub(r"^diff --git a/(.*) b/\1$", r"\1", text)))
        elif text.startswith("@@"):
            in_hunk = True
            lines.append(("hunk", text))
        elif in_hunk:
            lines.append(({"+": "added", "-": "removed"}.get(text[:1], "context"), text))
        elif not text.startswith(("index ", "--- ", "+++ ")):
            lines.append(("note", text))
    return lines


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
    return Changes(result_text.summary(files) if files else "Nothing has changed.", lines)
