"""The target's side of a move. Until it has accepted the job, all that it has made of it can be taken back.

The lease has the handoff's id, and so does the job. Whoever adds that lease first, the arrival or the
question whether there was one, decides.
"""

import asyncio
import dataclasses
import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from orca_machine.git import packs
from orca_machine.git.run import NO_HOOKS
from orca_proto import names
from orca_proto.errors import Code, FleetError
from orca_proto.v1.agents_pb2 import AgentRows
from orca_proto.v1.code_pb2 import DISPOSAL_DISCARD, DISPOSAL_TRASH, Stored
from orca_proto.v1.conversations_pb2 import MoveChunk, MovingJob
from orca_proto.v1.relay_pb2 import Receipt, StartJobRequest
from orca_proto.v1.workspace_pb2 import NewWorktree
from orca_relay.agents import registry
from orca_relay.agents.delivery.prompt_store import PromptStore
from orca_relay.agents.transcripts.store import CONVERSATION_ID
from orca_relay.conversations import lease as rules
from orca_relay.conversations import transcript_transfer
from orca_relay.conversations.history import History
from orca_relay.conversations.lease import Handle, Lease
from orca_relay.conversations.lease_monitor import LeaseMonitor
from orca_relay.conversations.leases import Leases
from orca_relay.conversations.logins import Logins
from orca_relay.conversations.resuming import Resumer
from orca_relay.jobs import environment, space
from orca_relay.jobs.table import Jobs
from orca_relay.launch.launcher import Launch, Launcher
from orca_relay.launch.prompts import Prompts
from orca_relay.paths import RelayPaths
from orca_relay.worktrees import receipts, removal, restoring
from orca_relay.worktrees.records import Worktree
from orca_relay.worktrees.safety import Work
from orca_relay.worktrees.worktrees import Worktrees

_MOVED = (
    "You were stopped in the middle of your turn, and moved with your files to {} on another machine. Go on."
)


