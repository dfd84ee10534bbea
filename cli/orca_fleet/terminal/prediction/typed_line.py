"""Which keys the job has yet to echo, and which of those may be shown before it has.

1. A key is echoed when the text left of the cursor has become what that key would make of it. Only that text
   counts, so a box may move, and a spinner or a suggestion may be drawn, while one types.
2. Text is shown only after the job has echoed a letter or a digit, and up to the next key of kind OTHER. So
   nothing is shown at a prompt that echoes nothing or masks, whatever was typed before it.
3. That letter proves nothing if it was typed ahead: before the line was on the screen, or while a key of kind
   OTHER was still on its way. Nor does it on a line with no prompt. There the echo may be the kernel's, which
   stops without a sign when a program begins to read a password.
4. Backspace and the arrows give nothing away, so one echo of their own kind is enough for them too.
5. A change that no key explains, or a key that is not echoed in time, ends the showing until rule 2 is met
   again.
6. An echo is matched to the oldest key that fits, so that it never vouches for a later one.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, takewhile
from typing import NamedTuple

from orca_fleet.terminal.prediction.keys import OTHER, Key, Kind
from orca_fleet.terminal.prediction.line import SECOND_HALF, Line

# From a key's arrival at the host to its echo. An agent that is busy can take most of this.
ECHO_SECONDS = 1.0
# A redraw that comes in several pieces is complete within this.
_REDRAW_SECONDS = 0.05
# A key that has had no echo is kept this long, for rule 6.
_KEPT_SECONDS = 10.0
# Matching takes time in the square of this.
_MOST_KEYS = 64
# An agent's box wraps this many columns before the edge at most. A narrower one is learnt at its first wrap.
_MARGIN = 3
# Of a shell or an interpreter that does not turn on bracketed paste.
_PLAIN_PROMPT = re.compile(r"[$#%>\u276f] $")
# What a box has before its text: blanks, its border and its prompt sign.
_INDENT = re.compile(r"[\s>\u2000-\u2bff]*")
_ARROWS = {Kind.LEFT, Kind.RIGHT}


class Field(NamedTuple):
    """What is known of the part of the row that is being edited."""

    # Its first column, and the last that the cursor can reach without a wrap.
    start: int = 0
    edge: int = 0
    # How many columns from the cursor on are its text, and not a suggestion, a placeholder or a border.
    tail: int = 0
    pen: str = "\x1b[0m"


@dataclass
class _Pending:
    key: Key
    # Of the message that it was sent in.
    number: int
    typed_ahead: bool
    received_at: float | None = None


class _Echo(NamedTuple):
    """The keys from `first` up to `end`, and what they make of the text on each side of the cursor."""

    first: int
    end: int
    left: str
    right: str


class _Unexplained(NamedTuple):
    line: Line
    since: float
    # Keys up to this number were typed before it showed.
    number: int


def _edited(left: str, right: str, key: Key) -> tuple[str, str] | None:
    if key.kind is Kind.TEXT:
        return left + key.text, right
    if key.kind is Kind.RIGHT and right:
        count = 2 if right[1:2] == SECOND_HALF else 1
        return left + right[:count], right[count:]
    if key.kind in (Kind.BACKSPACE, Kind.LEFT) and left:
        count = 2 if left[-1] == SECOND_HALF else 1
        return left[:-count], (left[-count:] + right if key.kind is Kind.LEFT else right)
    return None


def _same_modes(one: Line, other: Line) -> bool:
    return (one.alternate, one.bracketed_paste) == (other.alternate, other.bracketed_paste)


def _looks_same(one: Line, other: Line) -> bool:
    return one.left == other.left and _same_modes(one, other)


def _tail(expected: str, found: str) -> int:
    """Text that has moved as the keys would move it is the field's own, up to the first gap."""
    same = takewhile(lambda pair: pair[0] == pair[1], zip(expected, found, strict=False))
    return len("".join(pair[0] for pair in same).partition("  ")[0].rstrip())


