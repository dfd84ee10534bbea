"""Moving a job to another host. The two relays record each stage, so nothing is kept here.

    preparing            the source holds the lease for the move, and the target says if it could start it
    old owner stopped    its work and its conversation are carried over
    new owner proving    the target starts it
    recovering           that was not answered, so the target is asked again, for as long as it takes
    manual recovery      the target is no host of ours any more, and only a person can say

A move that breaks off before the target may have started anything is undone. After that the target decides.
"""

import asyncio
import contextlib
import logging
from collections import defaultdict
from collections.abc import AsyncGenerator
from functools import partial

from orca_controller.conversations.queries import call, stub
from orca_controller.hosts.host import Host
from orca_controller.hosts.session import Session
from orca_controller.parts import Parts
from orca_controller.replicas.job_replicas import JobEntry
from orca_controller.repos import git_transfer as code
from orca_controller.store.requests import Placement
from orca_machine.bundles import is_newer
from orca_machine.git import packs, submodule_pins
from orca_machine.git.run import Git, some
from orca_machine.git.transfer import Say
from orca_proto import names, request_ids
from orca_proto.errors import NO_ANSWER, Code, FleetError
from orca_proto.side_commits import commits_of
from orca_proto.v1 import agents_pb2 as wire
from orca_proto.v1.controller_pb2 import Listing
from orca_proto.v1.conversations_pb2 import HandoffOrder, MoveRequest, Parcel, ParcelPiece
from orca_proto.v1.model_pb2 import JobRecord
from orca_proto.v1.relay_pb2 import Receipt
from orca_proto.v1.workspace_pb2 import Project

log = logging.getLogger(__name__)

# Between tries to settle a move that broke off.
_SETTLE_SECONDS = 1.0
# An earlier relay neither hands a job's prompts over nor takes them.
_CARRIES_PROMPTS = "0.2.0"


def for_target(parcel: Parcel, request: MoveRequest, entry: JobEntry, handoff: wire.Handoff) -> Parcel:
    """The source has a say in how its own job goes on, and in nothing else on the target."""
    intent, wanted = parcel.intent, parcel.intent.agent
    for name in ("task", "control", "parent", "workspace", "shell"):
        intent.ClearField(name)
    wanted.rows.CopyFrom(request.rows)
    wanted.agent, wanted.terminal, wanted.prompt = entry.record.agent, "", ""
    wanted.account = request.account or wanted.account
    origin = wanted.resumption.origin
    origin.project.clone, origin.copy_from = b"", b""
    origin.ClearField("copy")
    for submodule in origin.submodules:
        submodule.project.clone = b""
    parcel.handoff.CopyFrom(handoff)
    if request.folder:
        intent.folder, parcel.worktree, wanted.resumption.subfolder = request.folder, "", b""
    return parcel


def _check_version(host: str, version: str) -> None:
    """Also for a job with no prompt queued, as one may come before the agent has stopped."""
    if is_newer(_CARRIES_PROMPTS, version):
        raise FleetError(
            Code.FAILED,
            f"the relay of {host} is version {names.printable(version)}, which would lose queued prompts",
            f"Run `orca-fleet hosts upgrade {host}` first. Its jobs keep running.",
        )


