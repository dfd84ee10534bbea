"""A diff file by file, for a page. Whatever is left out is counted, and nothing in a line is invisible."""

import asyncio
import itertools
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass

import msgspec

from orca_fleet.client.connection import Connection
from orca_fleet.client.results import not_in_a_diff
from orca_fleet.views.review import spelled_out
from orca_proto import plurals
from orca_proto.names import printable, shown
from orca_proto.v1 import code_pb2 as api

CONTEXT = 3
# A phone draws so many lines at once, and is given more when it asks.
FIRST_LINES, MOST_LINES = 500, 64_000
# With very long lines, fewer are given: so many characters for each one that was asked for.
_CHARACTERS_A_LINE = 200
# Of one line, unless whole lines are asked for. It is then shown from a little before its first change.
_LINE_LIMIT, _WHOLE_LINE_LIMIT, _LEAD = 2000, 1_000_000, 200
# Of one file's patch.
_PATCH_BYTES = 16 << 20
# A file with more changed lines is opened only on a tap.
_FOLDED_LINES = 2000
_HUNK = re.compile(r"@@ -(\d+)(?:,\d+)? \+(\d+)")
_SUBMODULE, _EXECUTABLE = "160000", "100755"
_MODES = {"100644": "a plain file", _EXECUTABLE: "executable", "120000": "a link", _SUBMODULE: "a submodule"}


# These leave out what they can, as a list of thousands crosses a phone's link.
class Blobs(msgspec.Struct, array_like=True):
    project: str
    before: str
    after: str


class FileRow(msgspec.Struct, kw_only=True, omit_defaults=True):
    path: str
    # Empty unless it was renamed.
    old_path: str = ""
    # Such as "added, binary", "renamed" or "now executable". It is empty if only its lines have changed.
    status: str = ""
    added: int
    removed: int
    # What the lines do not show.
    notes: list[str] = []
    # Why it is not opened until it is tapped: "generated", "large", or empty.
    folded: str = ""
    # None if it has no lines to show.
    blobs: Blobs | None


class Line(msgspec.Struct, omit_defaults=True):
    # "+", "-", " ", "@" for a hunk's heading, or "\\" for git's note of a missing line end.
    mark: str
    text: str
    # In the old file for a removed line, and otherwise in the new one.
    number: int = 0
    # How many characters are left out at its start, and at its end.
    before: int = 0
    after: int = 0


@dataclass(frozen=True)
class Hunks:
    lines: list[Line]
    # How many lines follow these.
    more: int
    # It goes on even after those, and cannot be shown.
    too_large: bool


def file_row(file: api.ChangedFile) -> FileRow:
    blobs, old, new = file.blobs, file.old_mode, file.new_mode
    status = "renamed" if file.old_path else "added" if not old else "deleted" if not new else ""
    notes, kind = [], ""
    if old and new and old != new:
        notes.append(f"It was {_MODES.get(old, old)}, and is now {_MODES.get(new, new)}.")
        kind = f"now {_MODES.get(new, new)}"
    elif not old and new != "100644":
        notes.append(f"It is {_MODES.get(new, new)}.")
    is_submodule = _SUBMODULE in (old, new)
    if is_submodule:
        notes.append(f"From {blobs.before[:12] or 'nothing'} to {blobs.after[:12] or 'nothing'}.")
    elif not file.HasField("added"):
        notes.append("It is binary, and is not shown.")
        kind = kind or "binary"
    elif not file.added and not file.removed:
        notes.append("Its content is the same." if old and new else "It is empty.")
    changed = 0 if is_submodule else file.added + file.removed
    return FileRow(
        path=spelled_out(file.path),
        old_path=spelled_out(file.old_path),
        status=", ".join(filter(None, (status, kind))),
        added=file.added,
        removed=file.removed,
        notes=notes,
        folded="generated" if file.generated else "large" if changed > _FOLDED_LINES else "",
        blobs=Blobs(blobs.project, blobs.before, blobs.after) if changed else None,
    )


def left_out(result: api.Result) -> list[str]:
    """What the work has that its diff does not."""
    notices = []
    if result.unfinished:
        notices.append(
            f"Git is in the middle of a {result.unfinished} there. This is the work from before it."
        )
    if missing := not_in_a_diff(result.staying):
        notices.append(f"These are only on the host, and are not shown: {missing}")
    if result.incomplete:
        count = plurals.count(len(result.incomplete), "task")
        notices.append(f"This lacks the work of {count}: {', '.join(result.incomplete[:10])}")
    return list(map(printable, notices))


async def read(
    connection: Connection,
    blobs: Blobs,
    context: int = CONTEXT,
    count: int = FIRST_LINES,
    *,
    whole_lines: bool = False,
) -> Hunks:
    request, patch = (
        api.ChangeRequest(blobs=api.BlobPair(**msgspec.structs.asdict(blobs)), context=context),
        bytearray(),
    )
    async with connection.stream(connection.results.ReadChange, request) as parts:
        async for part in parts:
            patch += part.patch
            if len(patch) > _PATCH_BYTES:
                break
    return await asyncio.to_thread(parse, bytes(patch), count, whole_lines=whole_lines)


def parse(patch: bytes, count: int = FIRST_LINES, *, whole_lines: bool = False) -> Hunks:
    """Of one file. A last line that has no end is one that was cut, and is dropped."""
    texts = list(itertools.dropwhile(lambda text: not text.startswith("@@"), shown(patch).split("\n")[:-1]))
    limit = _WHOLE_LINE_LIMIT if whole_lines else _LINE_LIMIT
    partners, room = _partners(texts[: 2 * count]), count * _CHARACTERS_A_LINE + 2 * limit
    lines: list[Line] = []
    old = new = 0
    for at, text in enumerate(texts[:count]):
        if hunk := _HUNK.match(text):
            old, new = int(hunk[1]), int(hunk[2])
            lines.append(Line("@", spelled_out(text)))
        elif text.startswith("\\"):
            lines.append(Line("\\", text[2:]))
        else:
            line = _line(text, partners.get(at), limit)
            line.number = old if line.mark == "-" else new
            old, new = old + (line.mark != "+"), new + (line.mark != "-")
            lines.append(line)
        if (room := room - len(lines[-1].text)) < 0:
            break
    return Hunks(lines, len(texts) - len(lines), len(patch) > _PATCH_BYTES)


def _partners(texts: Sequence[str]) -> dict[int, str]:
    """By index: for a removed line the one that is added in its place, and the reverse."""
    code = (at for at, text in enumerate(texts) if not text.startswith("\\"))
    runs = [(mark, list(run)) for mark, run in itertools.groupby(code, lambda at: texts[at][:1])]
    partners = {}
    for (first, removed), (second, added) in itertools.pairwise(runs):
        for one, other in zip(removed, added, strict=False) if (first, second) == ("-", "+") else ():
            partners[one], partners[other] = texts[other][1:], texts[one][1:]
    return partners


def _line(marked: str, partner: str | None, limit: int) -> Line:
    text, start = marked[1:], 0
    if partner is not None and max(len(text), len(partner)) > limit:
        same = len(os.path.commonprefix([text, partner]))  # noqa: RUF071
        start = same - _LEAD if same > limit - _LEAD else 0
    part = spelled_out(text[start : start + limit])
    after = max(0, len(text) - start - limit)
    if not after and text.endswith("\r") and partner is not None and not partner.endswith("\r"):
        part += "\\r"
    return Line(marked[0], part, before=start, after=after)
