"""The client's calls that start jobs."""

import os
from collections.abc import Mapping, Sequence

from orca_fleet.client import intent
from orca_fleet.client.agents import AgentCalls
from orca_fleet.client.intent import Argument
from orca_fleet.client.models import Job, Preference
from orca_proto import request_ids
from orca_proto.errors import Code, FleetError
from orca_proto.names import check_name
from orca_proto.v1.code_pb2_grpc import RepositoriesStub
from orca_proto.v1.run_pb2 import RunRequest


class StartCalls(AgentCalls):
    async def run(
        self,
        command: Sequence[Argument] = (),
        *,
        agent: str | None = None,
        prompt: str | None = None,
        draft: bool = False,
        yolo: bool = False,
        prefer: Preference | None = None,
        terminal: str | None = None,
        host: str | None = None,
        labels: Mapping[str, str] | None = None,
        name: str | None = None,
        replace: bool = False,
        cwd: Argument | None = None,
        repo: str | os.PathLike[str] | None = None,
        base: str | None = None,
        branch: str | None = None,
        env: Mapping[str, str] | None = None,
        refresh_env: bool = False,
        tty: bool = True,
        size: tuple[int, int] | None = None,
        log_limit: int | None = None,
        memory: int | None = None,
        request_id: str | None = None,
    ) -> Job:
        """Starts a command, or an `agent` with `command` as its further arguments.

        Inside a repository, or with `repo`, it runs in a new worktree on the host. With `terminal`, the
        agent starts in the shell of that job.
        """
        wanted = self.agent_intent(agent, prompt, draft=draft, yolo=yolo, prefer=prefer, terminal=terminal)
        if not command and not wanted:
            raise FleetError(
                Code.BAD_INPUT, "there is no command to run", "Put one after `--`, or add --agent."
            )
        if wanted and not tty:
            raise FleetError(Code.BAD_INPUT, "an agent needs a terminal", "Leave --no-tty out.")
        if terminal and any((host, labels, name, cwd, repo, base, branch)):
            raise FleetError(
                Code.BAD_INPUT,
                f"{terminal} has its name, host and folder already",
                "Leave those options out.",
            )
        if cwd is not None and repo is not None:
            raise FleetError(Code.BAD_INPUT, "--cwd and --repo each say where to run", "Give one of them.")
        if replace and name is None:
            raise FleetError(Code.BAD_INPUT, "--replace needs the name to reuse", "Add --name NAME.")
        if log_limit is not None and not intent.LEAST_LOG_LIMIT <= log_limit < 1 << 60:
            raise FleetError(
                Code.BAD_INPUT, f"a log limit is at least {intent.LEAST_LOG_LIMIT >> 10} KiB, and fits a disk"
            )
        if memory is not None and not 1 << 20 <= memory < 1 << 60:
            raise FleetError(Code.BAD_INPUT, "a memory cap is at least 1 MiB", "Write it as 512M or 2G.")
        if host is not None:
            check_name(host, "host")
        request = RunRequest(
            request_id=request_id or request_ids.generate(),
            name="" if name is None else check_name(name, "job"),
            labels=labels,
            replace=replace,
        )
        checkout = await intent.find_checkout(repo)
        project_host, project_env = intent.project_defaults(checkout)
        request.host = host or os.environ.get(intent.HOST_VARIABLE) or project_host
        request.intent.CopyFrom(intent.command(command, {**project_env, **(env or {})}, tty=tty, size=size))
        request.intent.log_limit, request.intent.refresh_env = log_limit or 0, refresh_env
        request.intent.memory_limit = memory or 0
        if wanted:
            request.intent.agent.CopyFrom(wanted)
        if terminal:
            return await self._start(request)
        await intent.set_workspace(request, checkout, cwd, base, branch, self._notice)
        try:
            return await self._start(request)
        except FleetError as error:
            if error.code != Code.CODE_MISSING or not checkout:
                raise
        from orca_machine import packs

        commit = request.intent.new_worktree.commit
        await self.connection.ask(
            lambda channel: packs.send(
                checkout.git, checkout.project, commit, RepositoriesStub(channel).ReceivePack()
            )
        )
        return await self._start(request)

    async def start_shell(
        self,
        where: str,
        command: Sequence[Argument],
        *,
        tty: bool,
        size: tuple[int, int] | None,
        request_id: str | None,
    ) -> Job:
        """Starts a login shell or `command`: at home on a host, or in a job's folder and environment."""
        request = RunRequest(
            request_id=request_id or request_ids.generate(),
            intent=intent.command(command, {}, tty=tty, size=size),
        )
        request.intent.shell = True
        if where in (host.name for host in await self.hosts()):
            request.host, request.intent.folder = where, b"~"
            return await self._start(request)
        try:
            request.intent.beside_job = (await self.job(where)).id
        except FleetError as error:
            raise FleetError(
                error.code, error.message.replace("no job", "no job or host"), error.hint
            ) from None
        return await self._start(request)

    async def _start(self, request: RunRequest) -> Job:
        return self._jobs(await self.connection.call(lambda stub: stub.StartJob(request)))[0]
