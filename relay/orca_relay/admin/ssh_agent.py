"""A forwarded ssh-agent has a new socket at each login, so jobs get a symbolic link to the newest."""

import contextlib
from pathlib import Path

from orca_machine.files import atomic
from orca_relay.jobs.environment import LoginEnvironment
from orca_relay.link.links import Link


def update_symlink(symlink: Path, login: LoginEnvironment, links: list[Link]) -> None:
    """With no agent it leads nowhere, since the socket of a login that has gone silent makes jobs hang."""
    forwarded = [link.ssh_agent for link in links if link.ssh_agent]
    if not forwarded and not symlink.is_symlink():
        return
    login.additions["SSH_AUTH_SOCK"] = str(symlink)
    with contextlib.suppress(OSError):
        atomic.symlink(symlink, forwarded[-1] if forwarded else "no-agent")
