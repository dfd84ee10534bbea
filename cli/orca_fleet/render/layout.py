"""Tables, lists of fields and times, as text."""

import os
import shutil
import sys
import unicodedata
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

from orca_proto.names import printable

_COLOURS = {
    "live": 32,
    "connected": 32,
    "unverifiable": 33,
    "unreachable": 33,
    "connecting": 33,
    "refused": 31,
    "waiting": 35,
    "blocked": 31,
    "done": 36,
    "dispatched": 32,
    "completed": 36,
    "gated": 35,
    "failed": 31,
}
# The last column gets at least this much, even if the line then wraps.
LEAST_DETAIL = 24
UNLIMITED = sys.maxsize


def has_colour(descriptor: int) -> bool:
    return os.isatty(descriptor) and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def joined(separator: str, *parts: str | None) -> str:
    """Joins the parts that are not empty."""
    return separator.join(filter(None, parts))


def cell(value: object) -> str:
    return "-" if value is None or value == "" else " ".join(printable(str(value)).split())


def _cells_of(character: str) -> int:
    if unicodedata.combining(character):
        return 0
    return 2 if unicodedata.east_asian_width(character) in "WF" else 1


def cells(text: str) -> int:
    """How wide it is on a terminal."""
    return len(text) if text.isascii() else sum(map(_cells_of, text))


def cut(text: str, room: int) -> str:
    if cells(text) <= room:
        return text
    kept = text[: max(0, room - 3)]
    while kept and cells(kept) > room - 3:
        kept = kept[:-1]
    return kept + "..."


def cut_middle(text: str, room: int) -> str:
    if cells(text) <= room:
        return text
    end = text[-(room // 4) :]
    return cut(text, room - cells(end)) + end


def width() -> int:
    """Of the terminal that stdout is. Anything else takes lines of any length."""
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else UNLIMITED


def height() -> int:
    """The lines of the terminal that stdout is, less the one for the shell's next prompt."""
    return shutil.get_terminal_size().lines - 1 if sys.stdout.isatty() else sys.maxsize


def table(
    header: Sequence[str],
    rows: Sequence[Sequence[object]],
    coloured: int | None = None,
    *,
    whole: bool = False,
    least_detail: int = LEAST_DETAIL,
) -> str:
    """On a terminal, states from the column `coloured` on have colours.

    There the last column is also cut to fit, unless it has to stay `whole`.
    """
    texts = [list(header), *([cell(value) for value in row] for row in rows)]
    widths = [max(cells(row[column]) for row in texts) + 2 for column in range(len(header) - 1)]
    room = sys.maxsize if whole else max(least_detail, width() - sum(widths))
    if coloured is None or not has_colour(1):
        coloured = len(widths)
    lines = []
    for *first, last in texts:
        padded = [text + " " * (size - cells(text)) for text, size in zip(first, widths, strict=True)]
        for column in range(coloured, len(first)):
            if colour := _COLOURS.get(first[column].partition(" ")[0]):
                padded[column] = f"\x1b[{colour}m{padded[column]}\x1b[0m"
        lines.append("".join(padded) + cut(last, room))
    return "\n".join(lines)


def fields(values: Mapping[str, object]) -> str:
    present = {name: value for name, value in values.items() if value not in (None, "")}
    indent = max(map(len, present)) + 2
    indented = {
        name: printable(str(value)).replace("\n", "\n" + " " * indent) for name, value in present.items()
    }
    return "\n".join(f"{name:<{indent}}{value}" for name, value in indented.items())


def age(then: datetime) -> str:
    seconds = max(0, int((datetime.now(UTC) - then).total_seconds()))
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * size:
            return f"{seconds // size}{unit}"
    return f"{seconds}s"


def when(time: datetime | None) -> str | None:
    return time.astimezone().strftime("%Y-%m-%d %H:%M:%S") if time else None


def printable_lines(texts: Sequence[str]) -> list[str]:
    return [line for text in texts for line in printable(text).splitlines()]
