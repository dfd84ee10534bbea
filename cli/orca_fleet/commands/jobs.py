"""orca-fleet ps, show, send, signal, wait, stop and rm."""

from enum import StrEnum
from typing import Annotated

import typer

from orca_fleet.commands import options, render
from orca_fleet.commands.invocation import Invocation, command
from orca_fleet.commands.options import JobName, JobNames, RequestId, Timeout
from orca_proto.errors import Code, FleetError

app = typer.Typer()


class Until(StrEnum):
    EXITED = "exited"


@command(app, "ps")
async def _ps(
    cli: Invocation,
    everything: Annotated[
        bool, typer.Option("--all", "-a", help="Also jobs that exited over a day ago.")
    ] = False,
    host: Annotated[
        str | None, typer.Option(metavar="H", help="Only this host's.", autocompletion=options.complete_hosts)
    ] = None,
) -> None:
    """List jobs, each as live, unverifiable or exited."""
    jobs, hosts = await cli.fleet.overview(all=everything, host=host)
    uncovered = [each for each in hosts if each.contact != "connected"]
    cli.result(
        {"jobs": jobs, "hosts": hosts, "uncovered": [each.name for each in uncovered]}, render.jobs(jobs)
    )
    for each in uncovered if not cli.json else ():
        next_step = f"\n  {each.hint}" if each.contact == "refused" else ""
        cli.note(f"{each.name} is not covered ({each.contact}): {each.reason or 'no answer yet'}{next_step}")


@command(app, "show")
async def _show(cli: Invocation, job: JobName) -> None:
    """Show one job in full, with the evidence for its verdict."""
    found = await cli.fleet.job(job)
    cli.result(found, render.job(found))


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
    """Wait for jobs to exit, through any outage. Succeeds if they exit with code 0."""
    try:
        found = await cli.fleet.wait(*jobs, any=one, match=match, timeout=options.duration(timeout))
    except FleetError as error:
        if error.code not in (Code.TIMEOUT, Code.JOB_EXITED):
            raise
        if error.code == Code.JOB_EXITED and until:
            found = await cli.fleet.wait(*jobs, any=one, timeout=options.duration(timeout))
        else:
            cli.partial = await cli.about([await cli.fleet.job(job) for job in jobs])
            raise
    cli.result(await cli.about(found), render.jobs(found))
    succeeded = all(job.exit_code == 0 for job in found if job.verdict == "exited")
    return 0 if until or match is not None or succeeded else 1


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
    cli.result(await cli.about(stopped), render.jobs(stopped))


@command(app, "rm")
async def _rm(
    cli: Invocation,
    jobs: JobNames,
    stop: Annotated[bool, typer.Option("--stop", help="Stop a job that has not exited first.")] = False,
    worktree: Annotated[
        bool, typer.Option("--worktree", help="Remove its worktree too, if no work is lost.")
    ] = False,
    force: Annotated[
        bool, typer.Option("--force", help="With --worktree, discard what is not committed.")
    ] = False,
    request_id: RequestId = None,
) -> None:
    """Remove exited jobs and their logs."""
    removed = await cli.fleet.remove(*jobs, stop=stop, worktree=worktree, force=force, request_id=request_id)
    cli.result(await cli.about(removed), "\n".join(f"removed {job.name}" for job in removed))
