"""Starting a job on a host, with its code, at most once.

The job's id derives from the request id, and our note of the start is on disk before it is sent. If the
link then fails, the next snapshot settles it: the job is there, or it never started and no longer can.
"""

import contextlib
import os
import re

from orca_controller.hosts.host import Host
from orca_controller.hosts.session import Session
from orca_controller.jobs import fan_out
from orca_controller.jobs.outcomes import together
from orca_controller.jobs.placing import Placer
from orca_controller.jobs.replacing import Replacement
from orca_controller.parts import Parts
from orca_controller.replicas.job_replicas import JobEntry
from orca_controller.repos import git_transfer, setup_output
from orca_controller.store.requests import Placement
from orca_machine.git import repository_settings
from orca_machine.git.transfer import Say
from orca_proto import names, rpc
from orca_proto.errors import NO_ANSWER, Code, FleetError
from orca_proto.names import LOCAL
from orca_proto.v1.controller_pb2 import Listing
from orca_proto.v1.model_pb2 import JobRecord
from orca_proto.v1.relay_pb2 import Receipt, StartJobRequest
from orca_proto.v1.run_pb2 import RunRequest

# A start is sent again over a link that comes back at once. Past this, the caller decides.
_ATTEMPTS = 3


def default_name(request: RunRequest, job_id: str) -> str:
    intent = request.intent
    program = b"shell" if intent.shell else os.path.basename(next(iter(intent.argv), b""))
    agents = {each.agent for each in request.fan_out.agents} or {intent.agent.agent}
    command = "-".join(sorted(agents)).encode() or program
    stem = re.sub(rb"[^A-Za-z0-9]+", b"-", command)[:20].strip(b"-").decode()
    return f"{stem or 'job'}-{job_id[:6]}"


