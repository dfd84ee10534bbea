"""orca-fleet dispatch, tasks, inbox and reply."""

import contextlib
from collections import Counter
from pathlib import Path
from typing import Any

from orca_fleet.client.models.plans import MESSAGE_TYPES, Task
from orca_fleet.commands import completion, options
from orca_fleet.commands.invocation import Invocation
from orca_fleet.commands.options import LOCAL_REPO, REQUEST_ID, TIMEOUT
from orca_fleet.commands.registry import argument, command, either, group, option, switch
from orca_fleet.render import plan_text
from orca_proto.errors import Code, FleetError

group("tasks", "List and manage the tasks of plans.")

TASK = argument("TASK", "PLAN.ID, or an ID that is unique.", completion.tasks)
TASKS = argument("TASK", "PLAN.ID, a unique ID, or a plan for all of its tasks.", completion.tasks)
PLAN = argument("PLAN", "The plan's name.", completion.plans)
STALE_BASE = switch("--allow-stale-base", "Start even if the base is far behind.")
# The progress lines already cover the other types of message.
_FROM_WORKERS = ("question", "escalation", "idle", "waiting", "limit", "silent", "held")
_INBOX_SECONDS = 1.0


async def _print_messages(cli: Invocation, plan: str, progress: plan_text.Progress) -> None:
    import asyncio

    told = set()
    while True:
        with contextlib.suppress(FleetError):
            for message in await cli.fleet.inbox(types=_FROM_WORKERS, wait=True):
                if message.plan == plan and message.id not in told:
                    told.add(message.id)
                    takes_reply = message.type in ("question", "idle", "limit")
                    how = f" (`reply {message.id} TEXT`)" if takes_reply else ""
                    progress.say([f"{plan}.{message.task} {message.type}: {message.text}{how}"])
        await asyncio.sleep(_INBOX_SECONDS)


async def _wait(cli: Invocation, plan: str, seconds: float | None) -> int:
    import asyncio

    cli.if_interrupted(f"{plan} goes on", f"`orca-fleet tasks wait {plan}` waits again.")
    progress = plan_text.Progress()
    printing = asyncio.create_task(_print_messages(cli, plan, progress))
    with cli.within(seconds):
        try:
            found = await cli.fleet.wait_for_plan(plan, timeout=seconds, progress=progress.show)
        except FleetError as error:
            cli.partial = {"tasks": await cli.fleet.tasks(plan=plan)} if error.code == Code.TIMEOUT else {}
            raise
        finally:
            printing.cancel()
            progress.close()
    unfinished = [task for task in found if task.state != "completed"]
    summary = f"{plan}: {plan_text.counts(Counter(task.state for task in found))}"
    if unfinished:
        summary = f"{plan_text.table(unfinished)}\n{summary}"
    elif any(task.commit for task in found):
        summary += f"; `orca-fleet merge {plan}` brings the work here"
    cli.result({"tasks": found}, summary)
    return 1 if unfinished else 0


def _show(cli: Invocation, found: list[Task]) -> None:
    cli.result({"tasks": found}, plan_text.table(found))


@command("dispatch")
async def _dispatch(
    cli: Invocation,
    plan: Path = argument("PLAN.toml", "The plan file."),
    wait: bool = switch("--wait", "Show progress until no task can continue."),
    timeout: str | None = TIMEOUT,
    dry_run: bool = switch("--dry-run", "Only print the graph and the placement."),
    repo: str | None = LOCAL_REPO,
    request_id: str | None = REQUEST_ID,
) -> int:
    """Start a plan: a graph of tasks that the hosts run even while this machine is off."""
    seconds = options.wait_seconds(timeout, wait)
    found = await cli.fleet.dispatch(plan, dry_run=dry_run, repo=repo, request_id=request_id)
    if dry_run:
        cli.result({"tasks": found}, plan_text.graph(found))
        return 0
    if not wait:
        _show(cli, found)
    cli.note(plan_text.controller_needed(found))
    return await _wait(cli, found[0].plan, seconds) if wait else 0


