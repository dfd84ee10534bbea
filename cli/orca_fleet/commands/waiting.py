"""What `run` does once a group has started."""

from collections.abc import Sequence

from orca_fleet.client.models.jobs import Job
from orca_fleet.client.text import PlainText
from orca_fleet.commands import agents
from orca_fleet.commands.invocation import OUR_FAILURE, Invocation
from orca_fleet.render import job_text
from orca_fleet.terminal import console
from orca_proto.errors import Code, FleetError

# A line that does not end is printed once it is this long.
_LINE_BYTES = 64 << 10


def exit_status(cli: Invocation, job: Job) -> int:
    if job.exit_code is not None:
        return job.exit_code
    cli.note(job_text.outcome(job))
    return 128 + job.signal if job.signal else OUR_FAILURE


async def after_start(cli: Invocation, jobs: list[Job], *, wait: bool, seconds: float | None) -> int:
    agents.note_receipts(cli, jobs)
    if not wait:
        cli.result(await cli.about(jobs), job_text.jobs(jobs))
        return agents.status_after_start(jobs)
    if jobs[0].agent:
        return await agents.wait_for_turns(cli, jobs, seconds)
    ended = await _follow(cli, jobs, seconds)
    cli.result(await cli.about(ended), "")
    for job in ended:
        if job.exit_code:
            cli.note(job_text.outcome(job))
    return next(filter(None, [exit_status(cli, job) for job in ended]), 0)


async def _follow(cli: Invocation, jobs: Sequence[Job], seconds: float | None) -> list[Job]:
    import asyncio

    group, ids = jobs[0].group, [job.id for job in jobs]
    goes_on, hint = f"{group} was left running", f"`orca-fleet wait {group}` waits on, and `stop` stops it."
    cli.if_interrupted = FleetError("interrupted", goes_on, hint)
    cli.partial = await cli.about(list(jobs))
    width = max(len(job.name) for job in jobs)
    with cli.within(seconds):
        try:
            async with asyncio.timeout(seconds):
                await asyncio.gather(
                    *(_copy_lines(cli, job, f"{job.name:<{width}} | ".encode()) for job in jobs)
                )
                return await cli.fleet.wait(*ids, until=["exited"])
        except TimeoutError:
            cli.partial = await cli.about(await cli.fleet.named(*ids))
            raise FleetError(Code.TIMEOUT, f"timed out after {seconds:g} s; {goes_on}", hint) from None


async def _copy_lines(cli: Invocation, job: Job, prefix: bytes) -> None:
    def write(lines: list[bytes]) -> None:
        console.write(b"".join(prefix + line + b"\n" for line in lines), 2 if cli.json else 1)

    plain, held = PlainText(), b""
    async for piece in cli.fleet.logs(job.id, follow=True):
        if not isinstance(piece, bytes):
            cli.note(f"{job.name}: [gap at offset {piece.offset}: {piece.cause}]")
            continue
        *lines, held = (held + plain.feed(piece)).split(b"\n")
        if len(held) > _LINE_BYTES:
            lines, held = [*lines, held], b""
        write(lines)
    write([held] if held else [])