class Starter:
    def __init__(self, parts: Parts) -> None:
        self._hosts = parts.hosts
        self._replicas = parts.replicas
        self._requests = parts.requests
        self._control = parts.control
        self._repositories = parts.repositories
        self._grants = parts.grants
        self._placer = Placer(parts)

    async def start(self, request: RunRequest, say: Say = lambda _: None) -> Listing:
        """`say` hears of the progress of transfers and of setup commands."""
        payload = RunRequest()
        payload.CopyFrom(request)
        payload.intent.ClearField("size")  # a repeat may come from another terminal
        repository_settings.leave_out(payload.intent.new_worktree)
        return await self._requests.once(
            request.request_id,
            payload,
            lambda: self._place(request),
            lambda placed: self._start_all(request, placed, say),
        )

    async def _place(self, request: RunRequest) -> Placement:
        if request.name:
            names.check_name(request.name, "job")
            if not self._replaceable(request):
                self._hosts.check_name_free(request.name)
        if not request.HasField("fan_out"):
            return [(await self._placer.one(request), self._requests.derive(request.request_id))]
        hosts = await self._placer.several(request)
        for number in range(1, len(hosts) + 1):
            one = fan_out.member(request, self._group(request), number)
            if not self._replaceable(one):
                self._hosts.check_name_free(one.name)
        return [(host, self._requests.derive(request.request_id, str(n))) for n, host in enumerate(hosts, 1)]

    def _group(self, request: RunRequest) -> str:
        return request.name or default_name(request, self._requests.derive(request.request_id))

    def _holders(self, request: RunRequest) -> list[JobEntry]:
        return self._replicas.named(request.name) or self._replicas.group(request.name)

    def _replaceable(self, request: RunRequest) -> bool:
        holders = self._holders(request) if request.replace else []
        return bool(holders) and all(each.exited for each in holders)

    async def _start_all(self, request: RunRequest, placed: Placement, say: Say) -> Listing:
        wanted = request.intent.new_worktree
        if wanted.commit and not wanted.project.clone:
            await git_transfer.check_present(self._repositories, wanted)
        replacement, new = Replacement(self._control, request), {job for _, job in placed}
        async with replacement.undone_on_failure():
            if request.replace:
                await replacement.set_aside(self._replaced(request, len(placed)), new)
            if request.HasField("fan_out"):
                listing = await self._start_group(request, placed, say)
            else:
                notices = await self._start(request, *placed[0], "", say)
                listing = self._hosts.listing(filter(None, [self._replicas.get(*placed[0])]), notices)
        await (replacement.put_back() if listing.HasField("error") else replacement.finish())
        listing.notices.extend(replacement.notices)
        return listing

    def _replaced(self, request: RunRequest, count: int) -> list[JobEntry]:
        """Those that have the name, or the name of one of a new group's jobs."""
        numbers = range(1, count + 1) if request.HasField("fan_out") else ()
        members = (fan_out.member(request, self._group(request), number) for number in numbers)
        return [entry for each in (request, *members) for entry in self._holders(each)]

    async def _start_group(self, request: RunRequest, placed: Placement, say: Say) -> Listing:
        group = self._group(request)

        async def start(number: int, host: str, job_id: str) -> list[str]:
            one = fan_out.member(request, group, number)
            try:
                return await self._start(one, host, job_id, group, say)
            except FleetError as error:
                raise FleetError(error.code, f"{one.name}: {error.message}", error.hint) from None

        answer = await together(start(number, *each) for number, each in enumerate(placed, 1))
        started = self._started(placed)
        if answer.HasField("error"):
            which = ", ".join(each.record.name for each in started)
            answer.error.message += (
                f"\n  {len(started)} of {len(placed)} jobs started{': ' * bool(which)}{which}"
            )
        listing = self._hosts.listing(started, dict.fromkeys(answer.notices))
        answer.ClearField("notices")
        listing.MergeFrom(answer)
        return listing

    def _started(self, placed: Placement) -> list[JobEntry]:
        return [entry for host, job in placed if (entry := self._replicas.get(host, job)) and entry.begun]

    async def _start(
        self, request: RunRequest, host_name: str, job_id: str, group: str, say: Say
    ) -> list[str]:
        host = self._hosts.get(host_name)
        order = self._order(request, host, job_id)
        order.group = group
        try:
            session = await host.reach()
        except FleetError:
            if self._replicas.get(host_name, job_id):  # this is a repeat, and the first was sent
                raise _unsettled(request, host, order) from None
            raise
        for attempts_left in reversed(range(_ATTEMPTS)):
            entry = self._expect(host, order)
            try:
                await self._replicas.save(entry)
                await self._grants.give(host.name, order.job, order.intent)
                receipt = await self._send(session, order, say)
                await session.caught_up(receipt)
            except Exception as cause:
                if (error := rpc.explain(cause)).code not in NO_ANSWER:
                    if not entry.confirmed:
                        self._replicas.remove(entry)
                    raise error from None
                if not attempts_left or not (again := await _next_session(host, session)):
                    break
                if entry.removed and entry.stop_grace is not None:
                    raise FleetError(Code.FAILED, f"{order.name} was stopped before it had started") from None
                session = again
            else:
                if entry.confirmed:
                    return [f"{host.name}: {each}" for each in receipt.notices]
                self._replicas.remove(entry)
                raise FleetError(
                    Code.NOT_FOUND, f"this request started {order.name}, which has since been removed"
                )
        raise _unsettled(request, host, order)

    def _order(self, request: RunRequest, host: Host, job_id: str) -> StartJobRequest:
        name = request.name or default_name(request, job_id)
        order = StartJobRequest(
            job=job_id, name=name, unnamed=not request.name, replace=request.replace, intent=request.intent
        )
        intent = order.intent
        if intent.beside_job:
            intent.beside_job = self._replicas.resolve(intent.beside_job).record.id
        elif intent.WhichOneof("workspace") in ("new_worktree", "worktree"):
            pass
        elif host.name == LOCAL and not intent.folder.startswith(b"~"):
            intent.folder = os.path.join(request.caller_folder, intent.folder)
        elif intent.agent.agent and not intent.WhichOneof("workspace"):
            raise FleetError(
                Code.BAD_INPUT,
                f"outside a repository, an agent on {host.name} needs to be told its folder",
                "Add --cwd DIR, or run it from a git repository.",
            )
        return order

    def _expect(self, host: Host, order: StartJobRequest) -> JobEntry:
        if entry := self._replicas.get(host.name, order.job):
            return entry
        # A group that is being replaced keeps its name until this job has started.
        if not (order.replace and self._replicas.group(order.name)):
            self._hosts.check_name_free(order.name)
        command = [names.shown(argument[:100]) for argument in order.intent.argv[:20]]
        record = JobRecord(
            id=order.job,
            name=order.name,
            command=command,
            tty=order.intent.tty,
            shell=order.intent.shell,
            agent=order.intent.agent.agent,
            group=order.group,
            parent=order.intent.parent,
        )
        return self._replicas.expect(host, record)

    async def _send(self, session: Session, order: StartJobRequest, say: Say) -> Receipt:
        async with setup_output.shown(session, order, say):
            return await git_transfer.with_code(
                self._repositories,
                session,
                order.intent.new_worktree,
                lambda: session.stub.StartJob(order, metadata=session.metadata),
                say,
            )


async def _next_session(host: Host, lost: Session) -> Session | None:
    await host.changes.until(lambda: host.session is not lost, 1)
    with contextlib.suppress(FleetError):
        return await host.reach()
    return None


def _unsettled(request: RunRequest, host: Host, order: StartJobRequest) -> FleetError:
    return FleetError(
        Code.OUTCOME_UNKNOWN,
        f"the link to {host.name} was lost, so {order.name} may or may not have started",
        f"`orca-fleet ps` will tell once it is back. "
        f"To try again safely, add --request-id {request.request_id}",
    )
