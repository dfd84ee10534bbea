import pyghostty
import pytest

from orca_fleet.terminal.picker import Picker

ROWS = [("prefix-docs", "big", "done"), ("fix-2", "small", "working: 修复登录"), ("fix", "big", "waiting")]


def after(*keys, rows=ROWS):
    picker = Picker("attach", rows)
    for key in keys:
        picker.press(key)
    return picker


def screen_of(picker, columns, rows):
    terminal = pyghostty.Terminal(columns, rows)
    terminal.feed(b"$ before\r\n")
    for _ in range(2):
        terminal.feed(picker.drawn(columns, rows).encode())
    return terminal.text().rstrip().splitlines()


@pytest.mark.parametrize(
    ("keys", "chosen"),
    [
        ([], 0),
        (["\x1b[B", "\x1bOB", "\x1b[B", "\x1b[A"], 1),
        ("fix", 2),
        ("FIX sm", 1),
        ("wait", 2),
        ("nothing", None),
        (["x", "x", "\x1b[B", "\x15"], 0),
        (["-", "2", "x", "\x7f", "\x1b[C"], 1),
    ],
)
def test_arrows_move_and_typing_filters_with_the_whole_name_first(keys, chosen):
    assert after(*keys).chosen() == chosen


def test_a_long_list_scrolls_within_a_small_terminal():
    picker = after(*["\x1b[B"] * 20, rows=[(f"job{n}", "宽" * 30) for n in range(50)])

    lines = screen_of(picker, 20, 5)

    assert [line[:7] for line in lines[1:4]] == ["  job18", "  job19", "> job20"]
    assert all(line.endswith("…") for line in lines[1:])
    assert lines[0].strip() == "attach:" and lines[4].startswith("21 of 50")


def test_what_a_job_has_said_cannot_drive_the_terminal():
    lines = screen_of(after(rows=[("job", "\x1b[2J\x1b]0;title\x07two\nlines")]), 80, 24)

    assert (lines[0], lines[2]) == ("$ before", "> job  two lines")
