"""orca-fleet run, attach and shell."""

import contextlib
from pathlib import Path
from typing import Annotated

import typer

from orca_fleet.client.models.jobs import Job
from orca_fleet.commands import agents, options, waiting, worktrees
from orca_fleet.commands.invocation import Invocation, command
from orca_fleet.commands.options import DETACH_KEY, DetachKey, JobName, RequestId, Timeout
from orca_fleet.commands.output import copy_output
from orca_fleet.render import job_text
from orca_fleet.terminal import console
from orca_proto.errors import Code, FleetError

app = typer.Typer()

_WHERE, _THEN = worktrees.WHERE, "What happens next"


def needs_terminal(what: str, detach_key: str) -> None:
    console.detach_pattern(detach_key)
    if not console.is_present():
        raise FleetError(
            Code.BAD_INPUT,
            f"{what} needs a terminal",
            "`logs --follow`, `screen` and `send` work without one.",
        )


async def attach_to(
    cli: Invocation, job: Job, detach_key: str, *, read_only: bool = False, takeover: bool = False
) -> Job:
    from orca_fleet.terminal.attach import Attachment
    from orca_fleet.terminal.chat import Chat

    if job.hibernated and not read_only:
        await cli.fleet.wait(job.id, until=["exited"])
        job = await cli.fleet.resume(job.id)
    viewer = (
        Chat(cli.fleet, job, read_only=read_only, detach_key=detach_key)
        if job.mode == "structured"
        else Attachment(cli.fleet, job, read_only=read_only, takeover=takeover, detach_key=detach_key)
    )
    if await viewer.run():
        return (await cli.fleet.wait(job.id, until=["exited"]))[0]
    with contextlib.suppress(OSError):  # the terminal itself may be what went
        cli.note(f"detached; `orca-fleet attach {job.name}` goes back")
    return await cli.fleet.job(job.id) if cli.json else job


async def _wait(cli: Invocation, job: Job, seconds: float | None) -> Job:
    import asyncio

    goes_on = f"{job.name} was left running on {job.host}"
    hint = f"`orca-fleet logs --follow {job.name}` follows it, and `orca-fleet stop {job.name}` stops it."
    cli.if_interrupted = FleetError("interrupted", goes_on, hint)
    cli.partial = await cli.about([job])
    with cli.within(seconds):
        try:
            async with asyncio.timeout(seconds):
                await copy_output(cli, job, 2 if cli.json else 1, follow=True)
                return (await cli.fleet.wait(job.id, until=["exited"]))[0]
        except TimeoutError:
            cli.partial = await cli.about([await cli.fleet.job(job.id)])
            raise FleetError(Code.TIMEOUT, f"timed out after {seconds:g} s; {goes_on}", hint) from None


