"""The doctor's findings, and the checks that suit any machine."""

import re
import shutil
from collections.abc import Mapping
from pathlib import Path

from orca_machine import programs
from orca_machine.git.run import OLDEST_VERSION
from orca_proto.names import shown
from orca_proto.v1.host_admin_pb2 import HEALTH_FAILED, HEALTH_OK, HEALTH_WARNING, Check

# Room for a few worktrees with their builds.
_ROOMY_BYTES = 1 << 30


def ok(name: str, detail: str) -> Check:
    return Check(name=name, health=HEALTH_OK, detail=detail)


def warning(name: str, detail: str, fix: str) -> Check:
    return Check(name=name, health=HEALTH_WARNING, detail=detail, fix=fix)


def failed(name: str, detail: str, fix: str) -> Check:
    return Check(name=name, health=HEALTH_FAILED, detail=detail, fix=fix)


async def git(env: Mapping[str, str] | None) -> Check:
    answer = await programs.query(["git", "--version"], env)
    if answer and (version := re.search(r"(\d+)\.(\d+)[\w.]*", shown(answer.output))):
        if (int(version[1]), int(version[2])) < OLDEST_VERSION:
            oldest = "{}.{}".format(*OLDEST_VERSION)
            return failed("git", f"version {version[0]} is too old", f"Install git {oldest} or later.")
        return ok("git", f"version {version[0]}")
    detail = f"it does not run: {answer.complaint}" if answer else "it is not on the PATH"
    return failed("git", detail, "Install git: jobs that start from a repository need it.")


def disk(folder: Path, floor: int = 0) -> Check:
    free = shutil.disk_usage(folder).free
    detail = f"{free / (1 << 30):.1f} GiB free" if free >= _ROOMY_BYTES else f"only {free >> 20} MiB free"
    if free >= _ROOMY_BYTES:
        return ok("disk", f"{detail} in {folder}")
    fix = "Free some space; `orca-fleet rm` and `orca-fleet worktrees prune` remove what jobs have left."
    return (failed if free < floor else warning)("disk", f"{detail} in {folder}", fix)