@dataclass
class Arrivals:
    paths: RelayPaths
    jobs: Jobs
    worktrees: Worktrees
    launcher: Launcher
    prompts: Prompts
    leases: Leases
    monitor: LeaseMonitor
    logins: Logins
    history: History
    resumer: Resumer
    _deciding: dict[str, asyncio.Lock] = field(default_factory=dict)

    async def recover(self) -> None:
        await self.monitor.ready()
        for lease in (each for each in self.leases if each.arriving):
            await self.settle(lease.id)

    async def admit(self, moving: MovingJob) -> Launch:
        """Refuses what could not start here, while the old owner still runs."""
        intent, resumption = moving.intent, moving.intent.agent.resumption
        space.check_floor(self.paths.state)
        inside = Path(os.fsdecode(resumption.subfolder))
        if (
            inside.is_absolute()
            or ".." in inside.parts
            or not CONVERSATION_ID.fullmatch(resumption.conversation or "0")
        ):
            raise FleetError(Code.BAD_INPUT, "the source names a folder or a conversation that cannot be one")
        if self.jobs.has_name(moving.name):
            raise FleetError(
                Code.NAME_TAKEN, f"it has a job named {moving.name} already", "Remove that one first."
            )
        await self._check_replaceable(moving)
        if not moving.worktree and not self._folder(moving).is_dir():
            raise FleetError(
                Code.NOT_FOUND, f"there is no folder {self._folder(moving)}", "Name another with --cwd."
            )
        for each in self.leases.of_conversation(resumption.conversation * (not resumption.fork)):
            rules.check_free(replace(each, moved=None))
        return await self.launcher.preflight(intent, environment.requested(intent.env))

    async def write(self, chunk: MoveChunk) -> None:
        if self.leases.find(chunk.handoff):
            raise _already_settled()
        space.check_floor(self.paths.state)
        await asyncio.to_thread(
            transcript_transfer.write, self._staging(chunk.handoff), chunk.name, chunk.offset, chunk.data
        )

    async def arrive(self, moving: MovingJob) -> Receipt:
        own, resumption = moving.handoff.id, moving.intent.agent.resumption
        async with self._deciding.setdefault(own, asyncio.Lock()):
            launch = await self.admit(moving)
            going_on = "" if resumption.fork else resumption.conversation
            lease = Lease(
                id=own,
                agent=launch.agent.id,
                account=launch.account,
                name=moving.name,
                fence=moving.lease.fence,
                conversation=going_on,
                used=bool(going_on),
                parent=resumption.conversation * resumption.fork,
                chain=tuple(
                    Handle(each.conversation, each.how, each.job, each.at) for each in moving.lease.chain
                ),
                arriving=True,
                from_move=True,
            )
            how = "forked" if resumption.fork else "moved" if going_on else "started"
            try:
                with self.monitor.expecting(own):
                    if not await self.leases.add(rules.reserve(lease, lease.fence, own, how)):
                        raise _already_settled()
                    receipt = await self._start(moving, launch)
                await self.leases.change(own, lambda now: replace(now, arriving=False))
            except OSError as error:
                await self._roll_back(own)
                raise FleetError(Code.FAILED, f"its files could not be put in place: {error}") from None
            except Exception:
                await self._roll_back(own)
                raise
            finally:
                await asyncio.to_thread(shutil.rmtree, self._staging(own), ignore_errors=True)
        job = self.jobs.get(own)
        go_on = _MOVED.format(job.record.cwd) if moving.in_turn and going_on else ""
        notices = await self.prompts.queue_owed(job, go_on)
        return self.jobs.receipt(job, *receipt.notices, *notices)

    async def settle(self, handoff_id: str) -> Receipt:
        staging = self._staging(handoff_id)
        async with self._deciding.setdefault(handoff_id, asyncio.Lock()):
            await self.leases.add(Lease(id=handoff_id))
            if job := self.jobs.find(handoff_id):
                await self.monitor.until_up(job)
            lease = await self.monitor.refresh(handoff_id)
            # Only a crash leaves it undecided. Somebody may have used the job since.
            if (
                job
                and not job.removed
                and not lease.wrong_conversation
                and (not job.exited or self.monitor.status(job).turns)
            ):
                await self.leases.change(handoff_id, lambda now: replace(now, arriving=False))
            await self._roll_back(handoff_id)
            await asyncio.to_thread(shutil.rmtree, staging, ignore_errors=True)
            if job and not job.removed and not job.exited:
                await self.prompts.queue_owed(job)
        receipt = self.jobs.receipt(None)
        if self.leases[handoff_id].job:
            receipt.job.id = handoff_id
        return receipt

    async def _check_replaceable(self, moving: MovingJob) -> None:
        """A worktree of the same name gives way only if it is no more than what an earlier move left."""
        worktrees = self.worktrees
        if not (there := worktrees.named(moving.worktree)):
            return
        found = await removal.examine(
            there, await worktrees.repository(there.project), await self._left_by_move(there)
        )
        if (others := self.leases.agents_in(there)) or found.work is Work.ONLY_HERE:
            why = f"in use by {', '.join(others)}" if others else "with work that is nowhere else"
            raise FleetError(
                Code.NAME_TAKEN,
                f"it has a worktree named {there.name} already, {why}",
                "Remove that one first, or name another folder with --cwd.",
            )

    async def _left_by_move(self, worktree: Worktree) -> Stored:
        return receipts.of_handover(await self.worktrees.repository(worktree.project), worktree)

    def _staging(self, handoff_id: str) -> Path:
        if not names.is_job_id(handoff_id):
            raise FleetError(Code.BAD_INPUT, f"{handoff_id[:40]!r} is not the id of a move")
        return self.paths.state / "parcels" / handoff_id

    def _folder(self, moving: MovingJob) -> Path:
        if moving.worktree:
            top = self.paths.worktrees / names.check_name(moving.worktree, "worktree")
            return top / os.fsdecode(moving.intent.agent.resumption.subfolder)
        return Path.home() / os.path.expanduser(os.fsdecode(moving.intent.folder))

    async def _start(self, moving: MovingJob, launch: Launch) -> Receipt:
        own, cwd = moving.handoff.id, self._folder(moving)
        start = StartJobRequest(job=own, name=moving.name, group=moving.group, intent=moving.intent)
        wanted = start.intent.agent
        wanted.resumption.lease, wanted.account = own, launch.account
        notices: list[str] = []
        if moving.worktree:
            await self._make_worktree(moving, notices.append)
            await asyncio.to_thread(cwd.mkdir, parents=True, exist_ok=True)  # git keeps no empty folder
            start.intent.worktree = moving.worktree
        login, conversation = (
            await self.logins.of(launch.agent, launch.account),
            wanted.resumption.conversation,
        )
        if login and conversation:
            if not wanted.resumption.fork:
                await asyncio.to_thread(
                    transcript_transfer.set_aside,
                    login.transcripts,
                    conversation,
                    self.paths.moved / conversation,
                    always=True,
                )
            placed = await asyncio.to_thread(
                transcript_transfer.place, self._staging(own), login.transcripts, conversation, cwd
            )
            await self.history.index_now(login, placed, counted=False)
        receipt = await self.resumer.start(start, PromptStore(self._staging(own)))
        receipt.notices.extend(notices)
        return receipt

    async def _make_worktree(self, moving: MovingJob, notice: Callable[[str], None]) -> None:
        """At the work's last state, for `setup` to run on. What was not committed is then made so again."""
        worktrees, work, origin = self.worktrees, moving.work, moving.intent.agent.resumption.origin
        commit, head, base = map(packs.commit_id, (work.commit, work.head, work.base))
        if left := worktrees.named(moving.worktree):
            await self.jobs.worktrees.remove(left.id, DISPOSAL_TRASH, await self._left_by_move(left))
        wanted = NewWorktree()
        wanted.CopyFrom(origin)
        wanted.commit, wanted.base_branch_at = commit, origin.base_branch_at or origin.head or origin.commit
        await worktrees.accept_any_settings(wanted)
        bare = (await worktrees.repository(wanted.project)).using(NO_HOOKS)
        # A branch that was left here, and that the work contains.
        if (tip := await bare.commit_of(f"refs/heads/{wanted.branch}")) and await bare.is_ancestor(tip, head):
            await bare.attempt("branch", "--delete", "--force", "--", wanted.branch)
        variables = environment.requested(moving.intent.env)
        made = await worktrees.create(
            moving.worktree, moving.handoff.id, wanted, variables, asyncio.Event(), notice
        )
        await restoring.restore(made.git(bare), work)
        made.note_earlier_ids([moving.worktree_id, *moving.earlier_ids])
        await bare.set_refs({f"{made.results}/base": base})
        await worktrees.save(dataclasses.replace(made, base=base))

    async def _roll_back(self, handoff_id: str) -> None:
        lease, jobs = self.leases.find(handoff_id), self.jobs
        if not lease or not lease.arriving:
            return
        if job := jobs.find(handoff_id):
            await job.stop(0)
            await jobs.drop(job)
        await jobs.worktrees.remove(handoff_id, DISPOSAL_DISCARD)
        agent = registry.agents(AgentRows()).get(lease.agent)
        if agent and lease.conversation and (login := await self.logins.of(agent, lease.account)):
            await asyncio.to_thread(
                transcript_transfer.set_aside,
                login.transcripts,
                lease.conversation,
                self.paths.moved / lease.conversation,
            )
        await self.leases.change(handoff_id, lambda now: Lease(id=handoff_id, fence=now.fence + 1))


def _already_settled() -> FleetError:
    return FleetError(
        Code.CONFLICT, "this move has been settled already", "Move it again, with a new request id."
    )
