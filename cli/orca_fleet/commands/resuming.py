"""orca-fleet resume and restart."""

import contextlib
from collections.abc import Awaitable, Callable, Iterator, Sequence

from orca_fleet.client.models.jobs import Job, PartialFailure, Preference
from orca_fleet.commands import options
from orca_fleet.commands.attach import attach_to, needs_terminal
from orca_fleet.commands.invocation import Invocation
from orca_fleet.commands.options import DETACH_KEY, ONLY_HOST, REQUEST_ID
from orca_fleet.commands.registry import argument, command, option, switch
from orca_fleet.render import job_table
from orca_proto.errors import Code, FleetError


@contextlib.contextmanager
def _showing_started(cli: Invocation) -> Iterator[None]:
    """Prints the jobs that have started, if another fails."""
    try:
        yield
    except PartialFailure as error:
        if error.jobs:
            cli.partial_result({}, job_table.table(error.jobs))
        raise


async def _for_each(
    cli: Invocation, names: Sequence[str], request_id: str | None, start: Callable[[str], Awaitable[Job]]
) -> list[Job]:
    """One that fails does not hold the others back."""
    if len(names) == 1:
        return [await start(names[0])]
    if request_id:
        raise FleetError(Code.BAD_INPUT, "--request-id is for one job", "Give each its own command.")
    started, errors = [], []
    for name in dict.fromkeys(names):
        try:
            started.append(await start(name))
        except FleetError as error:
            errors.append(error)
    for other in errors[1:]:
        cli.note(other.message)
    if errors:
        with _showing_started(cli):
            raise PartialFailure(errors[0], started)
    return started


@command("resume")
async def _resume(
    cli: Invocation,
    jobs: list[str] | None = argument(
        "[JOB|CONVERSATION]...",
        "Jobs, or conversations by their id or a prefix of it.",
        options.complete_jobs,
        None,
    ),
    everything: bool = switch("--all", "All jobs and tasks that a reboot has left waiting."),
    fork: bool = switch("--fork", "Continue in a copy, and leave the original as it is."),
    name: str | None = option("NAME", "The new job's name."),
    host: str | None = ONLY_HOST,
    cwd: str | None = option("DIR", "Run in this folder on its host."),
    prefer: Preference | None = options.PREFER,
    force: bool = switch("--force", "Resume even though a move to a lost host is unfinished."),
    attach: bool = switch("--attach", "Attach to the job."),
    detach_key: str = DETACH_KEY,
    request_id: str | None = REQUEST_ID,
) -> None:
    """Continue a conversation in a new job, with the same flags, account and worktree."""
    if everything:
        if jobs or fork or name or cwd or prefer or force or attach:
            raise FleetError(
                Code.BAD_INPUT, "--all takes no job, and no option but --host", "Leave those out."
            )
        with _showing_started(cli):
            found = await cli.fleet.resume_all(host=host)
        await cli.show_jobs(found, None if found else "no job was waiting after a reboot")
        return
    if not jobs:
        raise FleetError(Code.BAD_INPUT, "there is nothing to resume", "Name a job, or add --all.")
    if len(jobs) > 1 and (name or attach):
        raise FleetError(Code.BAD_INPUT, "--name and --attach are for one job", "Leave that out.")
    if fork and force:
        raise FleetError(Code.BAD_INPUT, "--force has no effect with --fork", "Leave one out.")
    if attach:
        needs_terminal("--attach", detach_key)

    def resume(job: str) -> Awaitable[Job]:
        return cli.fleet.resume(
            job, fork=fork, name=name, host=host, cwd=cwd, prefer=prefer, force=force, request_id=request_id
        )

    found = await _for_each(cli, jobs, request_id, resume)
    cli.note_start(found)
    if attach:
        found = [await attach_to(cli, found[0], detach_key)]
    await cli.show_jobs(found, "" if attach else None)


@command("restart")
async def _restart(
    cli: Invocation, jobs: list[str] = options.JOBS, request_id: str | None = REQUEST_ID
) -> None:
    """Start jobs again in their folders, stopping any that run. An agent keeps its conversation."""
    names = jobs if request_id else [job.id for job in await cli.fleet.named(*jobs)]
    await cli.show_jobs(
        await _for_each(cli, names, request_id, lambda job: cli.fleet.restart(job, request_id=request_id))
    )
