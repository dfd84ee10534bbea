"""Panes, in a real terminal."""

import base64
import re

import pytest

from tests.lab.agents import NAMES
from tests.lab.waiting import eventually

LIST, NEXT = "\x1c", "\x1d"
# Prints each piece of input as Python would write it.
SHOWS_KEYS = """
import os, sys, tty
tty.setraw(0)
os.write(1, sys.argv[1].encode() + b"ready\\r\\n")
while True:
    os.write(1, repr(os.read(0, 999)).encode() + b"\\r\\n")
"""


def place(top, text, after=0):
    """The column and row, from 1, of text in a row that has no wide character before it."""
    top.sees(text)
    rows = enumerate(top.text().split("\n"), 1)
    return next((row.index(text, after) + 1, y) for y, row in rows if text in row[after:])


def click(top, x, y, to=None, code=0):
    end = to or (x, y)
    drag = f"\x1b[<{code + 32};{end[0]};{end[1]}M" if to else ""
    top.type(f"\x1b[<{code};{x};{y}M{drag}\x1b[<{code};{end[0]};{end[1]}m")


def copied(top):
    return [base64.b64decode(each).decode() for each in re.findall(rb"\x1b\]52;c;(.*?)\x07", top.received)]


def size(fleet, name):
    screen = fleet.screen(name)
    return screen.columns, screen.rows


def pick(top, name, key):
    top.type(f"/\x15{name}\r{key}")


def test_two_panes_are_typed_in_beside_the_list_and_come_back(lab, fakes):
    fleet = fakes.fleet
    fleet.run(["sh", "-c", "seq -f 'line %g' 200; exec cat"], name="left", cwd=lab.cwd)
    modes = "\x1b[?1h\x1b[>1u\x1b[?1000;1006h\x1b[?2004h"
    fleet.run(["python3", "-c", SHOWS_KEYS, modes], name="right", cwd=lab.cwd)
    top = lab.terminal(columns=200, rows=40)
    top.sees("2 live")

    pick(top, "left", "\rtyped ahead 漢字\r")
    lab.prints("left", "typed ahead 漢字")
    top.type(LIST)
    pick(top, "right", "v")
    top.sees("ready")
    eventually(lambda: size(fleet, "left") == size(fleet, "right") == (80, 38))
    eventually(
        lambda: top.mode(1) and top.look(lambda each: each.get("kitty_keyboard_flags", "uint8_t")) == 1
    )
    for keys in ("\x1b[13;2u", "\x1bOA", "\x03", "\x1b", "q", "\x1b[200~a\x1cb\x1b[201~"):
        top.type(keys)
        top.sees(repr(keys.encode()))
    x, y = place(top, "ready")
    click(top, x + 2, y)
    top.sees(r"\x1b[<0;3;1M")

    x, y = place(top, "line 199")
    click(top, x + 5, y, to=(x + 7, y + 1))
    eventually(lambda: copied(top) == ["199\nline 200"] and not top.mode(1))
    top.type(f"\x1b[<64;{x};{y}M" * 60)
    top.sees("line 1 ")
    top.type("back\r")
    top.sees("line 200")
    lab.prints("left", "back")

    fakes.run("fake", "ready = 'cursor'", prompt="ASK")
    top.sees("fake needs you")
    top.type(NEXT)
    top.sees("back to left")
    top.sees("2. Yes")
    top.type("\x1b[B")
    top.sees("> 2. Yes")
    top.type("\r")
    eventually(lambda: fakes.told("fake")[-1] == {"chose": "Yes"})
    top.type(NEXT)
    top.sees("line 200")

    top.type(f"{LIST}>q")
    assert top.finish() == 0 and top.settings_kept and not top.mode(1003)
    top = lab.terminal(columns=200, rows=40)
    assert place(top, "line 200")[0] + 85 == place(top, "ready")[0]
    top.type("z")
    eventually(lambda: size(fleet, "left") == (200, 38))
    fleet.stop("left")
    top.sees("Enter closes")
    top.type("q\r")
    top.sees("ready")
    eventually(lambda: size(fleet, "right")[0] > 150)


