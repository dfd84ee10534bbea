"""orca-fleet show, send, signal, wait, stop and rm."""

from enum import StrEnum
from typing import Annotated, Any

import typer

from orca_fleet.commands import agents, options
from orca_fleet.commands.invocation import Invocation, command
from orca_fleet.commands.options import JobName, JobNames, RequestId, Timeout
from orca_fleet.render import job_text
from orca_proto.errors import Code, FleetError

app = typer.Typer()


class Until(StrEnum):
    EXITED = "exited"
    WORKING = "working"
    WAITING = "waiting"
    BLOCKED = "blocked"
    DONE = "done"


@command(app, "show")
async def _show(cli: Invocation, job: JobName) -> None:
    """Show one job in full, with the evidence for its verdict and its state."""
    found = await cli.fleet.job(job)
    cli.result(found, job_text.job(found))


@command(app, "send")
async def _send(
    cli: Invocation,
    job: JobName,
    text: Annotated[str, typer.Argument(metavar="[TEXT]", help="Typed as it is.", show_default=False)] = "",
    key: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A key after the text, such as ctrl-c or up.")
    ] = None,
    enter: Annotated[bool, typer.Option("--enter", help="Press Enter last.")] = False,
    eof: Annotated[bool, typer.Option("--eof", help="Then end the job's input.")] = False,
    request_id: RequestId = None,
) -> None:
    """Type into a job."""
    if not (text or key or enter or eof):
        raise FleetError(Code.BAD_INPUT, "there is nothing to send", "Give TEXT, --key, --enter or --eof.")
    found = await cli.fleet.send(job, text, keys=key or (), enter=enter, eof=eof, request_id=request_id)
    cli.result(await cli.about([found]), "")


@command(app, "signal")
async def _signal(
    cli: Invocation,
    job: JobName,
    name: Annotated[str, typer.Argument(metavar="SIGNAL", help="A name, such as INT or USR1.")],
    request_id: RequestId = None,
) -> None:
    """Send a signal to a job's process group."""
    cli.result(await cli.about([await cli.fleet.signal(job, name, request_id=request_id)]), "")


@command(app, "wait")
async def _wait(
    cli: Invocation,
    jobs: JobNames,
    one: Annotated[bool, typer.Option("--any", help="One of the jobs is enough.")] = False,
    until: Annotated[
        list[Until] | None, typer.Option(help="Succeed when it is so, whatever the exit code.")
    ] = None,
    match: Annotated[str | None, typer.Option(metavar="REGEX", help="Wait for a line of output.")] = None,
    timeout: Timeout = None,
) -> int:
    """Wait, through any outage, for commands to exit and for agents to end their turn or need you."""
    states: list[Any] = [state.value for state in until or ()]
    seconds = options.duration(timeout)
    with cli.within(seconds):
        try:
            found = await cli.fleet.wait(*jobs, any=one, until=states, match=match, timeout=seconds)
        except FleetError as error:
            if error.code in (Code.TIMEOUT, Code.JOB_EXITED):
                cli.partial = await cli.about(await cli.fleet.named(*jobs))
            raise
    cli.result(await cli.about(found), job_text.jobs(found))
    return 0 if until or match is not None else agents.status_after_wait(found)


@command(app, "stop")
async def _stop(
    cli: Invocation,
    jobs: JobNames,
    grace: Annotated[
        str | None, typer.Option(metavar="T", help="The time between SIGTERM and SIGKILL; 5s by default.")
    ] = None,
    request_id: RequestId = None,
) -> None:
    """End every process of the jobs. For a host that is down, the stop is kept until it is back."""
    stopped = await cli.fleet.stop(*jobs, grace=options.duration(grace), request_id=request_id)
    cli.result(await cli.about(stopped), job_text.jobs(stopped))


@command(app, "rm")
async def _rm(
    cli: Invocation,
    jobs: JobNames,
    stop: Annotated[bool, typer.Option("--stop", help="Stop a job that has not exited first.")] = False,
    worktree: Annotated[
        bool, typer.Option("--worktree", help="Remove its worktree too, if no work is lost.")
    ] = False,
    force: Annotated[
        bool,
        typer.Option(
            "--force",
            help="Forget a job that its host cannot see; with --worktree, discard changes.",
        ),
    ] = False,
    request_id: RequestId = None,
) -> None:
    """Remove exited jobs and their logs."""
    removed = await cli.fleet.remove(*jobs, stop=stop, worktree=worktree, force=force, request_id=request_id)
    cli.result(await cli.about(removed), "\n".join(f"removed {job.name}" for job in removed))
