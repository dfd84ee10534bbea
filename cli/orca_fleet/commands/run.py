"""orca-fleet run."""

from pathlib import Path

from orca_fleet.client.models.jobs import Preference
from orca_fleet.commands import completion, options, piping, waiting
from orca_fleet.commands.attach import attach_to, needs_terminal
from orca_fleet.commands.invocation import Invocation
from orca_fleet.commands.options import AGENT, DETACH_KEY, REQUEST_ID, SANDBOX, THEN, TIMEOUT, WHERE
from orca_fleet.commands.registry import argument, command, either, option, switch
from orca_fleet.commands.run_arguments import TakesPrompt, hint_at_agent
from orca_fleet.terminal import console
from orca_proto.errors import Code, FleetError


@command("run", cls=TakesPrompt, context_settings={"allow_interspersed_args": False})
async def _run(
    cli: Invocation,
    argv: list[str] | None = argument(
        "[PROMPT] [-- COMMAND [ARG]...]",
        "A command, run without a shell. With --agent, give the prompt; what follows -- goes to the agent.",
        default=None,
    ),
    agent: list[str] | None = options.agent_option(
        "A coding agent, such as claude or codex. Repeatable.", panel=AGENT
    ),
    prompt: str | None = option("TEXT", "The agent's first message; - reads stdin.", panel=AGENT),
    prompt_file: str | None = option("FILE", "A file with the prompt; - is stdin.", panel=AGENT),
    model: str | None = option("MODEL", "The agent's model, as it names it.", panel=AGENT),
    file: list[Path] | None = option(
        "PATH", "Attach this file or image to the prompt. Repeatable.", panel=AGENT
    ),
    draft: bool = switch("--draft", "Type the prompt, but do not send it.", panel=AGENT),
    yolo: bool = switch("--yolo", "Let the agent act without asking.", panel=AGENT),
    prefer: Preference | None = options.PREFER,
    terminal: str | None = option(
        "JOB",
        "Start the agent in the shell that this job runs, not as a new job.",
        panel=AGENT,
        autocompletion=options.complete_jobs,
    ),
    account: str | None = option("NAME", "One of the agent's accounts.", panel=AGENT),
    hibernate_after: str | None = option(
        "DURATION", "Stop the agent after it has been idle this long. A prompt resumes it.", panel=AGENT
    ),
    resume_at_reset: bool = switch("--resume-at-reset", "Continue when a usage limit resets.", panel=AGENT),
    check: str | None = option(
        "COMMAND", "Run this after each turn; a failure goes back to the agent.", panel=AGENT
    ),
    fixes: int | None = option("N", "How often a failed check goes back; 3 by default.", panel=AGENT),
    check_timeout: str | None = option(
        "DURATION", "Fail a check after this long; 1h by default.", panel=AGENT
    ),
    issue: str | None = option(
        "NUMBER|URL", "Have it resolve this issue. A prompt is added to it.", panel=AGENT
    ),
    pr: bool = switch("--pr", "Once the work is done, open a pull request and follow it.", panel=THEN),
    rounds: int | None = option(
        "N", "How often the pull request's needs go to the agent; 3 by default.", panel=THEN
    ),
    no_verify: bool = switch("--no-verify", "With --pr, push without your hooks.", panel=THEN),
    restart: bool = switch("--restart", "Start the command again after a reboot."),
    name: str | None = option("NAME", "Name the job and its worktree, or the group."),
    replace: bool = switch("--replace", "Reuse an exited job's name, if no work is lost."),
    host: list[str] | None = options.host_option(
        "By default one is chosen. Repeat it to spread jobs.", panel=WHERE
    ),
    count: int | None = option("N", "Start a group: N copies of the command or each agent."),
    each_host: bool = switch("--each-host", "Run on every host, as a group.", panel=WHERE),
    label: list[str] | None = options.LABELS,
    cwd: str | None = option("DIR", "A folder on the host, with no worktree.", panel=WHERE),
    repo: str | None = options.REPO,
    base: str | None = options.BASE,
    branch: str | None = options.BRANCH,
    dirty: bool = options.DIRTY,
    worktree: str | None = option(
        "NAME", "Run in this existing worktree.", autocompletion=completion.worktrees, panel=WHERE
    ),
    env: list[str] | None = option("NAME[=VALUE]", "Set a variable; NAME alone copies it from here."),
    env_file: Path | None = option("FILE", "Set the variables of a .env file."),
    refresh_env: bool = switch("--refresh-env", "Reload the host's login environment."),
    no_tty: bool = switch("--no-tty", "Use pipes instead of a terminal."),
    log_limit: str | None = option("SIZE", "How much output to keep; 256M by default."),
    memory: str | None = option("SIZE", "Limit the total memory of the job's processes."),
    allow_control: bool = switch("--allow-control", "Let the job start and control jobs."),
    control_host: list[str] | None = options.host_option("Where it may start jobs; by default its own host."),
    control_budget: int | None = option("N", "How many jobs and tasks it may start."),
    sandbox: bool | None = either(
        "--sandbox", "Confine it to its worktree and to the hosts that you allow.", panel=SANDBOX
    ),
    allow_host: list[str] | None = option(
        "NAME[:PORT]", "A host that it may reach. Repeatable.", panel=SANDBOX
    ),
    allow_read: list[str] | None = option("PATH", "A path on the host that it may read.", panel=SANDBOX),
    allow_write: list[str] | None = option("PATH", "A path on the host that it may write.", panel=SANDBOX),
    attach: bool = switch("--attach", "Attach to the job.", panel=THEN),
    wait: bool = switch("--wait", "Print its output and exit with its status.", panel=THEN),
    stdin: bool = switch(
        "--stdin", "Pass your input on: to a command under --wait, or after an agent's prompt.", panel=THEN
    ),
    timeout: str | None = TIMEOUT,
    detach_key: str = DETACH_KEY,
    request_id: str | None = REQUEST_ID,
) -> int:
    """Start a command or an agent on a host. Inside a git repository it runs in a new worktree of HEAD."""
    from orca_fleet.client.starting import RunOptions

    if attach and wait:
        raise FleetError(Code.BAD_INPUT, "--attach and --wait contradict each other", "Leave one out.")
    grouped = count is not None or each_host or len(set(host or ())) > 1 or len(agent or ()) > 1
    if grouped and (attach or terminal or worktree):
        raise FleetError(
            Code.BAD_INPUT,
            "--attach, --terminal and --worktree are for one job",
            "Leave that out for a group.",
        )
    if attach:
        needs_terminal("--attach", detach_key)
    if not agent and argv and (hint := hint_at_agent(argv)):
        cli.note(hint)
    cli.passes_status_on = wait and not agent
    seconds = options.wait_seconds(timeout, wait)
    if piped := stdin and not agent:
        piping.check(wait=wait, restart=restart, request_id=request_id)
    read_prompt = piping.after_prompt if stdin and agent else options.prompt_text
    shared = RunOptions(
        prompt=read_prompt(prompt, prompt_file),
        model=model,
        files=file or (),
        draft=draft,
        yolo=yolo,
        prefer=prefer,
        account=account,
        hibernate_after=options.duration(hibernate_after),
        resume_at_reset=resume_at_reset,
        check=check,
        fixes=fixes,
        check_timeout=options.duration(check_timeout),
        issue=issue,
        pr=pr,
        rounds=rounds,
        verify=not no_verify,
        restart=restart,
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
        tty=not (no_tty or piped),
        size=console.size() if attach or (wait and not agent) else None,
        log_limit=options.byte_size(log_limit),
        memory=options.byte_size(memory),
        allow_control=allow_control,
        control_hosts=control_host or (),
        control_budget=control_budget,
        sandbox=sandbox,
        allow_hosts=allow_host or (),
        allow_read=allow_read or (),
        allow_write=allow_write or (),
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
    else:
        job = await cli.fleet.run(
            argv or (),
            agent=agent[0] if agent else None,
            host=host[0] if host else None,
            worktree=worktree,
            terminal=terminal,
            **shared,
        )
        jobs = [job]
    cli.note_start(jobs)
    if not (wait or attach):
        await cli.show_jobs(jobs)
        return waiting.status_after_start(jobs)
    if wait and agent:
        return await waiting.for_turns(cli, jobs, seconds)
    fed = jobs if piped else []
    if grouped:
        return await piping.while_passing_stdin(cli, fed, waiting.for_group(cli, jobs, seconds))
    if wait:
        job = await piping.while_passing_stdin(cli, fed, waiting.for_command(cli, job, seconds))
    else:
        job = await attach_to(cli, job, detach_key)
    await cli.show_jobs([job], "")
    return waiting.exit_status(cli, job) if job.verdict == "exited" else waiting.status_after_start([job])