@pytest.mark.extended
def test_a_pane_watches_a_job_that_is_typed_in_elsewhere_until_it_takes_over(lab, fakes):
    fakes.fleet.run(["cat"], name="shared", cwd=lab.cwd)
    other = lab.terminal("attach", "shared")
    other.type("from attach\r")
    lab.prints("shared", "from attach")
    top = lab.terminal("top")
    top.sees("1 live")
    top.type("\r")
    top.sees("keys do not reach it")
    top.type(f"lost\r{LIST}\rfrom the pane\r")
    other.sees("from the pane")
    assert "lost" not in other.text()


@pytest.mark.extended
def test_a_pane_outlasts_its_link_and_follows_a_restarted_job(lab):
    host = lab.host()
    lab.run("far", "echo pid $$; exec cat")
    top = lab.terminal("top", columns=120, rows=30)
    top.sees("1 live")
    top.type("\rbefore\r")
    lab.prints("far", "before")
    host.link.black_hole()
    top.sees("is down")
    host.link.restore()
    eventually(lambda: "is down" not in top.text() and "unverifiable" not in top.text())
    top.type("after\r")
    lab.prints("far", "after")

    lab.cli("stop", "far")
    lab.cli("restart", "far")
    eventually(lambda: "pid" in top.text() and "before" not in top.text(), top.text)
    top.type("again\r")
    lab.prints("far", "again")


@pytest.mark.extended
def test_a_terminal_with_no_room_for_another_pane_and_a_damaged_layout_are_explained(lab, fakes):
    for name in "abcd":
        fakes.fleet.run(["cat"], name=f"job-{name}", cwd=lab.cwd)
    top = lab.terminal("top")
    top.sees("4 live")
    for name in "abcd":
        pick(top, f"job-{name}", "v" + LIST * (name != "d"))
    top.sees("another pane needs 83x4")
    top.type("q")
    assert top.finish() == 0

    (layout,) = lab.home.rglob("top-layout.json")
    layout.write_text("{")
    top = lab.terminal("top")
    top.sees("The last layout cannot be read")
    pick(top, "job-a", "\rstill works\r")
    lab.prints("job-a", "still works")


@pytest.mark.extended
def test_a_structured_job_is_a_chat_in_its_pane(lab, run_session):
    run_session("chat")
    top = lab.terminal("top")
    top.sees("1 live")
    top.type("\r")
    top.sees("Enter sends")
    top.type("hello there\r")
    lab.prints("chat", "hello there")


def test_without_a_terminal_the_bare_command_prints_the_help(lab):
    assert "Usage" in lab.cli().out


@pytest.mark.extended
@pytest.mark.parametrize("agent", NAMES)
def test_a_real_agent_looks_in_its_pane_as_on_its_own_screen_and_takes_typing_in_a_narrow_one(
    lab, model, start_agents, agent
):
    fleet = start_agents(agent)
    lab.repository()
    fleet.run(agent=agent, name="real", repo=lab.cwd, prompt="SAY 漢字 and 🙂 came through")
    fleet.wait("real", until=["done"])
    top = lab.terminal("top", columns=100, rows=42)
    top.sees("1 live")
    top.type("\r")
    eventually(lambda: size(fleet, "real") == (100, 40))

    def letters(lines):
        """Codex draws stars that move."""
        return [re.sub(r"[\u2800-\u28ff]", " ", line).rstrip() for line in lines]

    eventually(lambda: letters(top.text().split("\n")[1:41]) == letters(fleet.screen("real").lines), top.text)
    assert "漢字 and 🙂 came through" in top.text()

    top.resize(60, 20)
    top.sees("60 of 80 columns")
    typed = "Here is a sentence that goes on well past the sixtieth column: pineapple"
    for word in typed.split():
        top.type(f"{word} ")
        top.sees(word)
    eventually(
        lambda: typed in " ".join(re.findall(r"[\w:]+", " ".join(fleet.screen("real").lines))), top.text
    )
