"""orca-fleet show, send, signal, allow, wait, stop and rm."""

from enum import StrEnum
from typing import Any

from orca_fleet.commands import options, waiting
from orca_fleet.commands.invocation import Invocation
from orca_fleet.commands.options import JOB, JOBS, REQUEST_ID, TIMEOUT
from orca_fleet.commands.registry import argument, command, option, switch
from orca_fleet.render import job_text
from orca_proto.errors import Code, FleetError


class Until(StrEnum):
    EXITED = "exited"
    WORKING = "working"
    WAITING = "waiting"
    BLOCKED = "blocked"
    DONE = "done"


@command("show")
async def _show(cli: Invocation, job: str = JOB) -> None:
    """Show one job in full, with the evidence for its status."""
    found = await cli.fleet.job(job)
    cli.result(found, job_text.full(found))


@command("send")
async def _send(
    cli: Invocation,
    job: str = JOB,
    text: str | None = argument("[TEXT]", "Typed literally.", default=None),
    key: list[str] | None = option("NAME", "A key to press after the text, such as ctrl-c or up."),
    enter: bool = switch("--enter", "Press Enter last."),
    eof: bool = switch("--eof", "Then close the job's input."),
    request_id: str | None = REQUEST_ID,
) -> None:
    """Type into a job."""
    if not (text or key or enter or eof):
        raise FleetError(Code.BAD_INPUT, "there is nothing to send", "Give TEXT, --key, --enter or --eof.")
    found = await cli.fleet.send(job, text or "", keys=key or (), enter=enter, eof=eof, request_id=request_id)
    await cli.show_jobs([found], "")


@command("signal")
async def _signal(
    cli: Invocation,
    job: str = JOB,
    name: str = argument("SIGNAL", "A name, such as INT or USR1.", default=None),
    request_id: str | None = REQUEST_ID,
) -> None:
    """Send a signal to a job's process group."""
    found = await cli.fleet.signal(job, name, request_id=request_id)
    await cli.show_jobs([found], "")


@command("allow")
async def _allow(
    cli: Invocation,
    job: str = argument("JOB", "A job's name or id, or the start of either.", options.complete_jobs),
    hosts: list[str] = argument("NAME[:PORT]...", "A host's name, or *.NAME for all those below it."),
    request_id: str | None = REQUEST_ID,
) -> None:
    """Let a sandboxed job reach more hosts, without restarting it."""
    found = await cli.fleet.allow(job, *hosts, request_id=request_id)
    await cli.show_jobs([found], f"the sandbox of {found.name} now allows {', '.join(hosts)}")


@command("wait")
async def _wait(
    cli: Invocation,
    jobs: list[str] = JOBS,
    one: bool = switch("--any", "Return as soon as one job has exited, ended its turn or needs you."),
    until: list[Until] | None = option(
        "STATE", "Exit with 0 once it is in this state: exited, working, waiting, blocked or done."
    ),
    match: str | None = option("REGEX", "Wait for a matching line of output."),
    timeout: str | None = TIMEOUT,
) -> int:
    """Wait until commands exit, or agents finish their turn or need you.

    It exits with 5 if an agent needs you, and keeps waiting while a host is down.
    """
    states: list[Any] = [state.value for state in until or ()]
    seconds = options.duration(timeout)
    with cli.within(seconds):
        try:
            found = await cli.fleet.wait(*jobs, any=one, until=states, match=match, timeout=seconds)
        except FleetError as error:
            if error.code in (Code.TIMEOUT, Code.JOB_EXITED):
                cli.partial = await cli.about(await cli.fleet.named(*jobs))
            raise
    await cli.show_jobs(found)
    return 0 if until or match is not None else waiting.status_after_wait(found)


def _check_choice(
    jobs: list[str] | None, flag: str, is_given: bool, host: str | None, repo: str | None
) -> None:
    if is_given and jobs:
        raise FleetError(Code.BAD_INPUT, f"both jobs and {flag} were given", "Give one of them.")
    if not is_given and (host is not None or repo is not None):
        raise FleetError(Code.BAD_INPUT, f"--host and --repo go with {flag}", "Add it, or leave them out.")


@command("stop")
async def _stop(
    cli: Invocation,
    jobs: list[str] = JOBS,
    everything: bool = switch("--all", "Stop every job that is running."),
    host: str | None = options.host_option("With --all: only on this host."),
    repo: str | None = option("[HOST:]PATH", "With --all: only for this repository."),
    grace: str | None = option("DURATION", "The time between SIGTERM and SIGKILL; 5s by default."),
    request_id: str | None = REQUEST_ID,
) -> None:
    """Stop jobs and all their processes. If a host is down, they stop when it is back."""
    _check_choice(jobs, "--all", everything, host, repo)
    seconds = options.duration(grace)
    if everything:
        stopped = await cli.fleet.stop_all(host=host, repo=repo, grace=seconds, request_id=request_id)
    else:
        stopped = await cli.fleet.stop(*jobs, grace=seconds, request_id=request_id)
    await cli.show_jobs(stopped, None if stopped else "no job is running")


@command("rm")
async def _rm(
    cli: Invocation,
    jobs: list[str] = JOBS,
    exited: bool = switch("--exited", "Remove every job that is over."),
    host: str | None = options.host_option("With --exited: only on this host."),
    repo: str | None = option("[HOST:]PATH", "With --exited: only for this repository."),
    stop: bool = switch("--stop", "Stop the job first, if it is running."),
    worktree: bool = switch("--worktree", "Remove its worktree too, if no work is lost."),
    force: bool = switch(
        "--force", "Forget a job that its host cannot find. With --worktree, discard changes."
    ),
    request_id: str | None = REQUEST_ID,
) -> None:
    """Remove exited jobs and their logs."""
    _check_choice(jobs, "--exited", exited, host, repo)
    if exited and (stop or force):
        raise FleetError(
            Code.BAD_INPUT, "--exited takes neither --stop nor --force", "Name the jobs instead."
        )
    if exited:
        removed = await cli.fleet.remove_exited(
            host=host, repo=repo, worktree=worktree, request_id=request_id
        )
    else:
        removed = await cli.fleet.remove(
            *jobs, stop=stop, worktree=worktree, force=force, request_id=request_id
        )
    await cli.show_jobs(removed, "\n".join(f"removed {job.name}" for job in removed) or "no job was removed")
    for pull in (job.pull_request for job in removed if job.pull_request and not job.task):
        if pull.state == "open":
            cli.note_unless_json(f"{pull.url} stays open, and is no longer looked at")
