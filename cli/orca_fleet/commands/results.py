"""orca-fleet compare, pull, merge, sync and open."""

import dataclasses
import shlex
from typing import Literal, get_args

from orca_fleet.commands import options
from orca_fleet.commands.invocation import Invocation
from orca_fleet.commands.options import JOB, JOBS, LOCAL_REPO, REQUEST_ID, WORKTREE_HOST
from orca_fleet.commands.registry import command, option, switch
from orca_fleet.render import result_text
from orca_proto.errors import Code, FleetError

# How much of a failed check's output is shown under the table.
_FAILURE_LINES = 5


Editor = Literal["code", "cursor"]


@command("compare")
async def _compare(
    cli: Invocation,
    jobs: list[str] = options.job_argument("[GROUP|JOB]...", "A group, or jobs."),
    check: str | None = option("COMMAND", "Run this with sh in each job's folder."),
    timeout: str | None = option("DURATION", "Stop a check after this long."),
) -> None:
    """Compare the results of a group's jobs."""
    rows = await cli.fleet.compare(*jobs, check=check, timeout=options.duration(timeout))
    about = await cli.about([row.job for row in rows])
    about["jobs"] = [
        dataclasses.asdict(row.job) | {k: v for k, v in vars(row).items() if k != "job"} for row in rows
    ]
    about["uncovered"] = sorted(
        {row.job.host for row in rows if row.error and row.job.worktree and row.files is None}
    )
    cli.result(about, result_text.comparison(rows, checked=bool(check)))
    for row in rows:
        if row.error:
            cli.note_unless_json(f"{row.job.name}: {row.error}")
        if row.check_exit_code and row.check_output:
            last = row.check_output.strip().splitlines()[-_FAILURE_LINES:]
            cli.note_unless_json("\n  ".join([f"the check of {row.job.name} ended with:", *last]))


@command("pull")
async def _pull(
    cli: Invocation,
    jobs: list[str] = JOBS,
    host: str | None = WORKTREE_HOST,
    repo: str | None = LOCAL_REPO,
    request_id: str | None = REQUEST_ID,
) -> None:
    """Fetch a job's work, committed or not, into the local branch orca/NAME."""
    cli.if_interrupted("the pull was interrupted; the work is still on its host")
    pulled = await cli.fleet.pull(*jobs, host=host, repo=repo, request_id=request_id)
    cli.result({"pulled": pulled}, "\n".join(map(result_text.pulled, pulled)))


@command("merge")
async def _merge(
    cli: Invocation,
    job: str = options.job_argument("[JOB|PLAN]", "A job, a task or a whole plan."),
    squash: bool = switch("--squash", "Merge as one commit."),
    clean: bool = switch("--clean", "Then pull and remove every job of its group, with its worktree."),
    force: bool = switch("--force", "Merge even if the agent is working, or some work cannot be merged."),
    message: str | None = option(
        "MESSAGE", "The commit message; by default the agent's summary.", "--message", "-m"
    ),
    no_verify: bool = switch("--no-verify", "Skip your commit hooks."),
    partial: bool = switch("--partial", "Merge a plan although some tasks are unfinished."),
    host: str | None = WORKTREE_HOST,
    repo: str | None = LOCAL_REPO,
    request_id: str | None = REQUEST_ID,
) -> None:
    """Merge the work of a job or a plan into your checkout. Your git hooks and settings apply."""
    cli.if_interrupted("the command was interrupted; no merge is left half done", "Repeat it to go on.")
    cli.finish_cleanly()
    merged = await cli.fleet.merge(
        job,
        squash=squash,
        clean=clean,
        force=force,
        message=message,
        verify=not no_verify,
        partial=partial,
        host=host,
        repo=repo,
        request_id=request_id,
    )
    cli.result(merged, result_text.merged(merged))


@command("sync")
async def _sync(
    cli: Invocation,
    jobs: list[str] = JOBS,
    ref: str | None = option("REF", "What to send; by default the job's base branch.", "--from"),
    rebase: bool = switch("--rebase", "Rebase the job's commits onto it."),
    force: bool = switch("--force", "Sync even if an agent is working."),
    resolve: bool = switch("--resolve", "Hand a conflict to the job's agent."),
    repo: str | None = LOCAL_REPO,
    request_id: str | None = REQUEST_ID,
) -> None:
    """Send new local commits, such as review fixes, into jobs' worktrees."""
    synced = await cli.fleet.sync(
        *jobs, ref=ref, rebase=rebase, force=force, resolve=resolve, repo=repo, request_id=request_id
    )
    await cli.show_jobs(synced, "")


@command("open")
async def _open(
    cli: Invocation,
    job: str = JOB,
    editor: Editor | None = option("code|cursor", "By default the first one installed."),
    only_print: bool = switch("--print", "Print the command instead of running it."),
    host: str | None = WORKTREE_HOST,
) -> None:
    """Open a job's folder in your editor, over Remote-SSH."""
    import shutil
    import subprocess

    from orca_fleet.client import editors

    name, path = await cli.fleet.folder(job, host)
    found = await cli.fleet.host(name)
    program = editor or next((each for each in get_args(Editor) if shutil.which(each)), "code")
    argv = [program, "--folder-uri", editors.folder_uri(found.target, path)]
    if found.ssh_config or found.identity:
        cli.note(f"the editor reads its own SSH settings, and has to reach {found.target} with those")
    if not only_print:
        if not shutil.which(program):
            raise FleetError(
                Code.FAILED,
                f"{program} is not installed here",
                f"Put it on the PATH, or run: {shlex.join(argv)}",
            )
        if status := subprocess.run(argv, stdin=subprocess.DEVNULL, stdout=2).returncode:
            raise FleetError(Code.FAILED, f"{program} exited with status {status}")
    cli.result({"host": name, "path": path, "command": argv}, shlex.join(argv) if only_print else "")
