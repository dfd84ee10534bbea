"""What the calls about conversations are built from."""

import os
from pathlib import Path

from orca_relay.agents.status.statuses import Statuses
from orca_relay.conversations.history import History
from orca_relay.conversations.lease_monitor import Keeper
from orca_relay.conversations.logins import Logins
from orca_relay.conversations.resuming import Resumer
from orca_relay.launch.launcher import Launcher
from orca_relay.launch.prompts import Prompts
from orca_relay.parts import Parts
from orca_relay.worktrees.records import Worktree


class Conversations:
    def __init__(self, relay: Parts, launcher: Launcher, statuses: Statuses) -> None:
        self.relay = relay
        self.launcher = launcher
        self.keeper = Keeper(relay, launcher, statuses)
        self.logins = Logins(relay)
        self.prompts = Prompts(launcher, statuses)
        self.history = History(relay, launcher, self.logins, self.keeper.leases)
        self.keeper.remember = self.history.remember
        self.resumer = Resumer(relay, self.keeper, self.logins, self.prompts, launcher.start)

    def aside(self, conversation: str) -> Path:
        """Where its files are kept once it has gone on elsewhere."""
        return self.relay.paths.state / "moved" / conversation

    def residents(self, worktree: Worktree) -> list[str]:
        """The listed agents that run there, or would be resumed there."""
        return [
            lease.name
            for lease in self.keeper.leases
            if not lease.moved
            and self.relay.jobs.record_of(lease.job)
            and Path(os.fsdecode(lease.folder)).is_relative_to(worktree.path)
        ]
