"""Running one order to its end: merge its needs, start a job, supervise it, commit, check, and try again.

Every step is either stored before the next begins or safe to repeat, so a restarted relay runs an order from
the top and lands where the last one stopped. An attempt's job id derives from the order and its number.
"""

import contextlib
import os
import shutil
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from orca_machine.files.worker_reports import MOST_NOTES, Done, Reports
from orca_proto import names, request_ids, rpc, task_states
from orca_proto.errors import Code, FleetError
from orca_proto.v1.code_pb2 import CheckMark, MergeOrder, WorktreeRef
from orca_proto.v1.model_pb2 import ENDED_BY_TASK, Intent
from orca_proto.v1.plans_pb2 import RECALL_QUEUED, RECALL_STOP, Mail, WorkerReply
from orca_proto.v1.relay_pb2 import RemoveJobRequest, StartJobRequest
from orca_relay.holder.protocol import Kind
from orca_relay.jobs.job import Job
from orca_relay.launch.launcher import Launcher
from orca_relay.launch.starting import Starter
from orca_relay.parts import Parts
from orca_relay.tasks import contract, replies
from orca_relay.tasks.mailbox import Mailbox
from orca_relay.tasks.orders import Held
from orca_relay.tasks.results import TaskResults
from orca_relay.tasks.supervising import Supervisor, succeeded
from orca_relay.worktrees.upkeep import Upkeep

_GRACE_SECONDS = 5.0
_HOLDER_SECONDS = 0.05
# Of the output of a command or a check: enough for a test runner's summary.
_LAST_LINES, _LAST_BYTES = 20, 4000
# Numbers that are skipped, because an earlier plan left that name or a restart cut a start short.
_MOST_SKIPS = 20
# These take three seconds. With no job of its own running, the attempt then fails and frees its slot.
_MOST_DISK_ERRORS = 5


class _Skipped(Exception):
    """Nothing ran, so no attempt is spent."""


