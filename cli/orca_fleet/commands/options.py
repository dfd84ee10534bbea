"""Arguments that several commands take, and how their values read."""

import math
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer
import typer.core

from orca_proto.errors import Code, FleetError

_SECONDS = {"": 1, "ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_BYTES = {"": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30, "t": 1 << 40}
_NUMBER = r"(\d{1,15}(?:\.\d+)?|\.\d+)\s*"


def duration(text: str | None) -> float | None:
    if text is None:
        return None
    match = re.fullmatch(_NUMBER + "(ms|[smhd]|)", text.strip().lower())
    if not match:
        raise FleetError(Code.BAD_INPUT, f"{text!r} is not a duration", "Write 30s, 5m, 2h or 14d.")
    return float(match[1]) * _SECONDS[match[2]]


def byte_size(text: str | None) -> int | None:
    if text is None:
        return None
    match = re.fullmatch(_NUMBER + "([kmgt]|)(?:i?b)?", text.strip().lower())
    if not match:
        raise FleetError(Code.BAD_INPUT, f"{text!r} is not a size", "Write 512K, 64M or 2G.")
    return math.ceil(float(match[1]) * _BYTES[match[2]])


def labels(pairs: list[str] | None) -> dict[str, str]:
    for pair in pairs or ():
        if not re.fullmatch(r"[\w./-]+=[^\x00-\x1f]*", pair):
            raise FleetError(Code.BAD_INPUT, f"{pair!r} is not a label", "Write KEY=VALUE.")
    return dict(pair.partition("=")[::2] for pair in pairs or ())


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


def _completer(*, jobs: bool, hosts: bool) -> Callable[[str], list[str]]:
    def complete(incomplete: str) -> list[str]:
        from orca_fleet import Fleet

        try:
            with Fleet() as fleet:
                names = [job.name for job in fleet.jobs(all=True)] if jobs else []
                names += [host.name for host in fleet.hosts()] if hosts else []
        except FleetError:
            return []
        return [name for name in names if name.startswith(incomplete)]

    return complete


complete_jobs = _completer(jobs=True, hosts=False)
complete_hosts = _completer(jobs=False, hosts=True)
complete_either = _completer(jobs=True, hosts=True)

_JOB_HELP = "A job's name, or its id or the start of that."
JobName = Annotated[str, typer.Argument(metavar="JOB", help=_JOB_HELP, autocompletion=complete_jobs)]
JobNames = Annotated[
    list[str],
    typer.Argument(
        metavar="JOB...", help="Jobs or groups; a job also by its id.", autocompletion=complete_jobs
    ),
]
HostName = Annotated[
    str, typer.Argument(metavar="NAME", help="The host's name.", autocompletion=complete_hosts)
]
RequestId = Annotated[str | None, typer.Option(metavar="ID", help="Makes the command safe to repeat.")]
Timeout = Annotated[
    str | None, typer.Option(metavar="T", help="Give up waiting after this long, such as 30s or 5m.")
]
DetachKey = Annotated[str, typer.Option(metavar="KEY", help="The key that detaches.")]
DETACH_KEY = "ctrl-\\"


def with_values(command: typer.core.TyperCommand) -> set[str]:
    """The names of its options that take a value."""
    return {name for each in command.params if not getattr(each, "is_flag", True) for name in each.opts}
