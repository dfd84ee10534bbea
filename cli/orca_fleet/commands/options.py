"""The options and arguments that several commands take, and parsing their values."""

import math
import os
import re
from pathlib import Path
from typing import Any

from orca_fleet.commands import completion
from orca_fleet.commands.registry import argument, option, switch
from orca_proto.errors import Code, FleetError

_SECONDS = {"": 1, "ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_BYTES = {"": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30, "t": 1 << 40}
_PREDICTIONS = ("auto", "always", "never")
_NUMBER = r"(\d{1,15}(?:\.\d+)?|\.\d+)\s*"


def duration(text: str | None) -> float | None:
    if text is None:
        return None
    match = re.fullmatch(_NUMBER + "(ms|[smhd]|)", text.strip().lower())
    if not match:
        raise FleetError(Code.BAD_INPUT, f"{text!r} is not a duration", "Write 30s, 5m, 2h or 14d.")
    return float(match[1]) * _SECONDS[match[2]]


def wait_seconds(timeout: str | None, wait: bool) -> float | None:
    if timeout is not None and not wait:
        raise FleetError(Code.BAD_INPUT, "--timeout goes with --wait", "Add --wait, or leave it out.")
    return duration(timeout)


def byte_size(text: str | None) -> int | None:
    if text is None:
        return None
    match = re.fullmatch(_NUMBER + "([kmgt]|)(?:i?b)?", text.strip().lower())
    if not match:
        raise FleetError(Code.BAD_INPUT, f"{text!r} is not a size", "Write 512K, 64M or 2G.")
    return math.ceil(float(match[1]) * _BYTES[match[2]])


def labels(pairs: list[str] | None) -> dict[str, str]:
    parsed = {}
    for pair in pairs or ():
        if not re.fullmatch(r"[\w./-]+=[^\x00-\x1f]*", pair):
            raise FleetError(Code.BAD_INPUT, f"{pair!r} is not a label", "Write KEY=VALUE.")
        key, _, value = pair.partition("=")
        parsed[key] = value
    return parsed


def environment(assignments: list[str] | None, file: Path | None) -> dict[str, str]:
    env = {}
    if file:
        from orca_fleet.client import user_files

        env = user_files.variables(file)
    for name, equals, value in (each.partition("=") for each in assignments or ()):
        if not name or (not equals and name not in os.environ):
            problem = f"the variable {name} is not set here" if name else "--env has no name before its ="
            raise FleetError(Code.BAD_INPUT, problem, "Write --env NAME=VALUE.")
        env[name] = value if equals else os.environ[name]
    return env


def prompt_text(text: str | None, file: str | None) -> str | None:
    if text is not None and file is not None:
        raise FleetError(Code.BAD_INPUT, "both a prompt and a prompt file were given", "Give one of them.")
    if file is None and text != "-":
        return text
    from orca_fleet.client import user_files

    read = user_files.text(None if "-" in (text, file) else Path(str(file)))
    return read.replace("\r\n", "\n").rstrip("\n")


def _prediction(text: str) -> str:
    if text not in _PREDICTIONS:
        raise FleetError(Code.BAD_INPUT, f"--predict cannot be {text!r}", "Write auto, always or never.")
    return text


complete_jobs, complete_hosts = completion.jobs, completion.hosts


def host_option(help: str, **settings: Any) -> Any:
    return option("HOST", help, autocompletion=completion.hosts, **settings)


def agent_option(help: str, **settings: Any) -> Any:
    return option("AGENT", help, autocompletion=completion.agents, **settings)


def job_argument(metavar: str, help: str) -> Any:
    """The command needs a row in job_rules.py, by which it is filled in if it is left out."""
    return argument(metavar, f"{help} Without it, the one that fits.", completion.jobs, default=None)


JOB = job_argument("[JOB]", "A job's name or id, or the start of either.")
JOBS = job_argument("[JOB]...", "Jobs or groups.")
HOST = argument("NAME", "The host's name.", completion.hosts)
ONLY_HOST = host_option("Only on this host.")
ONLY_REPO = option("[HOST:]PATH", "Only for this repository.")
ONLY_AGENT = agent_option("Only for this agent.")
WORKTREE_HOST = host_option("Which host, if several have a worktree of this name.")
LOCAL_REPO = option("PATH", "Use this local repository instead of the current one.")
ACCEPT_NEW_KEY = switch("--accept-new-host-key", "Trust a host that is not in known_hosts.")
FOLLOW = switch("--follow", "Keep printing until the job exits, through any outage.", "-f")
REQUEST_ID = option("ID", "Makes the command safe to repeat with the same ID.")
TIMEOUT = option("DURATION", "Give up waiting after this long, such as 30s or 5m. Nothing is stopped.")
DETACH_KEY = option("KEY", "The key that detaches from the job.", default="ctrl-\\")
PREDICT = option(
    "|".join(_PREDICTIONS),
    "Show what you type before the host has echoed it. auto does so on a slow link.",
    default="auto",
    callback=_prediction,
    autocompletion=lambda: list(_PREDICTIONS),
)

# The help panels of `run`, whose options `resume` and `worktrees create` share in part.
AGENT, WHERE, SANDBOX, THEN = "Agents", "Where it runs", "The sandbox", "What happens next"
PREFER = option("terminal|structured", "The kind of session, if the host can provide it.", panel=AGENT)
LABELS = option("KEY=VALUE", "Only on a host with this label.", panel=WHERE)
REPO = option("[HOST:]PATH", "Another repository, here or on a host.", panel=WHERE)
BASE = option("REF", "Start the worktree from this instead of HEAD.", panel=WHERE)
BRANCH = option("NAME", "The worktree's branch; by default orca/NAME.", panel=WHERE)
DIRTY = switch("--dirty", "Include your uncommitted changes.", panel=WHERE)