@command("tasks list")
async def _list(
    cli: Invocation,
    plan: str | None = option("PLAN", "Only the tasks of this plan.", autocompletion=completion.plans),
    state: str | None = option("STATE", "Only the tasks in this state."),
) -> None:
    """List tasks, with the reason for each one's state."""
    wanted: Any = state
    _show(cli, await cli.fleet.tasks(plan=plan, state=wanted))


@command("tasks show")
async def _show_one(cli: Invocation, task: str = TASK) -> None:
    """Show a task, with each of its attempts."""
    found = await cli.fleet.task(task)
    cli.result(found, plan_text.full(found))


@command("tasks wait")
async def _wait_again(cli: Invocation, plan: str = PLAN, timeout: str | None = TIMEOUT) -> int:
    """Show a plan's progress until no task can continue. Exits 0 if all have completed."""
    return await _wait(cli, plan, options.duration(timeout))


@command("tasks add")
async def _add(
    cli: Invocation,
    plan: str = PLAN,
    task: str = argument("ID", "The new task's id."),
    words: list[str] | None = argument(
        "[-- ARG...]", "A command, or more arguments for the agent.", default=None
    ),
    prompt: str | None = option("TEXT", "What the agent is to do."),
    prompt_file: str | None = option("FILE", "A file with the prompt."),
    issue: str | None = option("NUMBER|URL", "An issue for the agent to resolve."),
    agent: str | None = options.agent_option("The agent to start."),
    model: str | None = option("MODEL", "The agent's model."),
    job: str | None = option(
        "JOB", "Prompt this idle agent instead of starting one.", autocompletion=completion.jobs
    ),
    shell: str | None = option("TEXT", "A command for sh.", "--command"),
    needs: list[str] | None = option("ID", "A task to build on. Repeatable."),
    check: str | None = option("COMMAND", "Must succeed for the task to complete."),
    fixes: int | None = option("N", "How often a failed check goes back to the agent."),
    check_timeout: str | None = option("DURATION", "Fail the check after this long."),
    gate: str | None = option("TEXT", "Wait for approval, with this question."),
    attempts: int | None = option("N", "Fail the task after N failures in a row."),
    host: str | None = options.host_option("Run it on this host."),
    label: list[str] | None = option("KEY=VALUE", "Only on a host with this label."),
    cwd: str | None = option("DIR", "Run it in this folder, with no worktree."),
    base: str | None = option("REF", "Start from this instead of the plan's base."),
    env: list[str] | None = option("NAME[=VALUE]", "Set a variable."),
    prefer: str | None = option("MODE", "terminal or structured."),
    account: str | None = option("NAME", "The agent's account."),
    warn_after: str | None = option("DURATION", "Warn after this much silence."),
    resolve: bool = switch("--resolve", "Have an agent resolve a conflict between its needs."),
    restart: bool = switch("--restart", "Start the command again after a reboot."),
    keep_work: bool = switch("--keep-work", "Start each attempt from the last one's work."),
    sandbox: bool | None = either("--sandbox", "Confine it, as `run --sandbox` does."),
    yolo: bool = switch("--yolo", "Let the agent act without asking."),
    resume_at_reset: bool = switch("--resume-at-reset", "Continue when a usage limit resets."),
    allow_stale_base: bool = STALE_BASE,
    repo: str | None = LOCAL_REPO,
    request_id: str | None = REQUEST_ID,
) -> None:
    """Add a task to a plan, creating the plan if needed."""
    is_agent = prompt is not None or prompt_file is not None or issue is not None
    if words and shell is not None:
        raise FleetError(Code.BAD_INPUT, "--command and `--` each give a command", "Give one of them.")
    keys = {
        "prompt": prompt,
        "prompt_file": prompt_file,
        "issue": issue,
        "agent": agent,
        "model": model,
        "job": job,
        "command": shell if is_agent else words or shell,
        "agent_args": words if is_agent and words else None,
        "needs": [need for each in needs or () for need in each.split(",")],
        "check": check,
        "fixes": fixes,
        "check_timeout": options.duration(check_timeout),
        "resolve": resolve,
        "restart": restart or None,
        "keep_work": keep_work,
        "sandbox": sandbox,
        "gate": gate,
        "attempts": attempts,
        "host": host,
        "labels": options.labels(label),
        "cwd": cwd,
        "base": base,
        "env": options.environment(env, None),
        "prefer": prefer,
        "account": account,
        "warn_after": options.duration(warn_after),
        "yolo": yolo or None,
        "resume_at_reset": resume_at_reset or None,
        "allow_stale_base": allow_stale_base,
    }
    given = {key: value for key, value in keys.items() if value is not None}
    _show(cli, [await cli.fleet.add_task(plan, task, repo=repo, request_id=request_id, **given)])


