"""Waiting for jobs, and the exit statuses that tell how they ended."""

import contextlib
import os
from collections.abc import Awaitable, Callable, Sequence

from orca_fleet.client import outcomes
from orca_fleet.client.models.jobs import Gap, Job
from orca_fleet.client.text import PlainText
from orca_fleet.commands.invocation import NEEDS_A_PERSON, OUR_FAILURE, Invocation
from orca_fleet.render import job_table, job_text, layout
from orca_fleet.terminal import console
from orca_proto.errors import Code, FleetError

# A line that does not end is printed once it is this long.
_LINE_BYTES = 64 << 10
# Between looks at a job that its host is starting again.
_RECOVERY_SECONDS = 0.2


def exit_status(cli: Invocation, job: Job) -> int:
    """An exited job's own status, as a shell would give it."""
    if job.exit_code is not None:
        return job.exit_code
    cli.note(job_text.outcome(job))
    return 128 + job.signal if job.signal else OUR_FAILURE


def status_after_start(jobs: Sequence[Job]) -> int:
    return 1 if any(job.delivery == "failed" for job in jobs) else 0


def status_after_wait(jobs: Sequence[Job]) -> int:
    """A failure outranks a need for a person. Jobs that are still going, under --any, do not count."""

    def status(job: Job) -> int:
        if job.check and job.check.state == "failed" and (job.verdict == "exited" or job.state == "done"):
            return 1
        if job.recovery == "held":
            return NEEDS_A_PERSON
        if job.verdict == "exited":
            return 0 if (job.exit_code == 0 or job.hibernated) and not outcomes.is_undelivered(job) else 1
        if job.state_current and job.state in ("waiting", "blocked"):
            return NEEDS_A_PERSON
        return 1 if outcomes.is_undelivered(job) and job.state_current else 0

    statuses = set(map(status, jobs))
    return 1 if 1 in statuses else max(statuses, default=0)


async def for_turns(cli: Invocation, jobs: Sequence[Job], seconds: float | None) -> int:
    """Waits for agents to end their turns, prints the result, and returns the exit status."""
    names = " ".join(job.name for job in jobs)
    cli.if_interrupted(f"{names} was left running", f"`orca-fleet wait {names}` waits again.")
    cli.partial = await cli.about(jobs)
    with cli.within(seconds):
        try:
            ended = await cli.fleet.wait(*(job.id for job in jobs), timeout=seconds)
        except FleetError as error:
            if error.code == Code.TIMEOUT:
                cli.partial = await cli.about([await cli.fleet.job(job.id) for job in jobs])
            raise
    await cli.show_jobs(ended, job_table.turn(ended[0]) if len(ended) == 1 else None)
    return status_after_wait(ended)


async def for_command(cli: Invocation, job: Job, seconds: float | None) -> Job:
    """Prints a job's output until it exits."""
    left = f"{job.name} was left running on {job.host}"
    hint = f"`orca-fleet logs --follow {job.name}` follows it, and `orca-fleet stop {job.name}` stops it."
    (ended,) = await _for_exits(cli, [job], seconds, left, hint, lambda: _copy_across_reboots(cli, job))
    return ended


async def _copy_across_reboots(cli: Invocation, job: Job) -> None:
    import asyncio

    await copy_output(cli, job, follow=True)
    while job.restart and (job := await cli.fleet.job(job.id)).recovery in ("pending", "restarted"):
        if job.successor:
            cli.note(f"[{job.host} has rebooted, and the command starts again]")
            job = await cli.fleet.job(job.successor)
            await copy_output(cli, job, follow=True)
        else:
            await asyncio.sleep(_RECOVERY_SECONDS)


async def for_group(cli: Invocation, jobs: Sequence[Job], seconds: float | None) -> int:
    """Prints each job's lines behind its name until all have exited. Returns the first failure's status."""
    import asyncio

    group, width = jobs[0].group, max(len(job.name) for job in jobs)
    left = f"{group} was left running"
    hint = f"`orca-fleet wait {group}` waits again, and `stop` stops it."

    async def copy() -> None:
        await asyncio.gather(*(_copy_lines(cli, job, width) for job in jobs))

    ended = await _for_exits(cli, jobs, seconds, left, hint, copy)
    await cli.show_jobs(ended, "")
    for job in ended:
        if job.exit_code:
            cli.note(job_text.outcome(job))
    statuses = [exit_status(cli, job) for job in ended]
    return next((status for status in statuses if status), 0)


async def _for_exits(
    cli: Invocation,
    jobs: Sequence[Job],
    seconds: float | None,
    left: str,
    hint: str,
    copy: Callable[[], Awaitable[object]],
) -> list[Job]:
    import asyncio

    ids = [job.id for job in jobs]
    cli.if_interrupted(left, hint)
    cli.partial = await cli.about(jobs)
    with cli.within(seconds):
        try:
            async with asyncio.timeout(seconds):
                await copy()
                return await cli.fleet.wait(*ids, until=["exited"])
        except TimeoutError:
            cli.partial = await cli.about(await cli.fleet.named(*ids))
            raise FleetError(Code.TIMEOUT, f"timed out after {seconds:g} s; {left}", hint) from None


async def copy_output(
    cli: Invocation, job: Job, *, follow: bool, tail: int | None = None, raw: bool = False
) -> None:
    """Output from pipes reaches a file or a pipe as it is. All else is made plain, unless `raw`."""
    descriptor = 2 if cli.json else 1
    exact = raw or (job.mode == "pipes" and not os.isatty(descriptor))
    colour = layout.has_colour(descriptor)
    plain = PlainText(keep_colour=colour)
    job_writes = None
    if raw:
        from orca_fleet.terminal.clipboard import JobWrites

        job_writes = JobWrites(cli.fleet.connection)
    try:
        async with contextlib.aclosing(cli.fleet.logs(job.id, follow=follow, tail=tail)) as log:
            async for piece in log:
                if isinstance(piece, Gap):
                    amount = f"{piece.missing} bytes are missing" if piece.missing else "the log breaks off"
                    cli.note(f"[gap: {amount} at offset {piece.offset}: {piece.cause}]")
                else:
                    if job_writes:
                        job_writes.watch(piece)
                    console.write(piece if exact else plain.feed(piece), descriptor)
    finally:
        if colour and not exact:
            console.write(b"\x1b[0m", descriptor)


async def _copy_lines(cli: Invocation, job: Job, name_width: int) -> None:
    prefix = f"{job.name:<{name_width}} | ".encode()

    def write(lines: list[bytes]) -> None:
        console.write(b"".join(prefix + line + b"\n" for line in lines), 2 if cli.json else 1)

    plain, held = PlainText(), b""
    async for piece in cli.fleet.logs(job.id, follow=True):
        if isinstance(piece, Gap):
            cli.note(f"{job.name}: [gap at offset {piece.offset}: {piece.cause}]")
            continue
        *lines, held = (held + plain.feed(piece)).split(b"\n")
        if len(held) > _LINE_BYTES:
            lines.append(held)
            held = b""
        write(lines)
    if held:
        write([held])
