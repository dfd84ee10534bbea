"""Starting a job on a host, with its code, at most once.

The job's id derives from the request id, and our note of the start is on disk before it is sent. If the
link then fails, the next snapshot decides it: the job is there, or it never started and no longer can.
"""

import contextlib
import copy
import os
from collections.abc import AsyncIterator, Collection, Iterable
from dataclasses import dataclass

from orca_controller.hosts.host import Host
from orca_controller.hosts.session import Session
from orca_controller.jobs import fan_out, placement
from orca_controller.jobs.control import JobControl, gather_outcomes
from orca_controller.jobs.grants import Grants
from orca_controller.jobs.naming import default_name
from orca_controller.jobs.uploads import Uploads
from orca_controller.replicas.catalog import Catalog
from orca_controller.replicas.job_replicas import JobEntry, JobReplicas
from orca_controller.repos import setup_output
from orca_controller.repos.repositories import Repositories
from orca_controller.store.requests import Placement, Requests
from orca_machine.git import repository_settings
from orca_machine.git.transfer import Say
from orca_proto import attachments, rpc
from orca_proto.errors import NO_ANSWER, Code, FleetError
from orca_proto.names import LOCAL, check_name, shown
from orca_proto.v1.agent_calls_pb2 import LaunchRequest
from orca_proto.v1.controller_pb2 import Listing
from orca_proto.v1.model_pb2 import JobRecord
from orca_proto.v1.relay_pb2 import Receipt, RemoveJobRequest, SetAsideRequest, StartJobRequest
from orca_proto.v1.run_pb2 import RunRequest

# A start is sent again over a link that comes back at once. Past this, the caller decides.
_ATTEMPTS = 3


class _Replacement:
    """`run --replace`: the jobs that have the name give it up, and go only once the new ones have started."""

    def __init__(self, control: JobControl, request: RunRequest) -> None:
        self.notices: list[str] = []
        self._control = control
        self._request = request
        self._aside: list[tuple[JobEntry, SetAsideRequest]] = []

    async def set_aside(self, holders: Iterable[JobEntry], spared: Collection[str]) -> None:
        for old in dict.fromkeys(holders):
            if old.exited and old.record.id not in spared:
                # A worktree stays if it was not made for that job, or if the new job asks for it.
                tree = old.record.worktree
                with_worktree = tree.id == old.record.id and tree.name != self._request.intent.worktree
                name = old.record.name.removesuffix(f".{old.record.id[:6]}")  # a repeat finds it renamed
                aside = SetAsideRequest(job=old.record.id, name=name, worktree=with_worktree)
                await _set_aside(old, aside)
                self._aside.append((old, aside))

    @contextlib.asynccontextmanager
    async def undone_on_failure(self) -> AsyncIterator[None]:
        try:
            yield
        except FleetError as error:
            await self.put_back()
            error.message = "\n  ".join([error.message, *self.notices])
            raise

    async def put_back(self) -> None:
        for old, aside in self._aside:
            aside.undo = True
            try:
                await _set_aside(old, aside)
            except FleetError:
                self.notices.append(f"the earlier {aside.name} stays, as {old.record.name}")

    async def finish(self) -> None:
        for old, aside in self._aside:
            removal = RemoveJobRequest(worktree=aside.worktree)
            try:
                self.notices += await self._control.remove_one(old, self._request.request_id, removal)
            except FleetError as error:
                self.notices.append(f"the earlier {aside.name} stays, as {old.record.name}: {error.message}")


async def _set_aside(old: JobEntry, aside: SetAsideRequest) -> None:
    session = await old.host.reach()
    await session.applied(session.jobs.SetAside(aside))