@command(app, "run", cls=agents.TakesPrompt, context_settings={"allow_interspersed_args": False})
async def _run(
    cli: Invocation,
    argv: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[PROMPT] [-- COMMAND [ARG]...]",
            help="An agent's prompt; then a command, run with no shell, or the agent's arguments.",
        ),
    ] = None,
    agent: agents.AgentNames = None,
    prompt: agents.Prompt = None,
    prompt_file: agents.PromptFile = None,
    draft: agents.Draft = False,
    yolo: agents.Yolo = False,
    prefer: agents.Prefer = None,
    terminal: agents.InTerminal = None,
    account: agents.Account = None,
    hibernate_after: agents.HibernateAfter = None,
    resume_at_reset: agents.ResumeAtReset = False,
    name: Annotated[
        str | None, typer.Option(metavar="N", help="The name of the job and its worktree, or of the group.")
    ] = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Reuse an exited job's name, if its work is safe.")
    ] = False,
    host: Annotated[
        list[str] | None,
        typer.Option(
            metavar="H",
            help="The host, or several to deal jobs over; otherwise one is chosen.",
            autocompletion=options.complete_hosts,
            rich_help_panel=_WHERE,
        ),
    ] = None,
    count: Annotated[
        int | None,
        typer.Option(
            metavar="N", help="Start this many copies of each agent, or of the command, as a group."
        ),
    ] = None,
    each_host: Annotated[
        bool,
        typer.Option("--each-host", help="Start the group's jobs on every host.", rich_help_panel=_WHERE),
    ] = False,
    label: worktrees.Labels = None,
    cwd: Annotated[
        str | None,
        typer.Option(
            metavar="DIR", help="A plain folder on the host, with no worktree.", rich_help_panel=_WHERE
        ),
    ] = None,
    repo: worktrees.Repo = None,
    base: worktrees.Base = None,
    branch: worktrees.Branch = None,
    dirty: worktrees.Dirty = False,
    worktree: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="A worktree that exists, and so its host.", rich_help_panel=_WHERE),
    ] = None,
    env: Annotated[
        list[str] | None, typer.Option(metavar="K[=V]", help="Set a variable; K alone takes its value here.")
    ] = None,
    env_file: Annotated[
        Path | None, typer.Option(metavar="F", help="Set the variables in a .env file.")
    ] = None,
    refresh_env: Annotated[
        bool, typer.Option("--refresh-env", help="Read the host's login environment again first.")
    ] = False,
    no_tty: Annotated[bool, typer.Option("--no-tty", help="Use pipes in place of a terminal.")] = False,
    log_limit: Annotated[
        str | None, typer.Option(metavar="SIZE", help="How much output to keep; 256M by default.")
    ] = None,
    memory: Annotated[
        str | None, typer.Option(metavar="SIZE", help="Cap the memory of all its processes together.")
    ] = None,
    allow_control: Annotated[
        bool, typer.Option("--allow-control", help="Let it start and drive jobs of its own.")
    ] = False,
    control_host: Annotated[
        list[str] | None,
        typer.Option(
            metavar="H",
            help="Where it may start them; by default its own host.",
            autocompletion=options.complete_hosts,
        ),
    ] = None,
    control_budget: Annotated[
        int | None, typer.Option(metavar="N", help="How many jobs and tasks it may start.")
    ] = None,
    attach: Annotated[bool, typer.Option("--attach", help="Attach to it.", rich_help_panel=_THEN)] = False,
    wait: Annotated[
        bool,
        typer.Option("--wait", help="Print its output, and exit with its status.", rich_help_panel=_THEN),
    ] = False,
    timeout: Timeout = None,
    detach_key: DetachKey = DETACH_KEY,
    request_id: RequestId = None,
) -> int:
    """Start a command or an agent on a host. Inside a git repository it runs in a new worktree of HEAD."""
    from orca_fleet.client.starting import RunOptions

    if (attach and wait) or (timeout is not None and not wait):
        raise FleetError(
            Code.BAD_INPUT, "--timeout goes with --wait, and --attach with neither", "Leave one out."
        )
    grouped = count is not None or each_host or len(set(host or ())) > 1 or len(agent or ()) > 1
    if grouped and (attach or terminal or worktree):
        raise FleetError(
            Code.BAD_INPUT,
            "--attach, --terminal and --worktree are for one job",
            "Leave that out for a group.",
        )
    if attach:
        needs_terminal("--attach", detach_key)
    cli.passes_status_on = wait and not agent
    seconds = options.duration(timeout)
    shared = RunOptions(
        prompt=agents.prompt_text(prompt, prompt_file),
        draft=draft,
        yolo=yolo,
        prefer=prefer.value if prefer else None,
        account=account,
        hibernate_after=options.duration(hibernate_after),
        resume_at_reset=resume_at_reset,
        labels=options.labels(label),
        name=name,
        replace=replace,
        cwd=cwd,
        repo=repo,
        base=base,
        branch=branch,
        dirty=dirty,
        env=options.environment(env, env_file),
        refresh_env=refresh_env,
        tty=not no_tty,
        size=console.size() if attach or (wait and not agent) else None,
        log_limit=options.byte_size(log_limit),
        memory=options.byte_size(memory),
        allow_control=allow_control,
        control_hosts=control_host or (),
        control_budget=control_budget,
        request_id=request_id,
    )
    if grouped:
        jobs = await cli.fleet.fan_out(
            argv or (),
            agents=agent or (),
            count=1 if count is None else count,
            hosts=host or (),
            each_host=each_host,
            **shared,
        )
        return await waiting.after_start(cli, jobs, wait=wait, seconds=seconds)
    job = await cli.fleet.run(
        argv or (),
        agent=agent[0] if agent else None,
        host=host[0] if host else None,
        worktree=worktree,
        terminal=terminal,
        **shared,
    )
    agents.note_receipts(cli, [job])
    if wait and agent:
        return await agents.wait_for_turns(cli, [job], seconds)
    if wait or attach:
        job = await (_wait(cli, job, seconds) if wait else attach_to(cli, job, detach_key))
    cli.result(await cli.about([job]), "" if wait or attach else job_text.jobs([job]))
    if (wait or attach) and job.verdict == "exited":
        return waiting.exit_status(cli, job)
    return agents.status_after_start([job])


@command(app, "attach")
async def _attach_command(
    cli: Invocation,
    job: JobName,
    read_only: Annotated[bool, typer.Option("--read-only", help="Only watch.")] = False,
    takeover: Annotated[
        bool, typer.Option("--takeover", help="Type even if another terminal does, which then watches.")
    ] = False,
    detach_key: DetachKey = DETACH_KEY,
) -> None:
    """Join this terminal to a job's. Ctrl-\\ detaches, and the job goes on."""
    if read_only and takeover:
        raise FleetError(Code.BAD_INPUT, "--read-only and --takeover contradict each other", "Leave one out.")
    found = await cli.fleet.job(job)
    needs_terminal("attach", detach_key)
    found = await attach_to(cli, found, detach_key, read_only=read_only, takeover=takeover)
    if found.verdict == "exited":
        cli.note(job_text.outcome(found))
    cli.result(await cli.about([found]), "")


async def _pass_stdin(cli: Invocation, job: Job) -> None:
    while data := await console.read_input():
        await cli.fleet.feed(job.id, data)
    await cli.fleet.feed(job.id, b"")


@command(app, "shell")
async def _shell(
    cli: Invocation,
    where: Annotated[
        str,
        typer.Argument(metavar="JOB|HOST", help="A job or a host.", autocompletion=options.complete_either),
    ],
    argv: Annotated[
        list[str] | None, typer.Argument(metavar="[-- COMMAND...]", help="Run this in place of the shell.")
    ] = None,
    detach_key: DetachKey = DETACH_KEY,
    request_id: RequestId = None,
) -> int:
    """Open a login shell in a job's folder and environment, or at home on a host. It takes no slot."""
    import asyncio

    console.detach_pattern(detach_key)
    tty = console.is_present()
    job = await cli.fleet.start_shell(where, argv or [], tty=tty, size=console.size(), request_id=request_id)
    if tty:
        job = await attach_to(cli, job, detach_key)
    else:
        passing = asyncio.create_task(_pass_stdin(cli, job))
        try:
            job = await _wait(cli, job, None)
        finally:
            passing.cancel()
    cli.result(await cli.about([job]), "")
    if job.verdict != "exited":
        return 0
    if request_id is None:  # a repeat needs its output and its status
        with contextlib.suppress(FleetError):  # it then stays listed, for `rm`
            await cli.fleet.remove_if_alone(job.id)
    return waiting.exit_status(cli, job)
