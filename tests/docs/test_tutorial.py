"""Follows docs/tutorial.md as it is written, with an SSH host, the real Claude Code and a scripted model."""

import contextlib
import re
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

from tests.lab.agents import equip
from tests.lab.lab import PROGRAM
from tests.lab.terminal import Terminal
from tests.lab.waiting import DEADLINE, eventually

PAGE = Path(__file__).parents[2] / "docs/tutorial.md"
BLOCK = re.compile(
    r"(?:`(?P<file>\S+)`:\n\n)?^```(?P<language>\w+)\n(?P<text>.*?)^```", re.DOTALL | re.MULTILINE
)
# A command with one of these comments runs on a terminal, until the key is pressed.
LEAVING_KEYS = {"# Ctrl-\\ detaches": "\x1c", "# q quits": "q"}
MODEL_SCRIPT = {
    "Fix the typo": "RUN sh -c 'echo echo Hello > greet.sh'",
    "Write a short README.md": "WRITE README.md Greets\nRUN orca-fleet worker done --summary Written",
}


@dataclass
class Command:
    line: str
    shown: list[str] = field(default_factory=list)

    @property
    def status(self):
        comment = re.search(r"# exits (\d+)$", self.line)
        return int(comment[1]) if comment else 0

    @property
    def leaving_key(self):
        return next((key for comment, key in LEAVING_KEYS.items() if self.line.endswith(comment)), None)

    def missing_from(self, output):
        """The lines that the page shows and the output lacks. The widths of columns do not count."""
        printed = [" ".join(line.split()) for line in output.splitlines()]
        return [line for line in self.shown if not any(map(_pattern(line).fullmatch, printed))]


def _pattern(shown):
    pieces = [" ".join(piece.split()) for piece in shown.split("...")]
    return re.compile(".*".join(map(re.escape, pieces)))


def commands_in(block):
    commands = []
    for line in block.splitlines():
        if line.startswith("$ "):
            commands.append(Command(line.removeprefix("$ ")))
        else:
            commands[-1].shown.append(line)
    return commands


class Reader:
    """Types the commands into a shell, with `orca-fleet` on its PATH."""

    def __init__(self, lab):
        programs = lab.laptop / "programs"
        programs.mkdir()
        (programs / "orca-fleet").symlink_to(PROGRAM)
        self.env = lab.env | {"PATH": f"{programs}:{lab.env['PATH']}"}
        self.env.pop("ORCA_FLEET_STANDBY", None)
        self.cwd = lab.cwd
        self._server = f"big --ssh-config {lab.ssh_config}"

    def type(self, command):
        shell = ["bash", "-c", command.line.replace("me@server", self._server)]
        if command.line.startswith("cd "):
            self.cwd /= command.line.removeprefix("cd ")
        elif command.leaving_key:
            self._on_terminal(shell, command)
        else:
            self._on_pipes(shell, command)

    def _on_pipes(self, shell, command):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        done = subprocess.run(shell, env=self.env, cwd=self.cwd, text=True, timeout=2 * DEADLINE, **pipes)
        print(f"$ {command.line}\n{done.stdout}", end="")
        assert done.returncode == command.status, command.line
        assert command.missing_from(done.stdout) == [], command.line

    def _on_terminal(self, shell, command):
        with contextlib.closing(Terminal(shell, self.env, self.cwd)) as terminal:
            eventually(lambda: not command.missing_from(terminal.text()), terminal.text)
            terminal.type(command.leaving_key)
            assert terminal.finish() == 0


def test_every_command_of_the_tutorial_does_what_the_page_says(lab, model):
    blocks = list(BLOCK.finditer(PAGE.read_text()))
    assert len(blocks) * 2 == PAGE.read_text().count("```") > 0
    model.script |= MODEL_SCRIPT
    big = lab.sshd("big")
    lab.shortcut(big)
    equip(big, model, "claude")
    reader = Reader(lab)
    for block in blocks:
        if block["language"] == "console":
            for command in commands_in(block["text"]):
                reader.type(command)
        else:
            (reader.cwd / block["file"]).write_text(block["text"])


def test_output_that_differs_from_the_page_is_found():
    (command,) = commands_in("$ orca-fleet ps    # exits 3\nclock   big   live ...\nfix ... done\n")

    assert command.status == 3
    assert command.missing_from("clock big  live  2s\nfix big waiting\n") == ["fix ... done"]
