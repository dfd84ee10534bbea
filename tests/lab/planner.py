"""The user who writes and dispatches plans."""

import json
import sys
from pathlib import Path

from tests.lab.fakes import SCREEN_RULES
from tests.lab.waiting import eventually

DONE = "orca-fleet worker done --summary"


def night(*lines, **keys):
    """A task for the stand-in that can be resumed. It reports once it has run these lines."""
    return {"agent": "night", "prefer": "structured", "prompt": "\n".join([*lines, f"RUN {DONE} ok"]), **keys}


class Planner:
    """The user at their repository, writing plans."""

    def __init__(self, lab, fleet):
        self.lab, self.fleet = lab, fleet
        self._told = lab.laptop / "told"
        self._told.touch()
        command = json.dumps([sys.executable, "-IS", str(Path(__file__).with_name("fake_worker.py"))])
        resumable = json.dumps([sys.executable, "-IS", str(Path(__file__).with_name("night_worker.py"))])
        (lab.home / "agents.toml").write_text(
            f"[fake]\ncommand = {command}\nready = 'cursor'\n{SCREEN_RULES}\n"
            f"[night]\ncommand = {resumable}\nprotocol = 'acp'\nstructured = ['--acp']\n"
        )

    def run(self, name, *lines, env=None, **options):
        """Starts the stand-in that can be resumed, outside any plan."""
        env = {"TOLD": str(self._told), **(env or {})}
        prompt = "\n".join(lines) or None
        return self.fleet.run(
            agent="night", prefer="structured", name=name, prompt=prompt, env=env, **options
        )

    def lose_conversations(self):
        for path in self._told.parent.glob(f"{self._told.name}.*"):
            path.unlink()

    def write(self, name, *, top="", **tasks):
        """A task is a command, or its keys."""
        text = f'name = "{name}"\n{top}\n[defaults]\nagent = "fake"\nenv.TOLD = "{self._told}"\n'
        for task, keys in tasks.items():
            text += f'[[task]]\nid = "{task}"\n'
            for key, value in (keys if isinstance(keys, dict) else {"command": keys}).items():
                text += f"{key} = {json.dumps(value)}\n"
        (self.lab.laptop / f"{name}.toml").write_text(text)
        return self.lab.laptop / f"{name}.toml"

    def dispatch(self, name, **tasks):
        return {task.id: task for task in self.fleet.dispatch(self.write(name, **tasks))}

    def end(self, name):
        return {task.id: task for task in self.fleet.wait_for_plan(name, timeout=120)}

    def becomes(self, name, state):
        return eventually(
            lambda: (task := self.fleet.task(name)).state == state and task, lambda: self.fleet.task(name)
        )

    def message(self, kind):
        return self.fleet.inbox(types=[kind], wait=True, timeout=60)[0]

    def told(self, job):
        return [text for name, text in map(json.loads, self._told.read_text().splitlines()) if name == job]

    def until(self, flag):
        """A line of shell that lasts until `release`."""
        return f"until [ -e {self.lab.laptop / flag} ]; do sleep 0.1; done"

    def release(self, flag):
        (self.lab.laptop / flag).touch()

    def note(self, word):
        """A line of shell whose runs `notes` lists."""
        return f"echo {word} >> {self.lab.laptop / 'notes'}"

    def notes(self):
        (self.lab.laptop / "notes").touch()
        return (self.lab.laptop / "notes").read_text().split()

    def has_noted(self, *words):
        eventually(lambda: set(words) <= set(self.notes()), lambda: f"{words} in {self.notes()}")

    def read(self, name, path):
        """A file of a result."""
        (pulled,) = self.fleet.pull(name)
        return self.lab.git("show", f"{pulled.branch}:{path}")

    def files(self, name):
        (pulled,) = self.fleet.pull(name)
        return self.lab.git("ls-tree", "-r", "--name-only", pulled.branch).split()
