"""What the relay's services are built from."""

import asyncio
from dataclasses import dataclass

from orca_machine.daemon.service import Tasks
from orca_relay.jobs.environment import LoginEnvironment
from orca_relay.jobs.table import Jobs
from orca_relay.link.links import Links
from orca_relay.paths import RelayPaths
from orca_relay.store.requests import Requests
from orca_relay.store.store import Store
from orca_relay.worktrees.worktrees import Worktrees


@dataclass(frozen=True)
class Parts:
    paths: RelayPaths
    tasks: Tasks
    store: Store
    links: Links
    requests: Requests
    login: LoginEnvironment
    jobs: Jobs
    worktrees: Worktrees
    stopping: asyncio.Event
