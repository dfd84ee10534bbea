"""What the relay does for its host unasked."""

import asyncio
import contextlib
import logging
import os

from orca_machine import bundles
from orca_machine.files import atomic
from orca_relay.admin import handover
from orca_relay.link.links import Link
from orca_relay.parts import Parts

log = logging.getLogger(__name__)

# It costs a listing of one small folder.
_PRUNE_SECONDS = 3.0


def begin(parts: Parts) -> None:
    parts.tasks.retry("naming the build", lambda: _name_build(parts))
    parts.links.changed = lambda links: _point_at_agent(parts, links)
    _point_at_agent(parts, [])
    if bundles.own():
        parts.tasks.retry("pruning bundles", lambda: _prune(str(parts.paths.root)))


async def _name_build(parts: Parts) -> None:
    """As a task, which first runs once all of the relay has been put together."""
    parts.paths.build.write_text(handover.build())


def _point_at_agent(parts: Parts, links: list[Link]) -> None:
    """Each login forwards the agent to a new path, so jobs get a link to the newest.

    With none the link leads nowhere: a socket whose login is in a black hole would make jobs hang.
    """
    stable = parts.paths.ssh_agent
    forwarded = [link.ssh_agent for link in links if link.ssh_agent]
    if not forwarded and not stable.is_symlink():
        return
    parts.login.additions["SSH_AUTH_SOCK"] = str(stable)
    with contextlib.suppress(OSError):
        atomic.symlink(stable, forwarded[-1] if forwarded else "no-agent")


async def _prune(root: str) -> None:
    while True:
        await asyncio.sleep(_PRUNE_SECONDS)
        with contextlib.suppress(OSError):
            if len(await asyncio.to_thread(os.listdir, f"{root}/bundles")) > 1:
                for name in await asyncio.to_thread(bundles.prune, root):
                    log.info("removed the bundle %s, which nothing uses now", name)
