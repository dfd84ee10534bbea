"""The state of the host: the checks of `doctor`, and the vitals that answer each probe."""

import asyncio
import os
import platform
import sys
from collections.abc import Mapping
from pathlib import Path

import psutil

from orca_machine import checks, programs
from orca_machine.checks import failed, ok, warning
from orca_machine.daemon.service import Tasks
from orca_machine.sqlite import db_repair
from orca_proto.errors import FleetError
from orca_proto.v1.host_admin_pb2 import Check
from orca_proto.v1.hosts_pb2 import Vitals
from orca_relay import keychain, login_session
from orca_relay.admin import autostart
from orca_relay.jobs import cgroups, space
from orca_relay.jobs.environment import LoginEnvironment
from orca_relay.paths import RelayPaths
from orca_relay.sandbox import bubblewrap
from orca_relay.terminal import model


async def examine(login: LoginEnvironment, paths: RelayPaths) -> list[Check]:
    state, env = paths.state, await login.get(refresh=True)
    git, survival, gh = await asyncio.gather(checks.git(env), asyncio.to_thread(_survival), _gh(env))
    return [
        _python(),
        git,
        checks.disk(state, space.FREE_FLOOR),
        _noexec(state),
        survival,
        await asyncio.to_thread(autostart.of_relay(paths).examine),
        _shell(login.shell, login.warning),
        _screen(),
        _memory_caps(),
        await _sandbox(paths, env),
        gh,
    ]


def _python() -> Check:
    detail = f"{platform.python_version()} at {sys.executable}, on {platform.system()} {platform.machine()}"
    if os.access(sys.executable, os.X_OK):
        return ok("python", detail)
    return failed(
        "python", f"{sys.executable} is gone", "`orca-fleet hosts upgrade NAME` finds or sends another."
    )


def _noexec(state: Path) -> Check:
    if os.statvfs(state).f_flag & getattr(os, "ST_NOEXEC", 0):
        return failed("noexec", f"{state} is mounted noexec", "Add the host again with another --dir.")
    return ok("noexec", "programs can run from the relay's folder")


def _survival() -> Check:
    if risk := login_session.risk(running=True):
        return failed("survival", *risk)
    return ok("survival", "nothing is known to end jobs with the link")


def _shell(shell: str, trouble: str) -> Check:
    if trouble:
        return warning("shell", trouble, "Have them wait for input, or exit, only on a terminal: `[ -t 0 ]`.")
    return ok("shell", f"jobs get the environment of a login to {shell}")


def _screen() -> Check:
    if model.is_reduced():
        detail = "the reduced model, pyavt: attach repaints no scrollback, links or kitty keyboard modes"
        return warning("screen", detail, "The full one needs glibc or macOS.")
    return ok("screen", "the full model, libghostty-vt")


def _memory_caps() -> Check:
    """Most people never cap a job, so a host without caps gets no warning."""
    try:
        return ok("memory caps", f"in {cgroups.delegated()}")
    except FleetError as error:
        return Check(name="memory caps", detail=f"optional; {error.message}", fix=error.hint)


async def _sandbox(paths: RelayPaths, env: Mapping[str, str]) -> Check:
    """A job that asks for one is refused with the same fix, so a host without gets no warning."""
    try:
        await bubblewrap.try_it(paths, env)
    except FleetError as error:
        return Check(name="sandbox", detail=f"optional; {error.message}", fix=error.hint)
    return ok("sandbox", "bubblewrap can make one")


async def _gh(env: Mapping[str, str]) -> Check:
    answer = await programs.query(["gh", "auth", "status"], env)
    if answer is None:
        return warning(
            "gh", "it is not on the PATH", "Install GitHub's CLI if agents are to open pull requests."
        )
    if not answer.status:
        return ok("gh", "it is signed in")
    if await keychain.is_locked(env):
        detail = "it cannot read a login from the macOS Keychain, which is locked"
        return warning("gh", detail, "Run `orca-fleet shell NAME -- gh auth login --insecure-storage`.")
    # It exits with 1 for either.
    detail = "it is signed out, or cannot reach GitHub"
    return warning("gh", detail, "If it is signed out, run `orca-fleet shell NAME -- gh auth login`.")


def vitals(state: Path, tasks: Tasks) -> Vitals:
    memory = psutil.virtual_memory()
    return Vitals(
        load=os.getloadavg()[0],
        cores=os.cpu_count() or 1,
        memory_total=memory.total,
        memory_available=memory.available,
        notes=[*db_repair.notes(state), *tasks.troubles()],
    )