class TypedLine:
    def __init__(self, line: Line, number: int) -> None:
        """`number` is of the latest message, as keys that we know nothing of may be on their way."""
        self.line = line
        self.field = Field(line.x, len(line.cells) - _MARGIN)
        self._pending = [_Pending(OTHER, number, typed_ahead=True)]
        self._number = number
        self._showable: set[Kind] = set()
        self._unexplained: _Unexplained | None = None
        # The text before the field, when a letter was last echoed in it.
        self._prompt = ""
        # The field's text in the rows above.
        self._wrapped = ""

    @property
    def is_idle(self) -> bool:
        """It then needs to see the line only before the next key."""
        return not self._pending and not self._showable

    def type(self, keys: list[Key], number: int, now: float) -> None:
        self._advance(now)
        self._number = number
        for key in keys:
            typed_ahead = any(each.key == OTHER and each.received_at is None for each in self._pending)
            self._pending.append(_Pending(key, number, typed_ahead))
        if len(self._pending) > _MOST_KEYS:
            del self._pending[:-_MOST_KEYS]
            self._showable.clear()

    def received(self, number: int, now: float) -> None:
        for each in self._pending:
            if each.number <= number and each.received_at is None:
                each.received_at = now

    def see(self, line: Line, now: float) -> None:
        """The job has drawn this."""
        self._advance(now)
        last = self._unexplained
        if self._follow(line):
            self._unexplained = None
        elif last and _looks_same(last.line, line):
            self._unexplained = last._replace(line=line)
        elif last and self._find_echo(last.line, line):
            self._start_again(last)
            self._follow(line)
        else:
            self._unexplained = _Unexplained(line, last.since if last else now, self._number)

    def shown(self, now: float) -> list[Key]:
        """The keys that may be drawn on `line`."""
        self._advance(now)
        if self._unexplained:
            return []
        return list(takewhile(lambda key: key.kind in self._showable, (each.key for each in self._pending)))

    def would_show_text(self, now: float) -> bool:
        """Whether a character that is typed next would be among them."""
        shows_all = len(self.shown(now)) == len(self._pending) < _MOST_KEYS
        return shows_all and Kind.TEXT in self._showable and not self._unexplained

    def is_overdue(self, now: float) -> bool:
        deadline = self.deadline
        return deadline is not None and now >= deadline

    @property
    def deadline(self) -> float | None:
        """When the oldest key's echo is overdue."""
        received_at = self._pending[0].received_at if self._pending else None
        return None if received_at is None else received_at + ECHO_SECONDS

    def _advance(self, now: float) -> None:
        if self._unexplained and now >= self._unexplained.since + _REDRAW_SECONDS:
            self._start_again(self._unexplained)
        if self.is_overdue(now):
            self._showable.clear()
            self._pending = [
                each
                for each in self._pending
                if each.received_at is None or now < each.received_at + _KEPT_SECONDS
            ]

    def _start_again(self, change: _Unexplained) -> None:
        self.line, self._unexplained, self._wrapped = change.line, None, ""
        self._showable.clear()
        has_prompt = self._prompt and self.line.left.startswith(self._prompt)
        self.field = self.field._replace(start=len(self._prompt) if has_prompt else self.line.x, tail=0)
        for each in self._pending:
            each.typed_ahead |= each.number <= change.number

    def _follow(self, line: Line) -> bool:
        """Takes `line` as the current one, if the keys explain it."""
        if _looks_same(self.line, line):
            if line.right != self.line.right:
                self.field = self.field._replace(tail=_tail(self.line.right[: self.field.tail], line.right))
            self.line = line
            return True
        if echo := self._find_echo(self.line, line):
            self._learn(echo, line)
        elif echo := self._find_wrap(line):
            self._wrap(echo, line)
        else:
            return False
        del self._pending[: echo.end]
        self.line, self.field = line, self.field._replace(tail=_tail(echo.right, line.right))
        if text := line.left[self.field.start :].rstrip(" " + SECOND_HALF):
            self.field = self.field._replace(pen=line.cells[self.field.start + len(text) - 1].pen)
        return True

    def _echoes(self, line: Line, first: int) -> Iterator[_Echo]:
        """What each further key would make of `line`, as far as the keys have reached the host."""
        left, right = line.left, line.right
        for end, each in enumerate(islice(self._pending, first, None), first + 1):
            if each.received_at is None or not (edited := _edited(left, right, each.key)):
                return
            left, right = edited
            yield _Echo(first, end, left, right)

    def _find_echo(self, before: Line, after: Line) -> _Echo | None:
        if not _same_modes(before, after):
            return None
        echoes = (echo for first in range(len(self._pending)) for echo in self._echoes(before, first))
        return next((echo for echo in echoes if echo.left == after.left), None)

    def _learn(self, echo: _Echo, line: Line) -> None:
        if echo.first:
            self._showable.clear()
        self.field = self.field._replace(start=min(self.field.start, line.x))
        for step in islice(self._echoes(self.line, echo.first), echo.end - echo.first):
            pending = self._pending[step.end - 1]
            if pending.typed_ahead or Kind.TEXT in self._showable:
                continue
            if pending.key.kind is not Kind.TEXT:
                self._showable |= _ARROWS if pending.key.kind in _ARROWS else {Kind.BACKSPACE}
            elif self._proves_echo(pending.key, step, line):
                self._showable = {Kind.TEXT, Kind.BACKSPACE, *_ARROWS}
                if (prompt := line.left[: self.field.start]) != self._prompt:
                    self._prompt = prompt
                    self.field = self.field._replace(edge=len(line.cells) - _MARGIN)

    def _proves_echo(self, key: Key, step: _Echo, line: Line) -> bool:
        prompt, column = line.left[: self.field.start], len(step.left) - len(key.text)
        has_prompt = bool(prompt) if line.bracketed_paste else bool(_PLAIN_PROMPT.search(prompt))
        if not has_prompt or not key.text[0].isalnum() or not line.left.startswith(step.left):
            return False
        # In vim, `l` moves the cursor over an l that was there already.
        return self.line.cells[column].text != key.text[0]

    def _find_wrap(self, line: Line) -> _Echo | None:
        """Keys that have taken the cursor, and perhaps its word, to another row of the field."""
        if Kind.TEXT not in self._showable or not _same_modes(self.line, line):
            return None
        text = _INDENT.sub("", line.left, count=1)
        for echo in self._echoes(self.line, 0):
            if not self._wrapped and len(echo.left) <= len(line.cells) // 2:
                continue
            if text and self._text(echo).endswith(text):
                return echo
            if not text and line.above[: len(echo.left) + 1].rstrip() == echo.left.rstrip():
                return echo
        return None

    def _text(self, echo: _Echo) -> str:
        return self._wrapped + echo.left[self.field.start :]

    def _wrap(self, echo: _Echo, line: Line) -> None:
        text, edge = _INDENT.sub("", line.left, count=1), self.field.edge
        if not self.field.tail and len(echo.left) > max(line.x, self.line.x, len(line.cells) // 2):
            edge = min(edge, len(echo.left) - 1)
        self._wrapped = self._text(echo).removesuffix(text)
        self.field = self.field._replace(start=line.x - len(text), edge=edge)
