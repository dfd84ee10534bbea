"""A pane is held against a terminal of its size that is given the same output directly."""

import asyncio
import base64

import pyghostty
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from textual import events
from textual.geometry import Region

from orca_fleet.top.panes import rows
from orca_fleet.top.panes.outer import Outer
from orca_fleet.top.panes.picture import Picture
from orca_fleet.top.panes.reading import Reading
from orca_fleet.top.panes.screen import PaneScreen
from orca_fleet.top.panes.tokens import Mouse
from orca_machine.screens import cells

REGION = Region(5, 2, 12, 4)
PIECES = [
    *("word ", "漢字", "🙂", "e\u0301", "👩\u200d💻", "x" * 11, "\r\n", "\b", "\t"),
    *(f"\x1b[{pen}m" for pen in ("0", "1;31", "38;2;1;2;3", "48;5;200", "4:3;58;5;9", "7", "2;3;9", "93")),
    *(f"\x1b[{each}" for each in ("H", "2;11H", "K", "2J", "2P", "@", "L", "S", "?1049h", "?1049l", "2;3r")),
    *("\x1b]8;;http://a/\x1b\\", "\x1b]8;;\x1b\\"),
]


class Shown:
    def __init__(self, size=REGION.size, outer=None):
        self.replies, self.passed = [], []
        self.screen = PaneScreen(outer or Outer(), self.replies.append, self.passed.append)
        self.screen.terminal.resize(*size)
        self.picture = Picture(self.screen, lambda: None)
        self.picture.has_keys = True

    def size(self):
        return self.screen.terminal.size

    async def feed(self, text=""):
        if not self.picture.region:
            self.picture.place(REGION)
        self.screen.terminal.feed(text)
        self.picture.changed()
        while self.picture._next:
            await asyncio.sleep(0)

    def lines(self):
        return [rows.plain(self.picture.row(y)).rstrip() for y in REGION.line_range]

    def on_a_terminal(self):
        terminal = pyghostty.Terminal(22, 8)
        terminal.feed("#" * 22 * 8 + "\x1b[?7l")
        for y in REGION.line_range:
            terminal.feed(cells.move(REGION.x, y) + b"\x1b[12X" + self.picture.row(y).encode())
        return terminal


def cell(terminal, x, y):
    """Its text, and how it looks."""
    points, count = pyghostty.ffi.new("uint32_t[]", 99), pyghostty.ffi.new("size_t*")
    pyghostty.lib.ghostty_grid_ref_graphemes(terminal.ref(x, y), points, 99, count)
    text = "".join(map(chr, points[0 : count[0]])).strip()
    return text, text and terminal.style(x, y)


@settings(deadline=None, max_examples=150)
@given(st.lists(st.sampled_from(PIECES), max_size=30))
def test_a_pane_shows_what_a_terminal_would_and_leaves_its_neighbours(pieces):
    async def show():
        for piece in pieces:
            await shown.feed(piece)
        await shown.feed()

    shown, direct = Shown(), pyghostty.Terminal(*REGION.size)
    asyncio.run(show())
    direct.feed("".join(pieces))

    outer = shown.on_a_terminal()
    for x in range(22):
        for y in range(8):
            if REGION.contains(x, y):
                assert cell(outer, x, y) == cell(direct, x - REGION.x, y - REGION.y)
            else:
                assert cell(outer, x, y)[0] == "#"
    assert shown.picture.cursor[:2] == (direct.cursor[0] + REGION.x, direct.cursor[1] + REGION.y)


def test_a_screen_larger_than_its_pane_keeps_the_cursor_in_view():
    async def story():
        shown = Shown((30, 10))
        await shown.feed("top")
        assert shown.lines()[0] == "top"
        await shown.feed("\x1b[9H> 漢字漢字漢字漢字 the end")
        assert shown.lines()[-1].endswith("the end") and shown.picture.cursor
        shown.picture.scroll(-99, across=-99)
        await shown.feed()
        assert shown.lines()[0] == "top"

    asyncio.run(story())


def test_a_frame_that_the_job_has_not_finished_is_not_shown():
    async def story():
        shown = Shown()
        await shown.feed("old")
        await shown.feed("\x1b[?2026h\rnew")
        assert shown.lines()[0] == "old"
        await shown.feed("\x1b[?2026l")
        assert shown.lines()[0] == "new"

    asyncio.run(story())


def test_links_are_kept_and_nothing_else_that_a_terminal_would_act_on():
    shown = Shown()
    asyncio.run(shown.feed("\x1b]8;;https://a/b\x1b\\go\x1b]8;;\x1b\\\x1b]2;title\x07\x1b]52;c;?\x07\u009b1"))
    assert shown.picture.row(2).startswith("\x1b]8;;https://a/b\x1b\\go\x1b]8;;\x1b\\")
    assert "title" not in shown.picture.row(2) and "\u009b" not in shown.picture.row(2) and not shown.passed
    shown.screen.terminal.feed("\a\x1b]52;c;aGk=\x07")
    assert shown.passed == [b"\a", b"\x1b]52;c;" + base64.b64encode(b"hi") + b"\a"]


def test_a_job_is_told_the_colours_and_the_keyboard_of_the_users_terminal():
    shown = Shown(outer=Outer(foreground=(0, 0, 0), background=(255, 255, 255)))
    shown.screen.terminal.feed("\x1b[?u\x1b]11;?\x07\x1b[?996n\x1b[18t")
    assert shown.replies == [b"\x1b]11;rgb:ffff/ffff/ffff\x07", b"\x1b[?997;2n", b"\x1b[8;4;12t"]

    shown.screen.terminal.feed("\x1b[?1h\x1b=\x1b[>7u\x1b[>4;2m")
    assert shown.screen.key_modes() == b"\x1b[?1h\x1b=\x1b[=7;1u\x1b[>4;2m"


@pytest.mark.parametrize(
    ("modes", "event", "report"),
    [
        ("", Mouse(0, 1, 2, False), b""),
        ("1000", Mouse(0, 1, 2, True), b'\x1b[M#"#'),
        ("1000", Mouse(0, 300, 2, False), b""),
        ("1000;1006", Mouse(32, 1, 2, False), b""),
        ("1002;1006", Mouse(32, 1, 2, False), b"\x1b[<32;2;3M"),
        ("1002;1006", Mouse(35, 1, 2, False), b""),
        ("1003;1006", Mouse(35, 1, 2, False), b"\x1b[<35;2;3M"),
        ("1000;1015", Mouse(64, 1, 2, False), b"\x1b[96;2;3M"),
    ],
)
def test_the_mouse_is_reported_as_the_job_asked(modes, event, report):
    screen = Shown().screen
    screen.terminal.feed(f"\x1b[?{modes}h")
    assert screen.mouse_report(event) == report


def test_scrollback_stays_put_is_searched_and_gives_wrapped_lines_whole():
    async def story():
        shown, copied = Shown(), []
        await shown.feed("\r\nfirst\r\na Needle in a long line\r\n" + "".join(f"{n}\r\n" for n in range(50)))
        reading = Reading(shown, copied.append)
        for key in ["slash", *"needle", "enter", "v", "down"]:
            assert reading.press(events.Key(key, key if len(key) == 1 else None))
        await shown.feed("more\r\n" * 20)
        assert shown.lines()[:2] == ["a Needle in", "a long line"] and "\x1b[7m" in shown.picture.row(2)
        assert not reading.press(events.Key("y", "y")) and copied == ["a Needle in a long line"]
        shown.picture.back_to_end()
        await shown.feed()
        assert shown.lines() == ["more", "more", "more", ""]

    asyncio.run(story())
