"""Real programs, typed in over a slow SSH link."""

import itertools
import re

import pyghostty
import pytest

from orca_fleet import Fleet
from tests.lab.agents import NAMES, equip
from tests.lab.tiers import cases
from tests.lab.waiting import eventually

COLUMNS, ROWS = 100, 32
# No prompt, title or message has any of these.
PASSWORD = "жщюфэ"


def underlined(emulator):
    rows = enumerate(emulator.text().split("\n"))
    return {
        letter
        for y, row in rows
        for x, letter in enumerate(row[:COLUMNS])
        if letter.isalpha() and emulator.style(x, y)["underline"]
    }


class Typing:
    """A job's terminal, which notes each letter that was underlined, however briefly."""

    def __init__(self, lab, name, way):
        arguments = ["attach", name] if way == "attach" else ["top"]
        self.terminal = lab.terminal(*arguments, columns=COLUMNS, rows=ROWS)
        if way == "pane":
            self.terminal.sees(name)
            self.terminal.type("\r")
        self._replay, self._replayed, self._guessed = pyghostty.Terminal(COLUMNS, ROWS), 0, set()

    def guessed(self):
        new = bytes(self.terminal.received[self._replayed :])
        self._replayed += len(new)
        for piece in re.split(rb"(?=\x1b)", new):
            self._replay.feed(piece)
            if re.search(rb"[qz]", piece):
                self._guessed |= underlined(self._replay)
        return self._guessed

    def until_a_guess(self):
        """Returns what it typed. The link's speed is known only after some round trips."""
        typed = "go"
        self.terminal.type(typed)
        for key in itertools.islice(itertools.cycle("qz"), 40):
            self.terminal.sees(typed)
            if self.guessed() & set("qz"):
                eventually(lambda: not self.terminal.look(underlined) & set("qz"), self.terminal.text)
                return typed
            self.terminal.type(key)
            typed += key
        pytest.fail(f"No key was guessed:\n{self.terminal.text()}")


@pytest.mark.parametrize("way", cases(["attach", "pane"], extended={"pane"}))
def test_keys_in_bash_are_guessed_and_a_password_never_shows(lab, way):
    host = lab.host()
    lab.run("far", "PS1='ready$ ' exec bash --norc", "--cwd", "~")
    host.link.shape(0.15)
    typing = Typing(lab, "far", way)
    terminal = typing.terminal
    terminal.sees("ready$")

    typed = typing.until_a_guess()
    terminal.type("=1; read -sp Pass''word: word; echo $word >said\r")
    terminal.sees("Password:")
    for key in f"{PASSWORD}\r":
        terminal.type(key)
    terminal.type(f"echo got-${typed}\r")
    terminal.sees("got-1")
    assert (host.home / "said").read_text() == f"{PASSWORD}\n"
    assert not set(PASSWORD) & set(terminal.received.decode(errors="replace"))


@pytest.mark.extended
@pytest.mark.parametrize("way", ["attach", "pane"])
@pytest.mark.parametrize("agent", NAMES)
def test_keys_in_a_real_agents_box_are_guessed_and_reach_its_model(lab, model, agent, way):
    host = lab.sshd()
    equip(host, model, agent)
    lab.add(host.name)
    lab.repository()
    with Fleet(lab.home) as fleet:
        fleet.run(agent=agent, name="far", host=host.name, repo=lab.cwd, prompt="SAY all set")
        fleet.wait("far", until=["done"])
    host.link.shape(0.15)
    typing = Typing(lab, "far", way)
    typing.terminal.sees("all set")

    typed = typing.until_a_guess()
    typing.terminal.type("\r")
    eventually(lambda: re.search(rf"\b{typed}\b", str(model.requests)), typing.terminal.text)
