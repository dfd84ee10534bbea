"""A relay's files. Each machine has its own, even where machines share a home folder."""

from pathlib import Path

from orca_machine import machines
from orca_machine.paths import DaemonPaths


class RelayPaths(DaemonPaths):
    """`lock` is the supervisor's, and `serving_lock` the relay's own."""

    def __init__(self, root: Path) -> None:
        super().__init__(machines.folder_under(root.resolve()), "relay")
        self.root = root
        self.serving_lock = self.runtime / "serving.lock"
        # Held by an upgrade, and shared by whoever would start a relay.
        self.handover_lock = self.runtime / "handover.lock"
        self.bridge_lock = self.runtime / "bridge.lock"
        self.staying_lock = self.runtime / "staying.lock"
        # Says which build the relay is, once it has got as far as serving.
        self.build = self.runtime / "build"
        # A link to the ssh-agent that some controller forwards now.
        self.ssh_agent = self.runtime / "ssh-agent"
        self.lane_socket = self.runtime / "lane.sock"
        # On every job's PATH. Each relay writes its own `orca-fleet` here, so the path outlasts upgrades.
        self.bin = self.state / "bin"
        self.database = self.state / "relay.db"
        self.jobs = self.state / "jobs"
        self.repositories = self.state / "repos"
        self.worktrees = self.state / "worktrees"

    def holder_socket(self, job_id: str) -> Path:
        return self.runtime / f"{job_id}.sock"
