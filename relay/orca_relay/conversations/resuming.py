"""Giving a conversation to a new job on this host. If that does not start, all is as it was before."""

import asyncio
import contextlib
import itertools
import os
import shutil
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from orca_machine.daemon.service import Tasks
from orca_proto import request_ids
from orca_proto.agent import Agent
from orca_proto.errors import Code, FleetError
from orca_proto.v1.agents_pb2 import MODE_STRUCTURED, AgentIntent, Resumption
from orca_proto.v1.conversations_pb2 import ResumeRequest
from orca_proto.v1.model_pb2 import Intent
from orca_proto.v1.relay_pb2 import Receipt, StartJobRequest
from orca_relay.agents import registry
from orca_relay.agents.delivery.prompt_store import PromptStore
from orca_relay.conversations import lease as rules
from orca_relay.conversations import reading
from orca_relay.conversations.lease import Lease
from orca_relay.conversations.lease_monitor import GRACE, LeaseMonitor
from orca_relay.conversations.leases import Leases
from orca_relay.conversations.logins import Logins
from orca_relay.jobs.job import Job
from orca_relay.jobs.table import Jobs
from orca_relay.launch.prompts import Prompts
from orca_relay.launch.starting import Starter
from orca_relay.paths import RelayPaths
from orca_relay.worktrees.worktrees import Worktrees


def _not_resumed(name: str, lease: Lease, job: Job) -> FleetError:
    why = lease.conflict or f"it ended as it started ({job.record.evidence})"
    return FleetError(Code.LAUNCH_FAILED, f"{name} was not resumed: {why}", "Nothing was lost.")


def copy_origin(intent: Intent, resumption: Resumption) -> Resumption:
    has_own = intent.HasField("new_worktree")
    resumption.origin.CopyFrom(intent.new_worktree if has_own else intent.agent.resumption.origin)
    return resumption


