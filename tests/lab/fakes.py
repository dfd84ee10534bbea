"""Launching the stand-in agent on `local`."""

import json
import sys
from pathlib import Path

from orca_fleet import Fleet

PROGRAM = Path(__file__).with_name("fake_agent.py")
SCREEN_RULES = """screen.composer = '^>(?: |$)(?!\\d\\. )(?P<draft>.*)'\nscreen.busy = '^thinking'\n"""
CURSOR = 'ready = "cursor"'


class Fakes:
    def __init__(self, lab):
        self.lab = lab
        self.fleet = Fleet(lab.home)
        lab.cli("controller", "start")

    def define(self, agent, row=""):
        command = json.dumps([sys.executable, "-IS", str(PROGRAM)])
        with (self.lab.home / "agents.toml").open("a") as file:
            file.write(f"[{agent}]\ncommand = {command}\n{row}\n")

    def run(self, name, row="", quirks=None, env=None, **options):
        """Each job is an agent of its own, in a folder of its own."""
        self.define(name, row)
        self.folder(name).mkdir()
        env = {"FAKE": json.dumps(quirks or {}), **(env or {})}
        return self.fleet.run(agent=name, name=name, cwd=self.folder(name), env=env, **options)

    def folder(self, name):
        return self.lab.cwd / name

    def told(self, name):
        """The first item is how it was started."""
        return [json.loads(line) for line in (self.folder(name) / "told").read_text().splitlines()]

    def release(self, name):
        (self.folder(name) / "release").touch()

    def rest(self, name):
        return self.fleet.wait(name, timeout=60)[0]