class Mover:
    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._own = request_ids.derive(parts.store.controller_id)
        self._driving: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._recovering: set[str] = set()

    async def move(self, request: MoveRequest, say: Say) -> Listing:
        parts, own, is_repeat = self._parts, self._parts.requests.derive(request.request_id), True

        async def place() -> Placement:
            nonlocal is_repeat
            await parts.hosts.wake()
            entry, target, is_repeat = (
                parts.replicas.resolve(request.job),
                parts.hosts.get(request.host),
                False,
            )
            _check(entry, target, request)
            await asyncio.gather(entry.host.reach(), target.reach())
            return [(entry.host.name, entry.record.id), (target.name, own)]

        async def work(placed: Placement) -> Listing:
            entry, target = parts.replicas.get(*placed[0]), parts.hosts.get(placed[1][0])
            if not entry:
                raise FleetError(Code.NOT_FOUND, "the job that this request was for has been removed")
            handoff = wire.Handoff(
                id=own, controller=self._own, target=target.name, relay=target.config.relay_id
            )
            order = HandoffOrder(job=entry.record.id, handoff=handoff)
            async with self._driving[own]:
                notices = await self._drive(entry, target, order, None if is_repeat else request, say)
            return parts.hosts.listing(filter(None, [parts.replicas.get(*placed[1])]), notices)

        return await parts.requests.once(request.request_id, request, place, work)

    async def recover(self) -> None:
        """Settles the moves that this controller began and is no longer driving."""
        replicas = self._parts.replicas
        while True:
            for entry in replicas:
                handoff = entry.record.lease.handoff
                if handoff.controller == self._own and handoff.id not in self._recovering:
                    self._recovering.add(handoff.id)
                    self._parts.tasks.retry(
                        f"the move of {entry.record.name}", partial(self._recover, entry, handoff.id)
                    )
            await asyncio.sleep(_SETTLE_SECONDS)

    async def _recover(self, entry: JobEntry, handoff_id: str) -> None:
        while not entry.removed and entry.record.lease.handoff.id == handoff_id:
            async with self._driving[handoff_id]:
                handoff = entry.record.lease.handoff
                with contextlib.suppress(FleetError):
                    if entry.host.session and handoff.id == handoff_id:
                        _, said = await self._settle(
                            entry, HandoffOrder(job=entry.record.id, handoff=handoff), wait=False
                        )
                        log.info("the move of %s is settled: %s", entry.record.name, "; ".join(said))
            await asyncio.sleep(_SETTLE_SECONDS)
        self._recovering.discard(handoff_id)
        del self._driving[handoff_id]

    async def _drive(
        self, entry: JobEntry, target: Host, order: HandoffOrder, request: MoveRequest | None, say: Say
    ) -> list[str]:
        """A repeat has no `request`, and only finds out how the first ended."""
        name, notices = entry.record.name, []
        failure = FleetError(Code.FAILED, "the move broke off", "Move it again, with a new request id.")
        try:
            notices = await self._carry(entry, target, order, request, say) if request else []
        except FleetError as error:
            failure = error
        try:
            arrived, said = await self._settle(entry, order, wait=True)
        except FleetError as error:
            raise FleetError(
                Code.OUTCOME_UNKNOWN,
                f"the move of {name} to {target.name} is not settled: {error.message}",
                f"It is finished or undone once both answer. `orca-fleet show {order.job}` has its stage.",
            ) from None
        if not arrived:
            raise FleetError(
                Code.FAILED if failure.code in NO_ANSWER else failure.code,
                "\n  ".join([f"{name} was not moved: {failure.message}", *said]),
                failure.hint,
            )
        return notices + said

    async def _carry(
        self, entry: JobEntry, host: Host, order: HandoffOrder, request: MoveRequest, say: Say
    ) -> list[str]:
        source, target, name = await entry.host.reach(), await host.reach(), entry.record.name
        for session in (source, target):
            _check_version(session.host, session.welcome.version)
        parcel = for_target(await self._prepare(source, order), request, entry, order.handoff)
        await call(target, lambda each: each.Admit, parcel)
        say(f"stopping {name} on {source.host}")
        await self._advance(source, order, wire.HANDOFF_OLD_OWNER_STOPPED)
        parcel = for_target(await self._prepare(source, order), request, entry, order.handoff)
        if parcel.worktree:
            await self._carry_work(source, target, parcel, say)
        async with contextlib.aclosing(_pieces(source, order)) as pieces:
            async for piece in pieces:
                piece.handoff = order.handoff.id
                await target.credit.spend(len(piece.data))
                await call(target, lambda each: each.WriteParcel, piece)
        order.commit = parcel.work.commit
        await self._advance(source, order, wire.HANDOFF_NEW_OWNER_PROVING)
        say(f"starting {name} on {target.host}")
        record = JobRecord(id=order.handoff.id, name=names.check_name(name, "job"), agent=entry.record.agent)
        parcel.name, parcel.group = name, entry.record.group
        await self._parts.replicas.save(self._parts.replicas.expect(host, record))
        receipt = await call(target, lambda each: each.Arrive, parcel)
        await target.caught_up(receipt)
        notices = []
        if not parcel.with_conversation:
            stays = f"{record.agent} starts afresh: its conversation cannot move, and stays on {source.host}"
            notices.append(f"{stays}, where `orca-fleet resume {order.job}` goes on with it")
        if not parcel.worktree:
            notices.append(f"its files stay on {source.host}, in {entry.record.cwd}")
        return notices + [f"{target.host}: {each}" for each in receipt.notices]

    async def _carry_work(self, source: Session, target: Session, parcel: Parcel, say: Say) -> None:
        repositories, origin = self._parts.repositories, parcel.intent.agent.resumption.origin

        async def repository(project: Project) -> Git:
            return packs.repository(repositories, project)

        work = await code.fetch_result(repositories, source, parcel.worktree_id, say)
        if work.unfinished or work.stray_pins:
            pins = f"it pins {some(work.stray_pins)} at a commit that only {source.host} has"
            fault = f"it is in the middle of a {work.unfinished}" if work.unfinished else pins
            raise FleetError(Code.FAILED, f"its work cannot go along: {fault}", "Mend that there first.")
        parcel.work.CopyFrom(work)
        pinned = await submodule_pins.at(origin, work.commit, repository)
        del origin.submodules[:]
        origin.submodules.extend(pinned)
        carried = {each.path for each in pinned}
        if inner := next((each for each in work.submodules if each.path not in carried), None):
            raise FleetError(
                Code.FAILED,
                f"the work in its submodule {names.shown(inner.path)} cannot go along",
                "Pull it, and start a job from that.",
            )
        parts = [code.Part(origin.project, work.base, origin.settings), *code.submodule_parts(pinned)]
        for each in (work, *work.submodules):
            parts += [code.Part(each.project, commit) for commit in (each.base, *commits_of(each))]
        await code.send(repositories, target, parts, say)
        await code.confirm_handover(source, {parcel.worktree_id: work})

    async def _prepare(self, source: Session, order: HandoffOrder) -> Parcel:
        parcel: Parcel = await call(source, lambda each: each.Prepare, order)
        return parcel

    async def _advance(
        self, source: Session, order: HandoffOrder, stage: wire.HandoffStage.ValueType
    ) -> None:
        order.handoff.stage = stage
        await source.caught_up(await call(source, lambda each: each.Advance, order))

    async def _settle(self, entry: JobEntry, order: HandoffOrder, *, wait: bool) -> tuple[bool, list[str]]:
        """Ends the handoff one way or the other. Says whether it arrived, and what the source has to add."""
        source, handoff = await entry.host.reach(), order.handoff
        if entry.record.successor == handoff.id:
            return True, []
        recorded = entry.record.lease.handoff
        target = next((each for each in self._parts.hosts if _is_target(each, handoff)), None)
        arrived = False
        try:
            if not target:
                raise FleetError(Code.UNREACHABLE, f"{handoff.target} has been removed")
            session = await target.reach() if wait or target.session else None
            if not session:
                raise FleetError(Code.UNREACHABLE, target.liveness.silence)
            answer: Receipt = await call(session, lambda each: each.Settle, order)
            await session.caught_up(answer)
            arrived = answer.HasField("job")
        except FleetError:
            if recorded.id == handoff.id and recorded.stage >= wire.HANDOFF_NEW_OWNER_PROVING:
                now = wire.HANDOFF_RECOVERING if target else wire.HANDOFF_MANUAL_RECOVERY
                if now != recorded.stage:
                    await self._advance(source, order, now)
                raise
        if target and not arrived and (noted := self._parts.replicas.get(target.name, handoff.id)):
            self._parts.replicas.remove(noted)
        receipt: Receipt = await call(source, lambda each: each.Complete if arrived else each.Undo, order)
        await source.caught_up(receipt)
        return arrived, [f"{source.host}: {each}" for each in receipt.notices]


async def _pieces(source: Session, order: HandoffOrder) -> AsyncGenerator[ParcelPiece, None]:
    with source.calling():
        pieces = stub(source).ReadParcel(order, metadata=source.metadata)
        try:
            async for piece in pieces:
                yield piece
        finally:
            pieces.cancel()


def _is_target(host: Host, handoff: wire.Handoff) -> bool:
    """Another machine under the same name knows nothing of it."""
    return host.config.relay_id == handoff.relay if handoff.relay else host.name == handoff.target


def _check(entry: JobEntry, target: Host, request: MoveRequest) -> None:
    name = entry.record.name
    if not entry.record.agent:
        fault, hint = "no agent runs in it", f"`orca-fleet pull {name}` brings its work here."
    elif target is entry.host:
        fault, hint = f"it is on {target.name} already", "Name another host."
    elif not request.folder and not entry.record.HasField("worktree"):
        fault = "it has no worktree, so its files cannot go along"
        hint = f"--cwd DIR moves its conversation to a folder that {target.name} has."
    else:
        return
    raise FleetError(Code.BAD_INPUT, f"{name} cannot move: {fault}", hint)
