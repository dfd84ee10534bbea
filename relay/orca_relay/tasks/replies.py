"""Getting a person's reply to a worker: to its `worker ask` if one is waiting, and otherwise as a prompt."""

import asyncio
import time

from orca_machine.files.worker_reports import Reports, receipt_for, reply_to
from orca_proto.errors import Code, FleetError
from orca_proto.prompts import prompt_id
from orca_proto.v1.plans_pb2 import WorkerReply
from orca_relay.agents.delivery.prompt_store import PromptStore
from orca_relay.jobs.job import Job
from orca_relay.launch.running_agents import RunningAgents

# `worker ask` polls for its reply five times a second. This leaves it room on a busy machine.
_READ_SECONDS = 3.0
_POLL_SECONDS = 0.05


async def deliver(job: Job, reply: WorkerReply, agents: RunningAgents) -> None:
    """Safe to repeat: the same text is delivered once, and one that failed is tried again."""
    if not reply.key.startswith("ask-"):
        await _prompt(job, reply, reply.text, agents)
        return
    reports = Reports(job.folder / "reports")
    question = reports.get(reply.key) if reply.key in reports.notes() else None
    if question is None:
        raise FleetError(Code.NOT_ASKED, "the attempt that asked this is over")
    name, receipt = reply_to(reply.key), receipt_for(reply.key)
    is_repeat = reports.get(receipt) is not None
    # The running tool may be `worker ask`. If no tool runs, the ask can only be in the background.
    may_be_asking = bool(job.record.status.tool)
    if not is_repeat:
        await asyncio.to_thread(reports.put, name, reply.text, replace=True)

    def was_read() -> bool:
        # Reading the file normalises its line endings.
        same = (reports.get(name) or "").splitlines() == reply.text.splitlines()
        return same and reports.get(receipt) is not None

    if not job.record.agent:
        if is_repeat and not was_read():
            raise FleetError(Code.NOT_ASKED, f"{job.record.name} has read an earlier reply to this question")
        return
    deadline = time.monotonic() + _READ_SECONDS
    while job.record.status.tool and reports.get(receipt) is None and time.monotonic() < deadline:
        await asyncio.sleep(_POLL_SECONDS)
    if was_read() and (may_be_asking or is_repeat):
        return
    try:
        await _prompt(job, reply, f"You said: {question}\n\nThe reply: {reply.text}", agents)
    except FleetError:
        if not was_read():  # not every agent says which tool it runs
            raise


async def _prompt(job: Job, reply: WorkerReply, text: str, agents: RunningAgents) -> None:
    reply_id = prompt_id(reply.assignment, reply.key, reply.text)
    if not PromptStore(job.folder).was_delivered(reply_id):
        await agents.driver(job).prompt(text, reply_id)