@dataclass
class Resumer:
    paths: RelayPaths
    tasks: Tasks
    jobs: Jobs
    worktrees: Worktrees
    starter: Starter
    prompts: Prompts
    leases: Leases
    monitor: LeaseMonitor
    logins: Logins
    _waking: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def wake(self, job: Job) -> Job:
        """The job that stands for this one now, which is started if it has hibernated."""
        await self.monitor.ready()
        async with self._waking if job.record.hibernated else contextlib.nullcontext():
            if job.record.hibernated:
                await job.stop(GRACE)
                await self.resume(ResumeRequest(request_id=os.urandom(8).hex(), job=job.record.id))
                return self.jobs.get(job.record.successor)
            successor = self.jobs.find(job.record.successor)
        return await self.wake(successor) if successor else job

    async def resume(self, request: ResumeRequest, *, or_start_new: bool = False, go_on: str = "") -> Receipt:
        """With `or_start_new`, an agent that has no way back into its conversation starts a new one.

        One that is back in it is told `go_on`, ahead of the prompts that were queued.
        """
        lease = await self.monitor.refresh((await self._lease(request)).id)
        rules.check_here(lease)
        old = self.jobs.find(lease.job)
        if lease.handoff and request.force and not request.fork:
            given_up = lease.handoff.id
            lease = await self.leases.change(
                lease.id, lambda now: rules.end_handoff(now, given_up, moved=False)
            )
        for each in () if request.fork else (lease, *self.leases.of_conversation(lease.conversation)):
            rules.check_free(replace(each, moved=None))
        lends_name = bool(
            old and old.exited and not lease.moved and not request.fork and request.name in ("", lease.name)
        )
        if old and old.exited and not request.fork:
            await old.stop(GRACE)  # what it left running may still be writing
        start = await self._start_request(
            request, lease, old, takes_name=lends_name, or_start_new=or_start_new
        )
        wanted, own = start.intent.agent.resumption, start.job
        with self.monitor.expecting(own):
            if request.fork:
                branch = Lease(id=own, name=start.name, parent=wanted.conversation, chain=lease.chain)
                await self.leases.add(rules.reserve(branch, 0, own, "forked"))
            else:
                how = "forked" if wanted.fork else "resumed" if wanted.conversation else "started"
                await self.leases.change(
                    lease.id, lambda now: rules.reserve(now, lease.fence, own, how, lends_name=lends_name)
                )
            wanted.lease = own if request.fork else lease.id
            left = PromptStore(old.folder) if old and not request.fork else None
            if old and left:
                left.record_outcomes(self.monitor.status(old))
                wanted.cut = self.monitor.status(old).cut
            try:
                receipt = await self.start(start, left)
            except Exception:
                if job := self.jobs.find(own):
                    self._finish_later(job)
                raise
        job = self.jobs.get(own)
        notices = await self.prompts.queue_owed(job, go_on if wanted.conversation else "")
        return self.jobs.receipt(job, *receipt.notices, *notices)

    async def recover(self) -> None:
        await self.monitor.ready()
        for lease in (each for each in self.leases if each.has_writer):
            is_resumed = lease.previous or lease.job not in ("", lease.owner.job)
            if is_resumed and (job := self.jobs.find(lease.owner.job)):
                self._finish_later(job)

    async def after_restart(self, job: Job) -> Receipt:
        """The answer to a resume that started this job under an earlier relay."""
        notices = await self._finish(job)
        await self.jobs.started(job.record.id)
        lease = self.leases.of_job(job)
        if lease.wrong_conversation or (job.exited and not self.monitor.status(job).turns):
            raise _not_resumed(lease.name, lease, job)
        return self.jobs.receipt(job, *notices)

    def _finish_later(self, job: Job) -> None:
        self.tasks.retry(f"resuming {job.record.name}", lambda: self._finish(job))

    async def _finish(self, job: Job) -> list[str]:
        """Hands the prompts over, for a resume that broke off once this job had begun. Returns notices."""
        await self.monitor.until_up(job)
        for known in self.leases.all_of_job(job.record.id)[:1]:
            lease = await self.monitor.refresh(known.id)
            if lease.job == job.record.id and lease.has_writer and not lease.wrong_conversation:
                if old := self.jobs.find(lease.previous):
                    PromptStore(old.folder).leave_to(PromptStore(job.folder))
                return await self.prompts.queue_owed(job)
        return []

    async def start(self, start: StartJobRequest, left: PromptStore | None) -> Receipt:
        """For a job whose lease is reserved. It has started only if it is not in another conversation.

        It then has the prompts that were `left`, and none of them is queued yet.
        """
        jobs, lease_id = self.jobs, start.intent.agent.resumption.lease
        folder = self.paths.jobs / start.job
        try:
            with self.monitor.expecting(start.job):
                if left:  # before the start, so that no crash leaves a running job without them
                    await asyncio.to_thread(PromptStore(folder).copy_from, left)
                await self._inherit(start.intent.agent)
                receipt = await self.starter.start(start)
                job, lease = jobs.get(start.job), await self.monitor.refresh(lease_id)
                if lease.wrong_conversation or job.exited:
                    await job.stop(0)
                    await jobs.drop(job, ran=True)
                    raise _not_resumed(start.name, lease, job)
        except Exception:
            if not jobs.find(start.job):
                shutil.rmtree(folder, ignore_errors=True)
            raise
        finally:
            await self.monitor.delete_unused([await self.monitor.refresh(lease_id)])
        if left:
            left.clear()
        return jobs.receipt(job, *receipt.notices)

    async def _inherit(self, wanted: AgentIntent) -> None:
        going_on, agent = wanted.resumption, registry.resolve(wanted.agent, wanted.rows)
        if going_on.fork and (login := await self.logins.of(agent, wanted.account)):
            cost = await asyncio.to_thread(login.transcripts.inherited_cost, going_on.conversation)
            await self.leases.change(going_on.lease, lambda now: replace(now, inherited=cost))

    async def what_to_resume(self, lease: Lease, agent: Agent, *, alone: bool) -> Resumption:
        """An agent writes no file until its first turn, and there is then nothing to lose."""
        login = await self.logins.of(agent, lease.account)
        source = await asyncio.to_thread(login.transcripts.find, lease.conversation) if login else None
        if login and source:
            if alone and (pid := login.transcripts.open_in(lease.conversation)):
                raise FleetError(
                    Code.JOB_RUNNING,
                    f"the process {pid}, which is no job of ours, has the conversation open",
                    "End that one first.",
                )
            return Resumption(conversation=lease.conversation)
        if not lease.conversation and (lease.used or not login):
            raise FleetError(
                Code.FAILED,
                f"{agent.id} never said which conversation {lease.name} was in",
                "Start it again with `orca-fleet run`, and its own flag for that after `--`.",
            )
        if login and lease.used:
            raise reading.missing(lease.conversation, agent.id)
        if login:
            return Resumption(conversation=lease.parent, fork=bool(lease.parent))
        return Resumption(conversation=lease.conversation)

    async def _lease(self, request: ResumeRequest) -> Lease:
        if request.job:
            return self.leases.of_job(await self.jobs.started(request.job))
        found = request.conversation
        for known in self.leases.of_conversation(found.conversation)[:1]:
            return known
        # Two who ask at once meet at one id. A lease under an earlier id has switched conversations.
        ids = (request_ids.derive(found.conversation, str(number)) for number in itertools.count())
        lease = Lease(
            id=next(each for each in ids if not self.leases.find(each)),
            agent=found.agent,
            account=found.account,
            folder=os.fsencode(found.folder),
            name=f"{found.agent}-{request.request_id[:6]}",
            conversation=found.conversation,
            used=True,
        )
        await self.leases.add(lease)
        return lease

    async def _start_request(
        self, request: ResumeRequest, lease: Lease, old: Job | None, *, takes_name: bool, or_start_new: bool
    ) -> StartJobRequest:
        plain = Intent(agent=AgentIntent(agent=lease.agent, account=lease.account, rows=request.rows))
        intent = await self.monitor.saved_intent(old) if old else plain
        wanted, intent.tty = intent.agent, True
        wanted.prefer = request.prefer if request.HasField("prefer") else wanted.prefer
        agent = registry.resolve(wanted.agent, wanted.rows)
        has_way = bool(agent.resume) or wanted.prefer == MODE_STRUCTURED
        if or_start_new and not (has_way and lease.conversation):
            resumption = Resumption()
        else:
            resumption = await self.what_to_resume(lease, agent, alone=not request.fork)
        resumption.fork |= request.fork and bool(resumption.conversation)
        if resumption.conversation and not (agent.fork if resumption.fork else has_way):
            verb = "fork" if resumption.fork else "resume"
            raise FleetError(
                Code.FAILED,
                f"no way is known to make {agent.id} {verb} a conversation",
                f"`{verb}` in agents.toml can give one.",
            )
        copy_origin(intent, resumption)
        cwd = Path.home() / os.path.expanduser(os.fsdecode(request.folder or lease.folder))
        intent.folder = bytes(cwd)
        for worktree in (each for each in self.worktrees.all() if cwd.is_relative_to(each.path)):
            intent.worktree, resumption.subfolder = worktree.name, bytes(cwd.relative_to(worktree.path))
        if not await asyncio.to_thread(cwd.is_dir):
            raise FleetError(
                Code.NOT_FOUND, f"its folder {cwd} is not there", "--cwd DIR resumes it in another."
            )
        wanted.resumption.CopyFrom(resumption)
        own = request.request_id
        fresh = f"{lease.name[:50]}-fork-{own[:4]}" if request.fork else f"{agent.id}-{own[:6]}"
        name, group = request.name or (lease.name if takes_name else fresh), old.record.group if old else ""
        return StartJobRequest(job=own, name=name, group=group * takes_name, intent=intent)
