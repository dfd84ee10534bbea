"""Outliving the login that started us, on hosts where systemd manages logins.

A process in a session of its own survives a logout, unless logind has KillUserProcesses=yes. A user
scope survives that too, but only for a user with linger on: otherwise it ends with the last login.
"""

import contextlib
import os
import subprocess

# Set for a relay that a link's own command has started. Whatever ends that command may end the relay too.
BY_LINK_VARIABLE = "ORCA_FLEET_BY_LINK"
# Slurm sets it in a step that srun starts, and not for the batch script.
STEP_VARIABLE = "SLURM_STEP_ID"
# These tools answer at once, or hang because their bus does.
_QUERY_SECONDS = 3.0
# Delegation lets the relay make cgroups of its own in there, for memory caps.
_SCOPE = ["systemd-run", "--user", "--scope", "--quiet", "--collect", "--property=Delegate=yes", "--"]


def _query(*argv: str) -> str | None:
    try:
        answer = subprocess.run(
            argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=_QUERY_SECONDS, check=True
        )
    except (OSError, subprocess.SubprocessError):
        return None
    return answer.stdout.strip()


def scope() -> list[str]:
    """The prefix that runs a command in its own systemd scope. Empty where a scope would not last."""
    lingers = _query("loginctl", "show-user", str(os.getuid()), "--property=Linger") == "Linger=yes"
    return _SCOPE if lingers and _query(*_SCOPE, "true") is not None else []


def _is_scoped() -> bool:
    with contextlib.suppress(OSError), open("/proc/self/cgroup") as groups:
        return "/user@" in groups.read()
    return False


def in_slurm_step() -> bool:
    return STEP_VARIABLE in os.environ


def _kills_at_logout() -> bool:
    """logind's lists of users come before its switch."""
    logind = ("org.freedesktop.login1", "/org/freedesktop/login1", "org.freedesktop.login1.Manager")
    said = _query("busctl", "get-property", *logind, "KillUserProcesses", "KillOnlyUsers", "KillExcludeUsers")
    if not said:
        return False
    switch, only, spared = said.splitlines()
    user = f'"{_query("id", "-un")}"'
    if user in spared.split():
        return False
    return switch == "b true" if only == "as 0" else user in only.split()


def risk(*, running: bool = False) -> tuple[str, str] | None:
    """Why jobs would end at logout, and the fix: for a relay yet to start, or for this `running` one."""
    if not _kills_at_logout():
        return None
    if scope() and (not running or _is_scoped()):
        return None
    return (
        "systemd ends this user's processes at logout (KillUserProcesses=yes), "
        "so jobs will not outlive the link",
        "Run `loginctl enable-linger` there, then `orca-fleet hosts upgrade NAME --force`.",
    )
