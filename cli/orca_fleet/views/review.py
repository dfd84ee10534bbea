"""A diff under review, and where the comments on it belong. It may have changed since they were made."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from orca_fleet.client import review_file
from orca_proto.v1.pull_requests_pb2 import Remark


class Place(NamedTuple):
    """With no path it is the whole change, and with no line the whole file."""

    path: str = ""
    line: int = 0
    removed: bool = False
    code: str = ""


@dataclass(eq=False)
class Comment:
    place: Place
    text: str

    def remark(self) -> Remark:
        return Remark(text=self.text, **self.place._asdict())


class DiffLine(NamedTuple):
    # As for `changes.diff_lines`.
    kind: str
    text: str
    place: Place


@dataclass
class File:
    path: str
    # The index of its first line.
    start: int
    added: int = 0
    removed: int = 0


@dataclass
class Sheet:
    """Its first line stands for the whole change."""

    lines: list[DiffLine] = field(default_factory=lambda: [DiffLine("note", "The whole change", Place())])
    files: list[File] = field(default_factory=list)
    # The lines that a comment may belong to, by all of their place but its number.
    _alike: dict[Place, list[int]] = field(default_factory=lambda: defaultdict(list))

    @classmethod
    def of(cls, patch: str) -> "Sheet":
        sheet, is_in_hunk = cls(), False
        texts = review_file.lines_of(patch) if patch else []
        for text, remark in zip(texts, review_file.places(texts), strict=True):
            place = Place(remark.path, remark.line, remark.removed, remark.code)
            if text.startswith("diff --git "):
                is_in_hunk = False
                sheet.files.append(File(place.path, len(sheet.lines)))
                sheet._add("file", place.path, place)
            elif text.startswith("@@ "):
                is_in_hunk = True
                sheet._add("hunk", text, place)
            elif is_in_hunk:
                kind = {"+": "added", "-": "removed", " ": "context"}.get(text[:1], "note")
                sheet.files[-1].added += kind == "added"
                sheet.files[-1].removed += kind == "removed"
                sheet._add(kind, text, place)
            elif not text.startswith(("index ", "--- ", "+++ ")):
                sheet._add("note", text, place)
        return sheet

    def find(self, place: Place) -> int | None:
        """The index of the line with this place, or else of the nearest one with the same code."""
        if not place.path:
            return 0
        alike = self._alike.get(_without_number(place), [])
        return min(alike, key=lambda at: abs(self.lines[at].place.line - place.line), default=None)

    def current(self, comments: Sequence[Comment]) -> list[Comment]:
        """In the order of the diff, each with the number that its line has now."""
        found = [(self.find(each.place), each) for each in comments]
        found.sort(key=lambda pair: pair[0] or 0)
        return [each if at is None else Comment(self.lines[at].place, each.text) for at, each in found]

    def _add(self, kind: str, text: str, place: Place) -> None:
        if kind not in ("hunk", "note"):
            self._alike[_without_number(place)].append(len(self.lines))
        self.lines.append(DiffLine(kind, text, place))


def spelled_out(text: str) -> str:
    """With escapes for what cannot be seen, so that a reviewer misses nothing but a CRLF's CR."""
    text = text.removesuffix("\r")
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() or each == "\t" else ascii(each)[1:-1] for each in text)


def _without_number(place: Place) -> Place:
    return place._replace(line=min(place.line, 1))
