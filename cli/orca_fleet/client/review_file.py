"""A diff as a file to review: where each of its lines is, and what the user has typed under them."""

import codecs
import difflib
import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from orca_proto.v1.pull_requests_pb2 import Remark

_HUNK = re.compile(r"@@ -(\d+)(?:,\d+)? \+(\d+)(?:,\d+)? @@")
_MARKS = ("+", "-", " ")


def lines_of(text: str) -> list[str]:
    """Editors change line ends, and a file's own are of no interest here."""
    return re.split(r"\r*\n", text.removeprefix("\ufeff").removesuffix("\n").removesuffix("\r"))


def _unquoted(path: str) -> str:
    """Git puts a path in quotes, with C's escapes, if it has unusual characters."""
    if not path.startswith('"'):
        return path.removesuffix("\t")
    return (
        codecs.decode(path.strip('"\t').encode(), "unicode_escape").encode("latin-1").decode(errors="replace")
    )


def _path_of(heading: Sequence[str]) -> str:
    """From the lines that come before a file's first hunk."""
    for start, side in (("+++ ", "b/"), ("rename to ", ""), ("--- ", "a/")):
        for line in heading:
            if line.startswith(start) and line[4:] != "/dev/null":
                return _unquoted(line.removeprefix(start)).removeprefix(side)
    both = heading[0].removeprefix("diff --git ")
    return _unquoted(both[len(both) // 2 + 1 :]).removeprefix("b/")


def places(lines: Sequence[str]) -> list[Remark]:
    """For each line of a diff, a remark with no text yet. Lines before the first file have no path."""
    found: list[Remark] = []
    path, old, new, is_in_hunk = "", 0, 0, False
    for number, line in enumerate(lines):
        if line.startswith("diff --git "):
            rest = (lines[at] for at in range(number + 1, len(lines)))
            heading = itertools.takewhile(lambda each: not each.startswith(("@@ ", "diff --git ")), rest)
            path, is_in_hunk = _path_of([line, *heading]), False
        if path and (hunk := _HUNK.match(line)):
            old, new, is_in_hunk = int(hunk[1]), int(hunk[2]), True
            found.append(Remark(path=path))
        elif is_in_hunk and line.startswith(_MARKS):
            found.append(
                Remark(path=path, line=old if line[0] == "-" else new, code=line[1:], removed=line[0] == "-")
            )
            old, new = old + (line[0] != "+"), new + (line[0] != "-")
        else:  # also git's note of a missing last line end, which belongs to the line before it
            found.append(found[-1] if is_in_hunk else Remark(path=path))
    return found


def _inserted(original: Sequence[str], edited: Sequence[str]) -> list[tuple[int, str]] | None:
    """Each new line, with the number of the line above it. None unless lines have only been added."""
    added, at = [], 0
    for line in edited:
        if at < len(original) and line == original[at]:
            at += 1
        else:
            added.append((at - 1, line))
    return added if at == len(original) else None


def _changed(original: Sequence[str], edited: Sequence[str]) -> Iterator[tuple[int, str]]:
    """The user may delete what they have read, type at the end of a line, or change one."""
    for verb, start, end, first, last in difflib.SequenceMatcher(None, original, edited).get_opcodes():
        at = start
        for line in edited[first:last] if verb != "equal" else ():
            rest = (
                each
                for each in range(at, end)
                if line == original[each] or (original[each][1:].strip() and line.startswith(original[each]))
            )
            if (same := next(rest, None)) is not None:
                at, line = same + 1, line.removeprefix(original[same]).strip()  # noqa: PLW2901
            elif at < end and last - first == end - start and line[:1] == original[at][:1]:
                at, line = at + 1, f"Change it to: {line[1:]}"  # noqa: PLW2901
            yield at - 1, line


def comments(original: str, edited: str) -> list[Remark]:
    before, after = lines_of(original), lines_of(edited)
    added = _inserted(before, after)
    if added is None:  # some editors strip the ends of lines
        trimmed = [line.rstrip() for line in before], [line.rstrip() for line in after]
        # From the end, so that an empty line inside a comment is not taken for the diff's own.
        backwards = _inserted(trimmed[0][::-1], trimmed[1][::-1])
        added = [(len(before) - number - 2, line) for number, line in reversed(backwards or [])]
        if backwards is None:
            added = list(_changed(*trimmed))
    under = defaultdict(list)
    for number, line in added:
        under[number].append(line)
    where, found = places(before), []
    for number, lines in sorted(under.items()):
        if text := "\n".join(lines).strip():
            found.append(Remark(text=text))
            found[-1].MergeFrom(where[number] if number >= 0 else Remark())
    return found
