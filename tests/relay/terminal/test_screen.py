"""A repaint leaves a fresh terminal as the job left its own, and able to go on from there."""

import json

import pyghostty
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orca_proto import modes
from orca_relay.holder.files import JobFiles, Resize
from orca_relay.holder.log import LogWriter
from orca_relay.terminal.ghostty import Ghostty
from orca_relay.terminal.output import Output
from orca_relay.terminal.replay import Replay

COLUMNS, ROWS = 12, 5
TEXT = [
    "a",
    "word ",
    "exactly12345",
    "longer than one row of it",
    "é",
    "e\u0301",
    "漢字",
    "\r\n",
    "\r\n\r\n",
    "\t",
]
STYLES = ["\x1b[0m", "\x1b[1;31m", "\x1b[4:3;58;5;9m", "\x1b[7;94m", "\x1b[38;2;1;2;3;48;5;200m"]
MOVES = [
    "\x1b[H",
    "\x1b[3;4H",
    "\x1b[5;12H",
    "\x1b[2A",
    "\x1b[4C",
    "\x1b[K",
    "\x1b[2J",
    "\x1b[L",
    "\x1b[2P",
    "\x1bM",
]
MODES = [
    "\x1b[?1049h",
    "\x1b[?1049l",
    "\x1b[?25l",
    "\x1b[?1002h\x1b[?1006h",
    "\x1b[?2004h",
    "\x1b[?1h",
    "\x1b[>5u",
]
LAYOUT = ["\x1b[2;4r", "\x1b[r", "\x1b[4h", "\x1b[4l", "\x1b(0", "\x1b(B"]
programs = st.lists(st.sampled_from(TEXT * 2 + STYLES + MOVES + MODES + LAYOUT), max_size=30).map(
    lambda parts: "".join(parts).encode()
)


def model_of(data):
    model = Ghostty()
    model.resize(COLUMNS, ROWS)
    model.feed(data)
    return model


def repaint(model, scrollback=100, size=(COLUMNS, ROWS)):
    picture = model.picture(*size, scrollback)
    return modes.RESET + picture.stage + picture.modes + picture.rows + picture.unfinished


def terminal_after(data, size=(COLUMNS, ROWS)):
    terminal = pyghostty.Terminal(*size)
    terminal.feed(data)
    return terminal


def state(terminal):
    lines = [line.rstrip() for line in terminal.text().rstrip().split("\n")]
    inked = [
        (x, y)
        for y, line in enumerate(lines)
        if line.isascii()
        for x, letter in enumerate(line)
        if letter != " "
    ]
    return {
        "lines": lines,
        "styles": [terminal.style(x, y) for x, y in inked],
        "cursor": terminal.cursor,
        "modes": [mode for mode in modes.PRIVATE_MODES if terminal.mode(mode)],
        "screen": terminal.get("active_screen", "int"),
        "keys": terminal.get("kitty_keyboard_flags", "uint8_t"),
    }


@settings(max_examples=600)
@given(programs, st.lists(st.sampled_from(TEXT + STYLES + MOVES), max_size=5), st.data())
def test_a_repaint_at_any_byte_then_the_rest_equals_the_whole_output(program, more, data):
    cut = data.draw(st.integers(max(0, len(program) - 8), len(program)))
    rest = program[cut:] + "".join(more).encode()

    assert state(terminal_after(repaint(model_of(program[:cut])) + rest)) == state(
        terminal_after(program[:cut] + rest)
    )


@given(programs)
def test_the_reset_undoes_whatever_a_job_has_set(program):
    after = state(terminal_after(program + b"\x1b[3" + modes.RESET + b"\x1b[2J\x1b[H" + b"q\r\n" * ROWS))

    assert after == state(terminal_after(b"q\r\n" * ROWS))


def test_scrollback_and_the_screen_under_a_full_screen_program_come_back():
    lines = [f"line {number}" for number in range(40)] + ["", "one that is wrapped twice over", *"abcde"]
    model = model_of("\r\n".join(lines).encode() + b"\x1b[?1049h\x1b[Heditor")

    terminal = terminal_after(repaint(model))
    assert terminal.text() == "editor"
    terminal.feed(b"\x1b[?1049l!")
    assert terminal.contents().split("\n") == [*lines[:-1], "e!"]


def test_a_background_fills_what_was_erased_and_no_more():
    terminal = terminal_after(repaint(model_of(b"\x1b[44mab\x1b[3Ccd\r\n\x1b[41m\x1b[K")))

    assert [terminal.style(x, 0)["bg"] for x in (1, 3, 5, 8)] == [("palette", 4), None, ("palette", 4), None]
    assert terminal.style(11, 1)["bg"] == ("palette", 1)


def test_a_smaller_terminal_gets_the_part_with_the_cursor():
    model = model_of("top\r\n\r\n\r\nabcde漢字\r\n0123456789".encode())

    assert terminal_after(repaint(model, 0, (6, 2)), (6, 2)).text() == "abcde\n012345"


def test_the_layout_of_a_cell_is_the_one_that_we_decode():
    described = json.loads(pyghostty.ffi.string(pyghostty.lib.ghostty_type_json()))["types"]["GhosttyCell"][
        "bits"
    ]
    layout = {name: (bits["lsb"], bits["width"]) for name, bits in described.items()}

    assert [layout[name] for name in ("content_tag", "content", "style_id", "wide")] == [
        (0, 2),
        (2, 24),
        (26, 16),
        (42, 2),
    ]


@pytest.fixture
def log(tmp_path):
    files = JobFiles(str(tmp_path / "job"))
    files.prepare()
    writer, output = LogWriter(files, 1 << 30), Output(files, lambda: None)

    def append(data):
        writer.append(data)
        output.grow(writer.end)
        return output

    yield append
    writer.close()


def test_a_model_far_behind_skips_ahead_and_keeps_the_modes(log, tmp_path):
    output = log(b"x" * ((512 << 10) - 4) + b"\x1b[?2004h\x1b[6n" + b"filler\r\n" * 2_000_000 + b"last")
    replay = Replay(output, tmp_path / "screen", tty=True)

    assert replay.advance(output.end, [Resize(0, COLUMNS, ROWS)]) == []
    terminal = terminal_after(repaint(replay.model))
    assert terminal.mode(2004) and terminal.text().endswith("filler\nlast")


@pytest.mark.parametrize("damage", [False, True])
def test_a_model_goes_on_from_its_checkpoint_or_else_from_the_log(log, tmp_path, damage):
    output = log(b"0123456789abcdef\x1b[3")
    sizes = [Resize(0, 10, ROWS), Resize(16, 20, ROWS)]
    first = Replay(output, tmp_path / "screen", tty=True)
    first.advance(output.end, sizes)
    first.save()
    if damage:
        (tmp_path / "screen").write_bytes((tmp_path / "screen").read_bytes()[:-9])

    second = Replay(output, tmp_path / "screen", tty=True)
    assert second.offset == (0 if damage else output.end)
    second.advance(log(b"1m!").end, sizes)

    assert second.model.screen().lines[0] == "0123456789abcdef!"
