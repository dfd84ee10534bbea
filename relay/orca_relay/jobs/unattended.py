"""Handling a job that nobody watches: a task's, or a check."""

import contextlib

from orca_proto import names
from orca_proto.errors import FleetError
from orca_proto.v1.model_pb2 import ENDED_BY_REBOOT, ENDED_BY_STOP, ENDED_BY_TASK, JobRecord
from orca_relay.holder.protocol import Kind
from orca_relay.jobs.job import Job

_GRACE_SECONDS = 5.0
# A holder with no process left ends within this time.
_HOLDER_SECONDS = 0.05


def succeeded(record: JobRecord) -> bool:
    """Exit code 0 is not enough, as a program may exit with it when it is stopped half way."""
    was_cut_short = (
        record.ended_by in (ENDED_BY_STOP, ENDED_BY_TASK, ENDED_BY_REBOOT) or record.ending_provisional
    )
    return record.HasField("exit_code") and record.exit_code == 0 and not was_cut_short


def has_ended(job: Job) -> bool:
    """Not while the host may be shutting down, as the next boot would then take the job up again."""
    return job.removed or (job.exited and not job.record.ending_provisional)


async def outlast_shutdown(job: Job) -> None:
    """For an agent that takes no prompt. If a shutdown is the cause, the relay ends before this returns."""
    await job.changes.until(lambda: job.exited or job.removed, _GRACE_SECONDS)
    await job.changes.until(lambda: job.removed or not job.record.ending_provisional)


async def end(job: Job) -> bool:
    """Stops the job, and returns whether it had left commands running in the background."""
    # A holder that ends by itself has outlived every process of its job, so there is no need to look for any.
    if job.record.HasField("exit_code") and await job.changes.until(lambda: job.finished, _HOLDER_SECONDS):
        return False
    had_more = bool(job.record.status.background) if job.record.agent else await job.has_processes()
    await job.stop(_GRACE_SECONDS, ENDED_BY_TASK)
    return had_more


async def end_input(job: Job) -> None:
    """Nobody types to it, so a command that reads its input would wait for ever."""
    if not job.record.agent and not job.exited:
        with contextlib.suppress(FleetError):
            await job.deliver(Kind.END_INPUT, job.record.id, b"")


def last_output(job: Job, lines: int, size: int) -> str:
    """Empty for an agent, whose output only paints a screen."""
    if job.record.agent:
        return ""
    output = job.terminal.output
    start = max(output.last_lines(lines), output.end - size)
    data = output.read(start, size)[0] if start < output.end else b""
    return names.printable(data.decode(errors="replace")).strip()
