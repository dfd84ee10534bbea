"""A fleet worth looking at: three hosts and twenty jobs, two of them Claude Code itself."""

import json
import shlex

from orca_fleet import Fleet
from tests.lab.agents import equip

PIN = "Pin the project to Python 3.13"
DOCUMENT = "Document the refund API"
# By host: a name, a command, and for one that reports a state, that and what it says of it.
_OTHERS = {
    "big": [
        ("api", "serve --port 8000"),
        ("rename", "codemod", "working", "Edit: billing/invoice.py"),
        ("upgrade", "codemod", "done", "Upgraded 14 packages; the tests pass."),
        ("cache", "serve --port 6379"),
        ("queue", "serve --port 5672"),
        ("storybook", "serve --port 6007"),
        ("types", "check types"),
        ("lint", "check lint"),
        ("e2e", "check e2e"),
    ],
    "gpu": [
        ("triage", "codemod", "blocked", "The API key has expired"),
        ("flaky", "codemod", "working", "Bash: pytest -x tests/cart"),
        *((f"train-{number}", f"train --rate {rate}") for number, rate in enumerate((0.01, 0.03, 0.1), 1)),
        ("eval", "train --eval"),
        ("board", "serve --port 6006"),
    ],
    "attic": [
        ("backfill", "codemod", "working", "Bash: alembic upgrade head"),
        ("fuzz", "fuzz --seed 7"),
    ],
}
_PROGRAM = """\
#!/bin/sh
printf %s "$REPORT"
echo "$(basename "$0") $*: started"
case "$1" in lint | types) exit 0 ;; e2e) exit 1 ;; esac
exec cat
"""


def report(state, words=""):
    """The sequence by which any program can tell its state."""
    said = {"toolName" if state in ("working", "waiting") else "lastAssistantMessage": words}
    return f"\x1b]9999;{json.dumps({'state': state, **said})}\x07"


def stage(lab, model, pinning="WRITE .python-version 3.13"):
    """Returns the hosts. `pin-python` will ask for a permission, and `docs` works until it is released."""
    hosts = {name: lab.sshd(name) for name in _OTHERS}
    equip(hosts["big"], model, "claude")
    model.script |= {PIN: pinning, DOCUMENT: "HOLD"}
    lab.repository()
    with Fleet(lab.home) as fleet:
        for name, host in hosts.items():
            for program in ("serve", "codemod", "check", "train", "fuzz"):
                (host.bin / program).write_text(_PROGRAM)
                (host.bin / program).chmod(0o755)
            lab.add(name, "--slots", "8")
            for job, command, *state in _OTHERS[name]:
                env = {"REPORT": report(*state) if state else ""}
                fleet.run(shlex.split(command), name=job, host=name, cwd="~", env=env)
        for name, prompt in (("pin-python", PIN), ("docs", DOCUMENT)):
            fleet.run(agent="claude", name=name, prompt=prompt, host="big", repo=lab.cwd)
    return hosts
