"""What one job adds to its sandbox: its own files and sockets, and its agent. Everything here blocks."""

import os
from collections.abc import Mapping
from pathlib import Path

from orca_proto.agent import Agent
from orca_relay.agents import registry, sandbox_home
from orca_relay.agents.adapters.shared.needs import Needs
from orca_relay.agents.status import spool
from orca_relay.holder.sandbox.start import Confinement
from orca_relay.jobs.job import Job
from orca_relay.paths import RelayPaths
from orca_relay.sandbox import user_paths
from orca_relay.sandbox.commands import Commands
from orca_relay.sandbox.mounts import Kind

# In the job's folder, which it can otherwise only read.
_WRITTEN_FOLDERS = ("hooks", "reports")
_WRITTEN_FILE = "stderr"


class Sandboxed:
    def __init__(self, paths: RelayPaths, job: Job, commands: Commands) -> None:
        self.commands = commands
        self._paths, self._job = paths, job
        self._mounts = commands.mounts()
        self._agent: Agent | None = None
        self._needs = Needs()

    @property
    def is_for_child(self) -> bool:
        """Whether a sandboxed job has chosen its arguments and its variables."""
        return bool(self._job.record.sandbox.given_by)

    def add_agent(
        self, agent: Agent, account: str, account_env: Mapping[str, str], edit: sandbox_home.Edit
    ) -> dict[str, str]:
        """`account_env` chooses its account on the host. Returns the variables that do so inside."""
        env = self.commands.trusted_env() | {**account_env}
        home = user_paths.home_of(env)
        env.setdefault("HOME", str(home))
        self._agent, self._needs = agent, sandbox_home.needs_of(agent, env)
        self._mounts.show(Path(word) for word in agent.command[1:] if os.path.isabs(word))
        if program := registry.locate(agent, env):
            self._mounts.show_program(program)
        sandbox_home.equip(self.commands.sandbox, self._mounts, agent, account, env, edit)
        return sandbox_home.account_env(agent, account, home)

    def base_env(self) -> dict[str, str]:
        moved = self._agent.account_variables if self._agent else ()
        return {
            name: value
            for name, value in self.commands.base_env(self._needs.variables).items()
            if name not in moved
        }

    def confinement(self) -> Confinement:
        paths, job, mounts = self._paths, self._job, self._mounts
        job.attachments.mkdir(0o700, parents=True, exist_ok=True)
        shown = [job.folder, job.attachments, paths.bin, *spool.files_of_hooks(paths)]
        if job.record.may_control:
            shown.append(paths.control_socket(job.record.id, sandboxed=True).parent)
            shown[-1].mkdir(0o700, exist_ok=True)
        for path in filter(Path.exists, shown):
            mounts.add(Kind.READ, path, path)
        for name in _WRITTEN_FOLDERS:
            (job.folder / name).mkdir(exist_ok=True)
        for path in filter(Path.exists, (job.folder / name for name in (*_WRITTEN_FOLDERS, _WRITTEN_FILE))):
            mounts.add(Kind.WRITE, path, path)
        return self.commands.confinement(mounts, paths.sandbox_door(job.record.id), self._needs.asks_at_start)