@dataclass
class Starter:
    catalog: Catalog
    replicas: JobReplicas
    requests: Requests
    repositories: Repositories
    control: JobControl
    grants: Grants
    uploads: Uploads

    async def start(self, request: RunRequest, say: Say) -> Listing:
        """`say` is told the progress of transfers and of setup commands."""
        self.uploads.check_kept(request.files)
        listing = await self._start_once(request, say)
        self.uploads.delete(request.files)
        return listing

    async def _start_once(self, request: RunRequest, say: Say) -> Listing:
        payload = copy.deepcopy(request)
        payload.intent.ClearField("size")  # a repeat may come from another terminal
        if terminal := request.intent.agent.terminal:
            launch = LaunchRequest(request_id=request.request_id, job=terminal, intent=payload.intent)
            if request.files:
                entry = self.replicas.resolve(terminal)
                await self.uploads.send(await entry.host.reach(), entry.record.id, request.files)
                launch.intent.agent.prompt = attachments.listed(launch.intent.agent.prompt, request.files)
            return await self.control.forward(launch, lambda relay: relay.agents.LaunchInTerminal)
        repository_settings.leave_out(payload.intent.new_worktree)
        return await self.requests.once(
            request.request_id,
            payload,
            Listing,
            lambda placed: self._start_all(request, placed, say),
            lambda: self._place(request),
        )

    async def _place(self, request: RunRequest) -> Placement:
        if request.name:
            check_name(request.name, "job")
            if not self._replaceable(request):
                self.catalog.check_name_free(request.name)
        if not request.HasField("fan_out"):
            return [
                (await placement.host_for(self.catalog, request), self.requests.derive(request.request_id))
            ]
        hosts = await placement.hosts_for_fan_out(self.catalog, request)
        for number in range(1, len(hosts) + 1):
            one = fan_out.member(request, self._group(request), number)
            if not self._replaceable(one):
                self.catalog.check_name_free(one.name)
        return [(host, self.requests.derive(request.request_id, str(n))) for n, host in enumerate(hosts, 1)]

    def _group(self, request: RunRequest) -> str:
        return request.name or default_name(request, self.requests.derive(request.request_id))

    def _name_holders(self, request: RunRequest) -> list[JobEntry]:
        return self.replicas.named(request.name) or self.replicas.group(request.name)

    def _replaceable(self, request: RunRequest) -> bool:
        holders = self._name_holders(request) if request.replace else []
        return bool(holders) and all(each.exited for each in holders)

    async def _start_all(self, request: RunRequest, placed: Placement, say: Say) -> Listing:
        wanted = request.intent.new_worktree
        if wanted.commit and not wanted.project.clone:
            await self.repositories.check_present(wanted)
        replacement, new = _Replacement(self.control, request), {job for _, job in placed}
        async with replacement.undone_on_failure():
            if request.replace:
                await replacement.set_aside(self._replaced(request, len(placed)), new)
            if request.HasField("fan_out"):
                listing = await self._start_group(request, placed, say)
            else:
                notices = await self._start(request, *placed[0], "", say)
                listing = self.catalog.of_jobs(self.replicas.placed(placed), notices)
        await (replacement.put_back() if listing.HasField("error") else replacement.finish())
        listing.notices.extend(replacement.notices)
        return listing

    def _replaced(self, request: RunRequest, count: int) -> list[JobEntry]:
        """The jobs that have the name, or the name of one of a new group's jobs."""
        numbers = range(1, count + 1) if request.HasField("fan_out") else ()
        members = (fan_out.member(request, self._group(request), number) for number in numbers)
        return [entry for each in (request, *members) for entry in self._name_holders(each)]

    async def _start_group(self, request: RunRequest, placed: Placement, say: Say) -> Listing:
        group = self._group(request)

        async def start(number: int, host: str, job_id: str) -> list[str]:
            one = fan_out.member(request, group, number)
            try:
                return await self._start(one, host, job_id, group, say)
            except FleetError as error:
                raise FleetError(error.code, f"{one.name}: {error.message}", error.hint) from None

        answer = await gather_outcomes(start(number, *each) for number, each in enumerate(placed, 1))
        started = [entry for entry in self.replicas.placed(placed) if entry.begun]
        if answer.HasField("error"):
            answer.error.message += f"\n  {len(started)} of {len(placed)} jobs started"
            if started:
                answer.error.message += ": " + ", ".join(entry.record.name for entry in started)
        answer.notices[:] = list(dict.fromkeys(answer.notices))
        answer.MergeFrom(self.catalog.of_jobs(started))
        return answer

    async def _start(
        self, request: RunRequest, host_name: str, job_id: str, group: str, say: Say
    ) -> list[str]:
        host = self.catalog.hosts.get(host_name)
        start = self._relay_request(request, host, job_id)
        start.group = group
        try:
            session = await host.reach()
        except FleetError:
            if self.replicas.get(host_name, job_id):  # this is a repeat, and the first was sent
                raise _outcome_unknown(request, host, start) from None
            raise
        if start.intent.restart or start.intent.HasField("check"):
            session.require("--check or --restart")
        if request.files:
            await self.uploads.send(session, job_id, request.files, before_start=True)
            start.intent.agent.prompt = attachments.listed(start.intent.agent.prompt, request.files)
        for attempts_left in reversed(range(_ATTEMPTS)):
            entry = self._expect(host, start)
            try:
                session.require_for(start.intent)
                await self.replicas.save(entry)
                await self.grants.give(host.name, start.job, start.intent)
                receipt = await self._send(session, start, say)
                await session.caught_up(receipt)
            except Exception as cause:
                if (error := rpc.explain(cause)).code not in NO_ANSWER:
                    if not entry.confirmed:
                        self.replicas.remove(entry)
                    raise error from None
                if not attempts_left or not (again := await _next_session(host, session)):
                    break
                if entry.removed and entry.stop_grace is not None:
                    raise FleetError(Code.FAILED, f"{start.name} was stopped before it had started") from None
                session = again
            else:
                if entry.confirmed:
                    return session.notices(receipt)
                self.replicas.remove(entry)
                raise FleetError(
                    Code.NOT_FOUND, f"this request started {start.name}, which has since been removed"
                )
        raise _outcome_unknown(request, host, start)

    def _relay_request(self, request: RunRequest, host: Host, job_id: str) -> StartJobRequest:
        name = request.name or default_name(request, job_id)
        start = StartJobRequest(
            job=job_id, name=name, unnamed=not request.name, replace=request.replace, intent=request.intent
        )
        intent = start.intent
        if intent.WhichOneof("workspace") in ("new_worktree", "worktree"):
            return start
        if intent.beside_job:
            intent.beside_job = self.replicas.resolve(intent.beside_job).record.id
        elif host.name == LOCAL and not intent.folder.startswith(b"~"):
            intent.folder = os.path.join(request.caller_folder, intent.folder)
        elif intent.agent.agent and not intent.WhichOneof("workspace"):
            raise FleetError(
                Code.BAD_INPUT,
                f"outside a repository, an agent on {host.name} needs to be told its folder",
                "Add --cwd DIR, or run it from a git repository.",
            )
        return start

    def _expect(self, host: Host, start: StartJobRequest) -> JobEntry:
        if entry := self.replicas.get(host.name, start.job):
            return entry
        # A group that is being replaced keeps its name until this job has started.
        if not (start.replace and self.replicas.group(start.name)):
            self.catalog.check_name_free(start.name)
        command = [shown(argument[:100]) for argument in start.intent.argv[:20]]
        record = JobRecord(
            id=start.job,
            name=start.name,
            command=command,
            tty=start.intent.tty,
            shell=start.intent.shell,
            agent=start.intent.agent.agent,
            group=start.group,
            parent=start.intent.parent,
        )
        return self.replicas.expect(host, record)

    async def _send(self, session: Session, start: StartJobRequest, say: Say) -> Receipt:
        async with setup_output.relayed(session, start, say):
            return await self.repositories.call_with_code(
                session, start.intent.new_worktree, lambda: session.jobs.StartJob(start), say
            )


async def _next_session(host: Host, lost: Session) -> Session | None:
    await host.changes.until(lambda: host.session is not lost, 1)
    with contextlib.suppress(FleetError):
        return await host.reach()
    return None


def _outcome_unknown(request: RunRequest, host: Host, start: StartJobRequest) -> FleetError:
    return FleetError(
        Code.OUTCOME_UNKNOWN,
        f"the link to {host.name} was lost, so {start.name} may or may not have started",
        f"`orca-fleet ps` will tell once it is back. "
        f"To try again safely, add --request-id {request.request_id}",
    )
