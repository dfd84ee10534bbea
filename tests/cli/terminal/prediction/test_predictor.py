"""What shows before its echo, and what does not. The agents' output is shaped as the real ones' is."""

import pytest

from orca_fleet.terminal.prediction.typed_line import ECHO_SECONDS
from tests.lab.predicting import BACKSPACE, LEFT, PASTE_OFF, PASTE_ON, RIGHT, Predicting, state


def box(*rows, top=1):
    """A frame of an input box that draws its own cursor, and leaves the hidden one there."""
    text = "\r\n".join(f"{'  ' if number else '> '}{row}" for number, row in enumerate(rows))
    return f"\x1b[?2026h{PASTE_ON}\x1b[?25l\x1b[2J\x1b[{top}H{text}\x1b[7m \x1b[m\b\x1b[?2026l"


def in_box(text):
    desk = Predicting()
    desk.answer(box(""))
    desk.type(*text)
    desk.answer(box(text))
    return desk


def test_a_key_is_marked_until_its_own_echo():
    desk = Predicting().begin()
    desk.type(*"cho")
    assert (desk.row(), desk.marked()) == ("$ echo|", [3, 4, 5])
    desk.answer("c")
    assert (desk.row(), desk.marked()) == ("$ echo|", [4, 5])
    desk.answer("ho")
    assert state(desk.screen) == state(desk.plain)


def test_the_keys_of_a_line_show_as_soon_as_the_first_is_echoed():
    desk = Predicting().begin()
    desk.type("\r")
    desk.answer(f"{PASTE_OFF}\r\n{PASTE_ON}$ ")
    desk.type(*"git")
    assert desk.row() == "$ |"
    desk.answer("g")
    assert (desk.row(), desk.marked()) == ("$ git|", [3, 4])


def test_corrections_show_and_push_the_rest_of_the_line():
    desk = Predicting().begin(text="eho")
    desk.type(LEFT, LEFT)
    desk.answer("\b\b")
    desk.type("x", "y", BACKSPACE, BACKSPACE, "c", RIGHT)
    assert desk.row() == "$ ech|o"
    desk.type(RIGHT, RIGHT, "z")  # past the end, Right may take a suggestion
    assert desk.row() == "$ echo|"


def test_backspace_stops_at_the_prompt():
    desk = Predicting().begin(text="ls")
    desk.type(*[BACKSPACE] * 4)
    assert desk.row().rstrip() == "$ |"


def test_a_recalled_line_can_be_erased_once_one_backspace_is_echoed():
    desk = Predicting().begin()
    desk.type("\x1b[A")
    desk.answer("\bmake test")
    desk.type(*[BACKSPACE] * 4, "x")
    desk.answer("\b\x1b[K")
    assert desk.row().rstrip() == "$ make |"


def test_a_suggestion_and_a_right_prompt_stay_where_they_are():
    desk = Predicting()
    desk.answer(f"{PASTE_ON}\x1b[30G12:00\r$ ")
    desk.type("g")
    desk.answer("g\x1b[2mit status\x1b[m\x1b[9D")
    desk.type(*"it")
    assert desk.row() == "$ git| status".ljust(30) + "12:00"


def test_wide_characters_take_two_columns_and_an_accent_waits_for_its_echo():
    desk = Predicting().begin()
    desk.type("日".encode()[:1], "日".encode()[1:], "本", BACKSPACE, "e", "\u0301", "x")
    assert desk.screen.text().rstrip() == "$ e日e" and desk.screen.cursor == (6, 0)


def test_a_wrong_guess_is_taken_back_and_no_more_are_made():
    desk = Predicting().begin()
    desk.type(*"ab")
    desk.answer("A")
    desk.wait(0.1)
    desk.type("c")
    assert desk.row() == "$ eA|"


def test_a_key_with_no_echo_is_taken_back_but_not_while_the_link_holds_it():
    desk = Predicting().begin()
    desk.type("a")
    desk.wait(5 * ECHO_SECONDS)
    assert desk.row() == "$ ea|"
    desk.arrive()
    desk.wait(ECHO_SECONDS)
    desk.type("b")
    assert desk.row() == "$ e|"


def test_a_redraw_in_two_pieces_loses_no_guess():
    desk = Predicting().begin()
    desk.type(*"cho")
    desk.answer("\r\x1b[K$")
    desk.output(" ec")
    assert desk.row() == "$ echo|"


def test_reports_and_releases_of_keys_change_nothing():
    desk = Predicting().begin()
    desk.type("c", "\x1b[99;1:3u", "\x1b[I", "\x1b[3;4R", "\x1b[<35;2;2M", "\x1b[57441;2u", "\x1b[104:72;2u")
    assert desk.row() == "$ ecH|"


@pytest.mark.parametrize(
    "key", ["\r", "\t", "\x1b", "\x03", "\x1b[<0;2;2M", "\x1b[200~a\x1b[201~", "\x1b[13u"]
)
def test_nothing_shows_after_a_key_that_may_lead_to_another_field(key):
    desk = Predicting().begin()
    desk.type("c", key, "x")
    desk.answer("c")
    assert desk.row() == "$ ec|"


def test_moving_over_a_letter_in_vim_is_no_echo_of_it():
    desk = Predicting()
    desk.answer(f"{PASTE_ON}hello\x1b[3D")
    desk.type(*"ldd")
    desk.answer("\x1b[C")
    assert desk.row() == "hel|lo"


def test_text_that_is_echoed_concealed_is_guessed_concealed():
    desk = Predicting().begin(f"{PASTE_ON}Token: \x1b[8m")
    desk.type("x")
    assert desk.screen.style(8, 0)["invisible"]


@pytest.mark.parametrize(
    ("prompt", "shows"), [("$ ", True), (">>> ", True), ("", False), ("Wait... ", False)]
)
def test_without_a_line_editor_only_a_prompt_has_guesses(prompt, shows):
    desk = Predicting().begin(prompt)
    desk.type("x")
    assert ("x" in desk.row()) == shows


def test_a_cursor_that_the_job_draws_moves_too():
    desk = in_box("h")
    desk.type("i")
    assert [x for x in range(9) if desk.screen.style(x, 0)["inverse"]] == [4] and desk.marked() == [3]


def test_guesses_follow_a_box_that_moves_and_are_redrawn_inside_its_update():
    desk = in_box("h")
    desk.type(*"ello")
    before = len(desk.written)
    desk.answer(box("he", top=3))
    assert desk.row().rstrip() == "> hello|" and desk.screen.cursor[1] == 2
    assert desk.written[before:].startswith(b"\x1b[?2026h") and desk.written.endswith(b"\x1b[?2026l")


def test_a_dialog_that_opens_gets_no_guesses():
    desk = in_box("h")
    desk.output("\x1b[2J\x1b[HProceed?\r\n> 1. Yes\r")
    desk.type("1")
    desk.wait(0.1)
    desk.type("2")
    assert desk.row() == "|> 1. Yes"


def test_keys_at_the_edge_wait_and_those_after_the_wrap_do_not():
    full = "word " * 6 + "long"
    desk = in_box(full)
    desk.type(*"est one")
    assert desk.row().rstrip() == f"> {full}e|"
    desk.answer(box("word " * 6, "longest"))
    assert desk.row().rstrip() == "  longest one|"


def test_a_narrow_box_is_overrun_only_once():
    full = "word " * 4 + "long"
    desk = in_box(full)
    desk.type("e", "r")
    desk.answer(box("word " * 4, "longer"))
    desk.type(*" word" * 5)
    assert desk.screen.cursor == (len(full) + 3, 1)