@dataclass
class Runner:
    parts: Parts
    mailbox: Mailbox
    starter: Starter
    launcher: Launcher
    upkeep: Upkeep
    results: TaskResults

    async def run(self, held: Held) -> Mail:
        order, skips = held.order, 0
        while True:
            spent = True
            try:
                done = await self._see_through(held)
            except _Skipped as skipped:
                skips += 1
                done, spent = Done(True, str(skipped)), skips > _MOST_SKIPS
            except Exception as cause:
                error = rpc.explain(cause)
                if error.code == Code.CONFLICT:
                    return held.mail(Mail.CONFLICT, error.message)
                done = Done(True, error.message)
                if not order.task.job and (job := self.parts.jobs.find(held.job_id)):
                    with contextlib.suppress(FleetError):
                        await job.stop(_GRACE_SECONDS)  # or it would run on beside the next attempt
            if done is None:
                return held.mail(Mail.RETURNED, "it was stopped")
            if not done.failed:
                return self._completed(held)
            if spent:
                order.failures, order.last_failure = order.failures + 1, done.summary
            if task_states.breaker_trips(order.failures, order.task.attempts) or order.recall > RECALL_QUEUED:
                return self._failed(held, Mail.FAILED, done.summary)
            failed = self._failed(held, Mail.ATTEMPT_FAILED, done.summary)
            order.number += 1
            order.job, order.told[:], order.reported, order.summary = "", [], False, ""
            order.remarks[:], order.has_leftovers, order.all_in_result = [], False, False
            order.ClearField("result")
            await self._post(held, [failed, held.mail(Mail.STARTED)])

    async def reply(self, held: Held, reply: WorkerReply) -> None:
        await replies.deliver(self.parts.jobs.get(held.job_id), reply, self.launcher)

    def _failed(self, held: Held, kind: Mail.Kind.ValueType, text: str) -> Mail:
        """Dated by its job's end, which after a reboot may be long before this relay's start."""
        mail, job = held.mail(kind, text), self.parts.jobs.find(held.job_id)
        if job and not held.order.reported and not held.order.task.job:
            mail.at = job.record.exited_at or job.record.exited_before or mail.at
        return mail

    def _completed(self, held: Held) -> Mail:
        mail = held.mail(Mail.COMPLETED, held.order.summary)
        mail.result.CopyFrom(held.order.result)
        mail.remarks.extend(held.order.remarks)
        mail.has_leftovers, mail.all_in_result = held.order.has_leftovers, held.order.all_in_result
        mail.worktree = "" if held.order.task.job else held.job_id
        return mail

    async def _post(self, held: Held, mails: list[Mail], task: str = "") -> None:
        """Stores the order with them. That waits for a full disk, as the order has changed in memory."""
        await self.parts.tasks.keep_trying(
            f"storing the task {held.name}",
            lambda: self.mailbox.post(held.controller, mails, held.saved(), task=task),
        )

    async def _see_through(self, held: Held) -> Done | None:
        """A disk's error is not the worker's: the same attempt goes on, as it would after a restart."""
        errors = 0

        def failed(error: Exception) -> None:
            nonlocal errors
            job = self.parts.jobs.find(held.job_id)
            if job is None or job.exited or held.order.task.job or held.order.recall == RECALL_STOP:
                errors += 1
            if not isinstance(error, OSError) or errors > _MOST_DISK_ERRORS:
                raise error

        return await self.parts.tasks.keep_trying(
            f"the task {held.name}", partial(self._attempt, held), failed
        )

    async def _attempt(self, held: Held) -> Done | None:
        order = held.order
        if not order.job:
            await (self._brief(held) if order.task.job else self._start(held))
            order.job = held.job_id
            self.parts.store.write_later(held.saved())
        job = self.parts.jobs.find(order.job)
        if job is None:
            return Done(True, "its job was removed")
        if not order.reported:
            await _end_input(job)
            done = await Supervisor(
                held, job, partial(self._tell, held), partial(self._remind, held, job)
            ).outcome()
            Reports(job.folder / "reports").close()
            if not order.task.job:
                if await _end(job):
                    order.remarks.append("commands that it had left running were stopped, perhaps half way")
                    order.has_leftovers = True
            elif done is None and not job.exited:
                await self.launcher.surface(job).interrupt(order.id)
            output = (
                "" if job.record.agent or (done and done.summary and not done.failed) else _last_output(job)
            )
            if done is None or done.failed:
                return done and Done(
                    True, "\n".join(filter(None, [done.summary, output])) or "it reported a failure"
                )
            # Before the check, so that what a check leaves is not in the result.
            await self.results.take(held, job, done.summary)
            order.reported, order.summary = True, (done.summary or output)[: task_states.SUMMARY_LIMIT]
            if order.task.check:
                await self._post(held, [])
        return await self._check(held, job) if order.task.check else Done(False, "")

    async def _start(self, held: Held) -> None:
        order, plan, jobs = held.order, held.plan, self.parts.jobs
        intent = Intent(env=plan.env, task=held.name, parent=plan.owner)
        intent.MergeFrom(order.task.intent)
        if intent.agent.agent:
            intent.agent.rows.CopyFrom(plan.rows)
            intent.agent.prompt = contract.first_prompt(held.name, order, self.parts.paths.bin / "orca-fleet")
        if not intent.WhichOneof("workspace"):
            intent.new_worktree.CopyFrom(await self.results.new_worktree(held))
        folder = self.parts.paths.jobs / held.job_id
        if not jobs.find(held.job_id):
            Reports(folder / "reports").open()
        try:
            receipt = await self.starter.start(
                StartJobRequest(job=held.job_id, name=held.job_name, group=plan.name, intent=intent)
            )
        except FleetError as error:
            if jobs.find(held.job_id):
                return
            if folder.exists():
                shutil.rmtree(folder)
            if held.adopted == held.job_id or error.code == Code.NAME_TAKEN:
                raise _Skipped(error.message) from None
            raise
        order.remarks.extend(receipt.notices)

    async def _brief(self, held: Held) -> None:
        """For an agent that is running already, and whose job and worktree stay its own."""
        order, job = held.order, self.parts.jobs.get(held.job_id)
        surface, tree = self.launcher.surface(job), job.record.worktree
        if "briefed" in order.told:
            return
        for need in (
            each for each in order.needs if each.commit and tree.project.id == held.plan.code.project.id
        ):
            await self.upkeep.merge(
                MergeOrder(
                    worktree=WorktreeRef(id=tree.id),
                    project=tree.project,
                    commit=need.commit,
                    label=need.task,
                )
            )
        Reports(self._late_reports(job)).open()
        order.told.append("briefed")
        await self._post(held, [])
        await surface.prompt(contract.first_prompt(held.name, order, self.parts.paths.bin / "orca-fleet"))

    def _late_reports(self, job: Job) -> Path:
        """A sandbox that was set up before the task came can write to no folder of ours but those in /tmp."""
        runtime, link = self.parts.paths.runtime, job.folder / "reports"
        for old in (each for each in runtime.glob("*.reports") if not self.parts.jobs.find(each.stem)):
            shutil.rmtree(old, ignore_errors=True)
        if not os.path.lexists(link):
            link.symlink_to(runtime / f"{job.record.id}.reports")
        return link.resolve()

    async def _tell(self, held: Held, kind: str, key: str, text: str) -> None:
        if key not in held.order.told and len(held.order.told) < 2 * MOST_NOTES:
            held.order.told.append(key)
            mail = held.mail(Mail.NOTE, text)
            mail.type, mail.key = kind, key
            await self._post(held, [mail], held.name)

    async def _remind(self, held: Held, job: Job) -> None:
        held.order.told.append("reminded")
        await self._post(held, [])
        await self.launcher.surface(job).prompt(contract.reminder(self.parts.paths.bin / "orca-fleet"))

    async def _start_check(self, held: Held, intent: Intent) -> Job:
        """The work is done, so a start that fails is tried again. Its answer is kept, so under a new id."""
        order, earlier = held.order, list[str]()

        async def start() -> Job:
            check_id = request_ids.derive(order.id, str(order.number), "check", *earlier)
            request = StartJobRequest(job=check_id, name=f"{held.job_name}.check", intent=intent)
            try:
                await self.starter.start(request)
            except FleetError:
                if not self.parts.jobs.find(check_id):
                    raise
            return self.parts.jobs.get(check_id)

        def failed(error: Exception) -> None:
            if not isinstance(error, FleetError) or len(earlier) == _MOST_DISK_ERRORS:
                raise error
            earlier.append("failed")

        return await self.parts.tasks.keep_trying(f"the check of {held.name}", start, failed)

    async def _check(self, held: Held, worker: Job) -> Done | None:
        order, tree = held.order, WorktreeRef(id=worker.record.worktree.id)
        intent = Intent(
            argv=[b"sh", b"-c", order.task.check.encode()],
            beside_job=worker.record.id,
            task=held.name,
            parent=held.plan.owner,
        )
        if tree.id:
            await self.upkeep.mark_check(CheckMark(worktree=tree))
        job = await self._start_check(held, intent)
        await _end_input(job)
        while (
            not await job.changes.until(lambda: job.exited or job.removed, 0.5)
            and order.recall != RECALL_STOP
        ):
            pass
        await _end(job)
        if order.recall == RECALL_STOP:
            return None
        if not succeeded(job.record):
            return Done(
                True, f"the check `{order.task.check}` failed: {job.record.evidence}\n{_last_output(job)}"
            )
        order.task.check = ""
        await self._post(held, [])
        with contextlib.suppress(FleetError):
            await self.parts.jobs.remove(RemoveJobRequest(job=job.record.id))
            await self.upkeep.mark_check(CheckMark(worktree=tree, ended=True))
        return Done(False, "")


async def _end(job: Job) -> bool:
    """Says whether it had left commands running in the background."""
    # A holder that ends by itself has outlived every process of its job, so none has to be looked for.
    if job.record.HasField("exit_code") and await job.changes.until(lambda: job.finished, _HOLDER_SECONDS):
        return False
    had_more = bool(job.record.status.background) if job.record.agent else await job.has_members()
    await job.stop(_GRACE_SECONDS, ENDED_BY_TASK)
    return had_more


async def _end_input(job: Job) -> None:
    """Nobody types to a task's command, so one that reads must not wait for ever."""
    if not job.record.agent and not job.exited:
        with contextlib.suppress(FleetError):
            await job.deliver(Kind.END_INPUT, job.record.id, b"")


def _last_output(job: Job) -> str:
    output = job.terminal.output
    start = max(output.last_lines(_LAST_LINES), output.end - _LAST_BYTES)
    data = output.read(start, _LAST_BYTES)[0] if start < output.end else b""
    return names.printable(data.decode(errors="replace")).strip()
