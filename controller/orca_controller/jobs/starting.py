"""Starting a job on a host, with its code, at most once.

The job's id derives from the request id, and our note of the start is on disk before it is sent. If the
link then fails, the next snapshot settles it: the job is there, or it never started and no longer can.
"""

import contextlib
import os
import re

from orca_controller.agents import inventory
from orca_controller.hosts.host import REACH_SECONDS, Host
from orca_controller.hosts.session import Session
from orca_controller.jobs import placement
from orca_controller.jobs.ledger import Entry
from orca_controller.parts import Parts
from orca_controller.requests import Placement
from orca_machine import packs
from orca_proto import names, rpc
from orca_proto.errors import NO_ANSWER, Code, FleetError
from orca_proto.names import LOCAL
from orca_proto.v1 import hosts_pb2
from orca_proto.v1.code_pb2_grpc import RelayRepositoriesStub
from orca_proto.v1.controller_pb2 import Listing
from orca_proto.v1.hosts_pb2 import CONTACT_CONNECTED, CONTACT_CONNECTING
from orca_proto.v1.model_pb2 import JobRecord
from orca_proto.v1.relay_pb2 import Receipt, RemoveJobRequest, StartJobRequest
from orca_proto.v1.run_pb2 import RunRequest
from orca_proto.v1.workspace_pb2 import NewWorktree

# A start is sent again over a link that comes back at once. Past this, the caller decides.
_ATTEMPTS = 3


def default_name(request: RunRequest, job_id: str) -> str:
    intent = request.intent
    program = b"shell" if intent.shell else os.path.basename(next(iter(intent.argv), b""))
    command = intent.agent.agent.encode() or program
    stem = re.sub(rb"[^A-Za-z0-9]+", b"-", command)[:20].strip(b"-").decode()
    return f"{stem or 'job'}-{job_id[:6]}"


class Starter:
    def __init__(self, parts: Parts) -> None:
        self._hosts = parts.hosts
        self._ledger = parts.ledger
        self._requests = parts.requests
        self._control = parts.control
        self._repositories = parts.repositories

    async def start(self, request: RunRequest) -> Listing:
        payload = RunRequest()
        payload.CopyFrom(request)
        payload.intent.ClearField("size")  # a repeat may come from another terminal
        return await self._requests.once(
            request.request_id,
            payload,
            lambda: self._place(request),
            lambda placed: self._start(request, *placed[0]),
        )

    async def _place(self, request: RunRequest) -> Placement:
        if request.name:
            names.check_name(request.name, "job")
            if not self._replaceable(request):
                self._hosts.check_name_free(request.name)
        if request.intent.beside_job:
            host = self._ledger.resolve(request.intent.beside_job).host.name
        elif request.host:
            host = request.host
            if not placement.has_labels(self._hosts.view(self._hosts.get(host)), request.labels):
                raise FleetError(
                    Code.BAD_INPUT, f"{host} lacks the labels {placement.describe(request.labels)}"
                )
        else:
            host = await self._choose(request)
        return [(host, self._requests.derive(request.request_id))]

    async def _choose(self, request: RunRequest) -> str:
        def views() -> list[hosts_pb2.Host]:
            return placement.candidates([self._hosts.view(host) for host in self._hosts], request.labels)

        def decidable() -> bool:
            contacts = {view.contact for view in views()}
            return CONTACT_CONNECTED in contacts or CONTACT_CONNECTING not in contacts

        await self._hosts.wake()
        await self._ledger.changes.until(decidable, REACH_SECONDS)
        # With nowhere else to go there is nothing to place, and slots bound only placement.
        if [view.name for view in views()] == [LOCAL]:
            return LOCAL
        return placement.choose(await inventory.having(request.intent.agent, views(), self._hosts))

    def _replaceable(self, request: RunRequest) -> Entry | None:
        holders = self._ledger.named(request.name) if request.replace else []
        return holders[0] if len(holders) == 1 and holders[0].exited else None

    async def _start(self, request: RunRequest, host_name: str, job_id: str) -> Listing:
        host = self._hosts.get(host_name)
        order = self._order(request, host, job_id)
        if order.intent.HasField("new_worktree"):
            await self._check_code(order.intent.new_worktree)
        try:
            session = await host.reach()
        except FleetError:
            if self._ledger.get(host_name, job_id):  # this is a repeat, and the first was sent
                raise _unsettled(request, host, order) from None
            raise
        if (old := self._replaceable(request)) and old.record.id != job_id:
            await self._control.remove_one(
                old, request.request_id, RemoveJobRequest(worktree=True, branch=True)
            )
        for attempts_left in reversed(range(_ATTEMPTS)):
            entry = self._expect(host, order)
            try:
                await self._ledger.save(entry)
                receipt = await self._send(session, order)
                await session.caught_up(receipt)
            except FleetError as error:
                if error.code not in NO_ANSWER:
                    if not entry.confirmed:
                        self._ledger.remove(entry)
                    raise
                if not attempts_left or not (again := await _next_session(host, session)):
                    break
                if entry.removed and entry.stop_grace is not None:
                    raise FleetError(Code.FAILED, f"{order.name} was stopped before it had started") from None
                session = again
            else:
                if entry.confirmed:
                    return self._hosts.listing([entry], (f"{host.name}: {each}" for each in receipt.notices))
                self._ledger.remove(entry)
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
            intent.beside_job = self._ledger.resolve(intent.beside_job).record.id
        elif (
            host.name == LOCAL and not intent.HasField("new_worktree") and not intent.folder.startswith(b"~")
        ):
            intent.folder = os.path.join(request.caller_folder, intent.folder)
        elif intent.agent.agent and not intent.WhichOneof("workspace"):
            raise FleetError(
                Code.BAD_INPUT,
                f"outside a repository, an agent on {host.name} needs to be told its folder",
                "Add --cwd DIR, or run it from a git repository.",
            )
        return order

    def _expect(self, host: Host, order: StartJobRequest) -> Entry:
        if entry := self._ledger.get(host.name, order.job):
            return entry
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
        )
        return self._ledger.expect(host, record)

    async def _check_code(self, wanted: NewWorktree) -> None:
        bare = packs.repository(self._repositories, wanted.project)
        if not bare.folder.exists() or not await bare.commit_of(packs.base_ref(wanted.commit)):
            raise FleetError(Code.CODE_MISSING, f"the controller lacks the commit {wanted.commit}")

    async def _send(self, session: Session, order: StartJobRequest) -> Receipt:
        with session.calling():
            try:
                with rpc.calling("the relay"):
                    return await session.stub.StartJob(order, metadata=session.metadata)
            except FleetError as error:
                if error.code != Code.CODE_MISSING or not order.intent.HasField("new_worktree"):
                    raise
            wanted = order.intent.new_worktree
            bare = packs.repository(self._repositories, wanted.project)
            async with session.sending_code[wanted.project.id]:
                call = RelayRepositoriesStub(session.channel).ReceivePack(metadata=session.metadata)
                await packs.send(bare, wanted.project, wanted.commit, call, session.credit)
            return await session.stub.StartJob(order, metadata=session.metadata)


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
