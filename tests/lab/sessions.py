"""Structured sessions and turns: the stand-in's row in the registry, and waiting for an agent."""

import json
import sys
from pathlib import Path

PROGRAM = Path(__file__).with_name("fake_acp.py")
COMMAND = json.dumps([sys.executable, "-IS", str(PROGRAM)])
ROW = f'command = {COMMAND}\nprotocol = "acp"\nstructured = ["--acp"]\n'

SLOW = 120


def rest(fleet, job):
    return fleet.wait(job, timeout=SLOW)[0]


def turn(fleet, job, text):
    fleet.prompt(job, text)
    return rest(fleet, job)


def last_turn(model):
    return json.dumps(
        next(each for each in reversed(model.requests) if model.prompts[-1] in json.dumps(each))
    )
