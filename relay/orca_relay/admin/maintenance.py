"""The relay's housekeeping: logs, the database, unused bundles, and the link to the ssh-agent."""

import asyncio
import contextlib
import logging
import os
import shutil
import time
from functools import partial
from pathlib import Path

from orca_machine import bundles
from orca_machine.daemon.service import Tasks
from orca_machine.files import atomic, globbing
from orca_relay.admin import handover
from orca_relay.agents.status.statuses import Statuses
from orca_relay.jobs import attachments, space
from orca_relay.jobs.environment import LoginEnvironment
from orca_relay.jobs.table import Jobs
from orca_relay.link.links import Link, Links
from orca_relay.paths import RelayPaths
from orca_relay.store.store import Store

log = logging.getLogger(__name__)

_TIDY_SECONDS = 300.0
# Each round only lists one small folder.
_PRUNE_SECONDS = 3.0
# A conversation that has been on its way here for this long has lost its sender.
_PARCEL_SECONDS = 86400.0


def begin(paths: RelayPaths, tasks: Tasks) -> None:
    """Records which build runs, and starts to remove the bundles of the others."""

    async def record_build() -> None:
        paths.build.write_text(handover.build())

    tasks.retry("recording the build", record_build)
    tasks.retry("removing old parcels", partial(_remove_old_parcels, paths.parcels))
    if bundles.own():
        tasks.retry("pruning bundles", partial(_prune, str(paths.root)))


async def tidy(store: Store, jobs: Jobs, statuses: Statuses, links: Links) -> None:
    await links.snapshot_sent.wait()
    while True:
        await asyncio.to_thread(space.cap_logs, jobs.finished_files())
        await store.tidy()
        await statuses.tidy(jobs)
        await attachments.delete_unclaimed(jobs.paths, jobs.records)
        await asyncio.sleep(_TIDY_SECONDS)
        await store.erase_removed()


async def _remove_old_parcels(parcels: Path) -> None:
    def remove() -> None:
        for folder in globbing.glob(parcels, "*"):
            with contextlib.suppress(FileNotFoundError):
                if folder.stat().st_mtime < time.time() - _PARCEL_SECONDS:
                    shutil.rmtree(folder)

    while True:
        await asyncio.sleep(_TIDY_SECONDS)
        await asyncio.to_thread(remove)


async def _prune(root: str) -> None:
    while True:
        await asyncio.sleep(_PRUNE_SECONDS)
        with contextlib.suppress(OSError):
            if len(await asyncio.to_thread(os.listdir, f"{root}/bundles")) > 1:
                for name in await asyncio.to_thread(bundles.prune, root):
                    log.info("removed the bundle %s, which nothing uses now", name)


def update_ssh_agent(symlink: Path, login: LoginEnvironment, links: list[Link]) -> None:
    """A forwarded ssh-agent has a new socket at each login, so jobs get a symbolic link to the newest.

    With no agent it leads nowhere, since the socket of a login that has gone silent makes jobs hang.
    """
    forwarded = [link.ssh_agent for link in links if link.ssh_agent]
    if not forwarded and not symlink.is_symlink():
        return
    login.additions["SSH_AUTH_SOCK"] = str(symlink)
    with contextlib.suppress(OSError):
        atomic.symlink(symlink, forwarded[-1] if forwarded else "no-agent")
