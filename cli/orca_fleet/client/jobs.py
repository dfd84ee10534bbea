"""The client's calls that start, change and list jobs."""

import os
from collections.abc import Mapping, Sequence

from orca_fleet.client import convert, intent, keys
from orca_fleet.client.hosts import HostCalls
from orca_fleet.client.intent import Argument
from orca_fleet.client.models import Host, Job, PartialFailure
from orca_proto import request_ids, rpc
from orca_proto.errors import Code, FleetError
from orca_proto.names import check_name
from orca_proto.v1.controller_pb2 import Listing, ListRequest, RemoveRequest, RunRequest, StopRequest
from orca_proto.v1.model_pb2 import InputRequest, ScreenRequest, SignalRequest


class JobCalls(HostCalls):
    async def run(
        self,
        command: Sequence[Argument],
        *,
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
        request_id: str | None = None,
    ) -> Job:
        """Starts a command. Inside a repository, or with `repo`, it runs in a new worktree on the host."""
        if not command:
            raise FleetError(Code.BAD_INPUT, "there is no command to run", "Put one after `--`.")
        if cwd is not None and repo is not None:
            raise FleetError(Code.BAD_INPUT, "--cwd and --repo each say where to run", "Give one of them.")
        if replace and name is None:
            raise FleetError(Code.BAD_INPUT, "--replace needs the name to reuse", "Add --name NAME.")
        if log_limit is not None and not intent.LEAST_LOG_LIMIT <= log_limit < 1 << 60:
            raise FleetError(
                Code.BAD_INPUT, f"a log limit is at least {intent.LEAST_LOG_LIMIT >> 10} KiB, and fits a disk"
            )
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
        await intent.set_workspace(request, checkout, cwd, base, branch, self._notice)
        try:
            return await self._start(request)
        except FleetError as error:
            if error.code != Code.CODE_MISSING or not checkout:
                raise
        from orca_machine import packs

        commit = request.intent.new_worktree.commit
        await self.connection.call(
            lambda stub: packs.send(checkout.git, checkout.project, commit, stub.ReceivePack())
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

    async def jobs(self, *, all: bool = False, host: str | None = None) -> list[Job]:
        """What has not exited, and what exited in the last day; with `all`, older ones too."""
        return (await self.overview(all=all, host=host))[0]

    async def overview(self, *, all: bool, host: str | None) -> tuple[list[Job], list[Host]]:
        """The jobs, and the hosts as they were at that same moment."""
        return await self.listing(ListRequest(all=all, host=host or ""))

    async def job(self, job: str) -> Job:
        """By its whole name, or its id or a unique prefix of that."""
        return (await self.listing(ListRequest(jobs=[job])))[0][0]

    async def send(
        self,
        job: str,
        text: str | bytes = b"",
        *,
        keys: Sequence[str] = (),
        enter: bool = False,
        eof: bool = False,
        request_id: str | None = None,
    ) -> Job:
        """Types `text`, then the named keys, then Enter. `eof` then ends the job's input."""
        request = InputRequest(
            request_id=request_id or request_ids.generate(),
            job=job,
            data=os.fsencode(text) + await self._encode_keys(job, [*keys, *["enter"] * enter]),
            eof=eof,
        )
        return self._jobs(await self.connection.call(lambda stub: stub.SendInput(request)))[0]

    async def signal(self, job: str, name: str, *, request_id: str | None = None) -> Job:
        """Sends a signal, such as "INT" or "SIGUSR1", to the job's process group."""
        request = SignalRequest(
            request_id=request_id or request_ids.generate(),
            job=job,
            signal=f"SIG{name.upper().removeprefix('SIG')}",
        )
        return self._jobs(await self.connection.call(lambda stub: stub.SignalJob(request)))[0]

    async def stop(self, *jobs: str, grace: float | None = None, request_id: str | None = None) -> list[Job]:
        """Ends every process of the jobs. If a host is down, the stop is kept and this raises."""
        request = StopRequest(request_id=request_id or request_ids.generate(), jobs=jobs, grace=grace)
        return self._jobs(await self.connection.call(lambda stub: stub.StopJobs(request)))

    async def remove(
        self,
        *jobs: str,
        stop: bool = False,
        worktree: bool = False,
        force: bool = False,
        request_id: str | None = None,
    ) -> list[Job]:
        """Removes exited jobs and their logs. `worktree` removes that too; `force`, even with work in it."""
        request = RemoveRequest(
            request_id=request_id or request_ids.generate(),
            jobs=jobs,
            stop=stop,
            worktree=worktree,
            force=force,
        )
        return self._jobs(await self.connection.call(lambda stub: stub.RemoveJobs(request)))

    async def remove_if_alone(self, job: str) -> None:
        """Removes an exited job, unless that would end something that it left running, as with nohup."""
        request = RemoveRequest(request_id=request_ids.generate(), jobs=[job], spare_leftovers=True)
        self._jobs(await self.connection.call(lambda stub: stub.RemoveJobs(request)))

    async def _start(self, request: RunRequest) -> Job:
        return self._jobs(await self.connection.call(lambda stub: stub.StartJob(request)))[0]

    async def _encode_keys(self, job: str, names: list[str]) -> bytes:
        typed = b"".join(map(keys.encode, names))
        if typed and (await self.job(job)).mode == "pipes":
            return typed.replace(b"\r", b"\n")
        if any(map(keys.follows_cursor_mode, names)):
            screen = await self.connection.call(lambda stub: stub.ReadScreen(ScreenRequest(job=job)))
            return b"".join(
                keys.encode(name, application_cursor_keys=screen.application_cursor_keys) for name in names
            )
        return typed

    def _jobs(self, answer: Listing) -> list[Job]:
        for notice in answer.notices:
            self._notice(notice)
        jobs = list(map(convert.job, answer.jobs))
        if answer.HasField("error"):
            raise PartialFailure(rpc.from_wire(answer.error), jobs)
        return jobs
