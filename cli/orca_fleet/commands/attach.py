"""orca-fleet attach and shell."""

import contextlib

from orca_fleet.client.models.jobs import Job
from orca_fleet.commands import options, piping, waiting
from orca_fleet.commands.invocation import Invocation
from orca_fleet.commands.options import DETACH_KEY, JOB, PREDICT, REQUEST_ID
from orca_fleet.commands.registry import argument, command, switch
from orca_fleet.render import job_text
from orca_fleet.terminal import console
from orca_proto.errors import Code, FleetError


def needs_terminal(what: str, detach_key: str) -> None:
    console.detach_pattern(detach_key)
    if not console.is_present():
        raise FleetError(
            Code.BAD_INPUT,
            f"{what} needs a terminal",
            "`logs --follow`, `screen` and `send` work without one.",
        )


async def attach_to(
    cli: Invocation,
    job: Job,
    detach_key: str,
    *,
    read_only: bool = False,
    takeover: bool = False,
    predict: str = "auto",
) -> Job:
    from orca_fleet.terminal.attach import Attachment, awake

    if not read_only:
        job = await awake(cli.fleet, job)
    viewer = Attachment(
        cli.fleet, job, read_only=read_only, takeover=takeover, detach_key=detach_key, predict=predict
    )
    if await viewer.run():
        return (await cli.fleet.wait(job.id, until=["exited"]))[0]
    with contextlib.suppress(OSError):  # the terminal itself may be what went
        cli.note(f"detached; `orca-fleet attach {job.name}` goes back")
    return await cli.fleet.job(job.id) if cli.json else job


@command("attach")
async def _attach(
    cli: Invocation,
    job: str = JOB,
    read_only: bool = switch("--read-only", "Watch without typing."),
    takeover: bool = switch("--takeover", "Take the keyboard from another attached terminal."),
    detach_key: str = DETACH_KEY,
    predict: str = PREDICT,
) -> None:
    """Connect this terminal to a job. Ctrl-\\ detaches and leaves the job running."""
    if read_only and takeover:
        raise FleetError(Code.BAD_INPUT, "--read-only and --takeover contradict each other", "Leave one out.")
    found = await cli.fleet.job(job)
    needs_terminal("attach", detach_key)
    found = await attach_to(cli, found, detach_key, read_only=read_only, takeover=takeover, predict=predict)
    if found.verdict == "exited":
        cli.note(job_text.outcome(found))
    await cli.show_jobs([found], "")


@command("shell")
async def _shell(
    cli: Invocation,
    where: str = argument("JOB|HOST", "A job or a host.", options.complete_jobs),
    argv: list[str] | None = argument(
        "[-- COMMAND [ARG]...]", "Run this instead of the shell.", default=None
    ),
    detach_key: str = DETACH_KEY,
    predict: str = PREDICT,
    request_id: str | None = REQUEST_ID,
) -> int:
    """Open a login shell in a job's folder and environment, or in a host's home."""
    console.detach_pattern(detach_key)
    tty = console.is_present()
    job = await cli.fleet.start_shell(where, argv or [], tty=tty, size=console.size(), request_id=request_id)
    if tty:
        job = await attach_to(cli, job, detach_key, predict=predict)
    else:
        job = await piping.while_passing_stdin(cli, [job], waiting.for_command(cli, job, None))
    await cli.show_jobs([job], "")
    if job.verdict != "exited":
        return 0
    if request_id is None:  # a repeat needs its output and its status
        with contextlib.suppress(FleetError):  # it then stays listed, for `rm`
            await cli.fleet.remove_if_alone(job.id)
    return waiting.exit_status(cli, job)