@command("tasks approve")
async def _approve(cli: Invocation, task: str = TASKS, request_id: str | None = REQUEST_ID) -> None:
    """Approve a task that waits at its gate."""
    _show(cli, await cli.fleet.approve(task, request_id=request_id))


@command("tasks reject")
async def _reject(cli: Invocation, task: str = TASKS, request_id: str | None = REQUEST_ID) -> None:
    """Cancel a task that waits at its gate."""
    _show(cli, await cli.fleet.reject(task, request_id=request_id))


@command("tasks retry")
async def _retry(
    cli: Invocation,
    task: str = TASKS,
    base: str | None = option("REF", "Start from this commit instead."),
    keep_work: bool = switch("--keep-work", "Start from what the last attempt left."),
    resolve: bool = switch("--resolve", "Have an agent resolve the conflict that has blocked it."),
    allow_stale_base: bool = STALE_BASE,
    repo: str | None = LOCAL_REPO,
    request_id: str | None = REQUEST_ID,
) -> None:
    """Retry a failed, blocked or cancelled task. --base also works on one that has not started."""
    retried = await cli.fleet.retry(
        task,
        base=base,
        keep_work=keep_work,
        resolve=resolve,
        allow_stale_base=allow_stale_base,
        repo=repo,
        request_id=request_id,
    )
    _show(cli, retried)


@command("tasks cancel")
async def _cancel(cli: Invocation, task: str = TASKS, request_id: str | None = REQUEST_ID) -> None:
    """Cancel a task, and stop its job. Its worktree stays."""
    _show(cli, await cli.fleet.cancel(task, request_id=request_id))


@command("tasks abandon")
async def _abandon(cli: Invocation, task: str = TASKS, request_id: str | None = REQUEST_ID) -> None:
    """Let a task start elsewhere, even though an unreachable host may still be running it."""
    _show(cli, await cli.fleet.abandon(task, request_id=request_id))


@command("tasks rm")
async def _remove(
    cli: Invocation,
    plan: str = PLAN,
    force: bool = switch("--force", "Discard the results that you have not pulled."),
    request_id: str | None = REQUEST_ID,
) -> None:
    """Remove a finished plan and its jobs. Pull or merge its results first."""
    await cli.fleet.remove_plan(plan, force=force, request_id=request_id)
    cli.result({"removed": plan}, f"removed {plan}")


@command("inbox")
async def _inbox(
    cli: Invocation,
    wait: bool = switch("--wait", "Wait until there is a message."),
    types: list[str] | None = option("TYPE", f"Only these: {', '.join(MESSAGE_TYPES)}.", "--type"),
    ack: bool = switch("--ack", "Mark the printed messages as read."),
    timeout: str | None = TIMEOUT,
) -> None:
    """Show the messages from plans and pull requests. Each stays until it is marked as read or dealt with."""
    found = await cli.fleet.inbox(types=types or (), wait=wait, timeout=options.duration(timeout))
    cli.result({"messages": found}, plan_text.messages(found))
    if ack:
        await cli.fleet.acknowledge(*(message.id for message in found))


@command("reply")
async def _reply(
    cli: Invocation,
    message: int = argument("MESSAGE", "Its number in the inbox."),
    text: str = argument("TEXT", "The answer."),
    request_id: str | None = REQUEST_ID,
) -> None:
    """Answer a worker's question, or tell an idle one what to do."""
    answered = await cli.fleet.reply(message, text, request_id=request_id)
    cli.result({"messages": [answered]}, f"replied to {answered.plan}.{answered.task}")
