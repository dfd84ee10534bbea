"""The source's side of a move. It gives nothing up until it has recorded that the target has the job."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator
from pathlib import Path

from msgspec.structs import replace

from orca_machine.git import work_trees
from orca_machine.git.checkout import Checkout
from orca_proto import request_ids
from orca_proto.credit import Credit
from orca_proto.errors import Code, FleetError
from orca_proto.v1.agents_pb2 import (
    HANDOFF_OLD_OWNER_STOPPED,
    HANDOFF_PREPARING,
    STATE_WAITING,
    STATE_WORKING,
    Resumption,
)
from orca_proto.v1.code_pb2 import DISPOSAL_TRASH
from orca_proto.v1.conversations_pb2 import HandoffOrder, Parcel, ParcelPiece, ResumeRequest
from orca_proto.v1.relay_pb2 import Receipt
from orca_proto.v1.workspace_pb2 import NewWorktree
from orca_relay.agents import registry
from orca_relay.agents.accounts import OWN
from orca_relay.agents.delivery.prompt_store import PromptStore
from orca_relay.agents.transcripts import compression
from orca_relay.conversations import lease as rules
from orca_relay.conversations import resuming, transcript_transfer
from orca_relay.conversations.index import Login
from orca_relay.conversations.lease import Handoff, Lease
from orca_relay.conversations.lease_monitor import GRACE
from orca_relay.conversations.parts import Conversations
from orca_relay.jobs.job import Job
from orca_relay.worktrees import receipts
from orca_relay.worktrees.records import Worktree

_GO_ON = "You were stopped in the middle of your turn, and have been started again. Go on where you left off."


async def recover(parts: Conversations) -> None:
    """Puts away what is left of the moves that the last relay had recorded as done."""
    await asyncio.shield(parts.keeper.opened)
    for lease in parts.keeper.leases:
        if lease.moved and lease.untidy:
            order = HandoffOrder(job=lease.job)
            order.handoff.id = lease.moved.id
            with contextlib.suppress(FleetError):  # its job has been removed
                await Departure(parts, order).complete()


class Departure:
    def __init__(self, parts: Conversations, order: HandoffOrder) -> None:
        self._all = parts
        self._jobs = parts.relay.jobs
        self._leases = parts.keeper.leases
        self._order = order
        self._id = order.handoff.id
        self._job: Job = self._jobs.get(order.job)
        self._lease_id = self._leases.of_job(self._job).id

    async def prepare(self) -> Parcel:
        """Asked again once the agent has stopped, for what is final only then."""
        job, lease = self._job, await self._all.keeper.note(self._lease_id)
        parcel, given = await self._parcel(lease), self._order.handoff
        if not lease.handoff or lease.handoff.id != self._id:
            self._check_movable(lease)
            handoff = Handoff(
                self._id, HANDOFF_PREPARING, given.controller, given.target, given.relay, not job.exited
            )
            lease = await self._leases.change(
                lease.id, lambda now: rules.begin_handoff(now, lease.fence, handoff)
            )
        parcel.in_turn = rules.handoff_of(lease, self._id).in_turn
        return parcel

    async def advance(self) -> Receipt:
        stage = self._order.handoff.stage
        rules.handoff_of(self._leases[self._lease_id], self._id)
        if stage == HANDOFF_OLD_OWNER_STOPPED:
            row = self._all.keeper.row(self._job)
            in_turn = row.state in (STATE_WORKING, STATE_WAITING) and row.turns > 0 and not self._job.exited
            await self._leases.change(
                self._lease_id, lambda now: rules.stopping(now, self._id, in_turn=in_turn)
            )
            await self._job.stop(GRACE)
            await self._all.keeper.note(self._lease_id)
        await self._leases.change(
            self._lease_id, lambda now: rules.advance(now, self._id, stage, self._order.commit)
        )
        return self._jobs.receipt(self._job)

    async def pieces(self, credit: Credit) -> AsyncIterator[ParcelPiece]:
        lease = self._leases[self._lease_id]
        rules.handoff_of(lease, self._id)
        login = await self._login(lease)
        conversation = (await self._parcel(lease)).intent.agent.resumption.conversation
        found = await asyncio.to_thread(transcript_transfer.files, login.shelf, conversation) if login else {}
        prompts = PromptStore(self._job.folder)
        prompts.settle(self._all.keeper.row(self._job))
        found |= {str(path.relative_to(self._job.folder)): path for path in prompts.files()}
        for name, path in found.items():
            with compression.opened(path) as file:
                while data := await asyncio.to_thread(file.read, credit.frame):
                    await credit.spend(len(data))
                    yield ParcelPiece(handoff=self._id, name=name, offset=file.tell() - len(data), data=data)

    async def complete(self) -> Receipt:
        lease, notices = self._leases[self._lease_id], []
        login, worktree = await self._login(lease), self._worktree(lease)
        if not lease.moved or lease.moved.id != self._id:
            lease = await self._leases.change(
                lease.id, lambda now: rules.end_handoff(now, self._id, moved=True, stays=not login)
            )
        try:
            PromptStore(self._job.folder).clear()
            if login and lease.conversation:
                try:
                    await self._all.history.note(login, [lease.conversation], counted=True)
                except FleetError as error:
                    notices.append(f"its latest usage here is not counted: {error.message}")
                await asyncio.to_thread(
                    transcript_transfer.set_aside,
                    login.shelf,
                    lease.conversation,
                    self._all.aside(lease.conversation),
                )
            commit = lease.moved.commit if lease.moved else ""
            if worktree and commit and (others := self._all.residents(worktree)):
                notices.append(f"the worktree {worktree.name} also stays here, for {', '.join(others)}")
            elif worktree and commit and login:
                bare = await self._all.relay.worktrees.repository(worktree.project)
                receipt = receipts.of_handover(bare, worktree)
                notices += await self._jobs.worktrees.tidy(worktree.id, DISPOSAL_TRASH, receipt)
        except (FleetError, OSError) as error:
            notices.append(f"what {lease.name} left here stays: {error}")
        await self._leases.change(lease.id, lambda now: replace(now, untidy=False))
        return self._jobs.receipt(self._job, *notices)

    async def undo(self) -> Receipt:
        """The caller has seen to it that the target has no job, and never will."""
        lease = self._leases[self._lease_id]
        if not (handoff := lease.handoff) or handoff.id != self._id:
            return self._jobs.receipt(self._job)
        if self._job.stop_asked.is_set():
            await self._job.stop(GRACE)
        await self._all.keeper.note(lease.id)
        await self._leases.change(lease.id, lambda now: rules.end_handoff(now, self._id, moved=False))
        if not handoff.was_running or not self._job.exited:
            return self._jobs.receipt(self._job, f"{lease.name} is as it was")
        again = ResumeRequest(request_id=request_ids.derive(self._id, "undone"), job=self._job.record.id)
        try:
            await self._all.resumer.resume(
                again, or_afresh=not await self._login(lease), go_on=_GO_ON if handoff.in_turn else ""
            )
        except FleetError as error:
            hint = f"`orca-fleet resume {lease.name}` tries again"
            return self._jobs.receipt(self._job, f"{lease.name} stays here, stopped: {error.message}; {hint}")
        job = self._jobs.get(again.request_id)
        if self._leases[lease.id].how == "started":
            return self._jobs.receipt(job, f"{lease.name} has been started afresh where it was")
        return self._jobs.receipt(job, f"{lease.name} has been resumed where it was")

    def _check_movable(self, lease: Lease) -> None:
        job, name, row = self._job, self._job.record.name, self._all.keeper.row(self._job)
        rules.check_here(lease)
        if lease.job != job.record.id:
            fault, hint = f"{lease.name} has taken over from it", f"Move {lease.name}."
        elif row.guest:
            fault, hint = (
                "its agent runs in a shell's terminal",
                f"End the agent, and `orca-fleet resume {name}` first.",
            )
        elif job.record.task and not job.exited:
            fault, hint = f"it is an attempt at the task {job.record.task}", "Cancel the task first."
        else:
            return
        raise FleetError(Code.FAILED, f"{name} cannot move: {fault}", hint)

    async def _login(self, lease: Lease) -> Login | None:
        """None if its conversation cannot go along."""
        wanted = (await self._all.keeper.recipe(self._job)).agent
        login = await self._all.logins.of(registry.resolve(wanted.agent, wanted.rows), lease.account)
        return login if login and login.shelf.format in transcript_transfer.MOVABLE else None

    def _worktree(self, lease: Lease) -> Worktree | None:
        cwd = Path(os.fsdecode(lease.folder))
        return next((each for each in self._all.relay.worktrees.all() if cwd.is_relative_to(each.path)), None)

    async def _parcel(self, lease: Lease) -> Parcel:
        intent, login = await self._all.keeper.recipe(self._job), await self._login(lease)
        wanted, record = intent.agent, self._job.record
        agent = registry.resolve(wanted.agent, wanted.rows)
        resumption = (
            await self._all.resumer.what_to_resume(lease, agent, alone=not lease.has_writer)
            if login
            else Resumption()
        )
        resuming.with_origin(intent, resumption)
        resumption.cut = self._all.keeper.row(self._job).cut
        parcel = Parcel(
            handoff=self._order.handoff, name=lease.name, group=record.group, with_conversation=bool(login)
        )
        if worktree := self._worktree(lease):
            resumption.subfolder = bytes(Path(os.fsdecode(lease.folder)).relative_to(worktree.path))
            resumption.origin.CopyFrom(await self._origin(worktree, resumption.origin))
            parcel.worktree, parcel.worktree_id = worktree.name, worktree.id
            parcel.earlier_ids.extend(worktree.earlier_ids())
        wanted.resumption.CopyFrom(resumption)
        wanted.account = "" if wanted.account == OWN else wanted.account
        intent.ClearField("workspace")
        parcel.intent.CopyFrom(intent)
        if login:
            parcel.lease.CopyFrom(rules.view(lease))
        return parcel

    async def _origin(self, worktree: Worktree, known: NewWorktree) -> NewWorktree:
        tree = worktree.git(await self._all.relay.worktrees.repository(worktree.project))
        if verb := await work_trees.unfinished(tree):
            raise FleetError(
                Code.FAILED, f"{worktree.path} is in the middle of a {verb}", "Finish or abort that first."
            )
        checkout = await Checkout.find(worktree.path, tree.env)
        origin = NewWorktree()
        if checkout and (not known.commit or worktree.project.clone):
            origin = await checkout.new_worktree(None, None, dirty=False, notice=lambda _: None, stays=True)
            origin.ClearField("submodules")
        origin.MergeFrom(known)
        if worktree.project.clone:  # the target has no such clone
            for name in ("submodules", "copy", "copy_from"):
                origin.ClearField(name)
        origin.project.CopyFrom(worktree.project)
        origin.project.clone, origin.base_branch = b"", worktree.base_branch
        origin.branch = await tree.branch() or worktree.branch
        return origin
