"""orca-fleet dispatch, tasks, inbox and reply."""

from collections import Counter
from pathlib import Path
from typing import Annotated, Any

import typer

from orca_fleet.client.models.plans import MESSAGE_TYPES, Task
from orca_fleet.commands import options
from orca_fleet.commands.invocation import Invocation, command
from orca_fleet.commands.options import RequestId, Timeout
from orca_fleet.commands.results import Repo
from orca_fleet.render import plan_text
from orca_proto.errors import Code, FleetError

app = typer.Typer()
tasks = typer.Typer(help="Look at and steer the tasks of plans.", no_args_is_help=True)
app.add_typer(tasks, name="tasks")

TaskName = Annotated[str, typer.Argument(metavar="TASK", help="PLAN.ID, or an ID that is unique.")]
Tasks = Annotated[
    str, typer.Argument(metavar="TASK", help="PLAN.ID, a unique ID, or a plan for all of its tasks.")
]
PlanName = Annotated[str, typer.Argument(metavar="PLAN", help="The plan's name.")]
StaleBase = Annotated[
    bool, typer.Option("--allow-stale-base", help="Start even far behind the plan's branch.")
]
# The progress lines tell of the other types already.
_FROM_WORKERS = ("question", "escalation", "idle", "waiting", "limit", "silent")
_INBOX_SECONDS = 1.0


async def _tell_of_messages(cli: Invocation, plan: str, progress: plan_text.Progress) -> None:
    import asyncio
    import contextlib

    told = set()
    while True:
        with contextlib.suppress(FleetError):
            for message in await cli.fleet.inbox(types=_FROM_WORKERS, wait=True):
                if message.plan == plan and message.id not in told:
                    told.add(message.id)
                    how = f" (`reply {message.id} TEXT`)" * (message.type in ("question", "idle", "limit"))
                    progress.say([f"{plan}.{message.task} {message.type}: {message.text}{how}"])
        await asyncio.sleep(_INBOX_SECONDS)


async def _wait(cli: Invocation, plan: str, seconds: float | None) -> int:
    import asyncio

    cli.if_interrupted = FleetError(
        "interrupted", f"{plan} goes on", f"`orca-fleet tasks wait {plan}` waits again."
    )
    progress = plan_text.Progress()
    telling = asyncio.create_task(_tell_of_messages(cli, plan, progress))
    with cli.within(seconds):
        try:
            found = await cli.fleet.wait_for_plan(plan, timeout=seconds, progress=progress.show)
        except FleetError as error:
            cli.partial = {"tasks": await cli.fleet.tasks(plan=plan)} if error.code == Code.TIMEOUT else {}
            raise
        finally:
            telling.cancel()
            progress.close()
    unfinished = [task for task in found if task.state != "completed"]
    summary = f"{plan}: {plan_text.counts(Counter(task.state for task in found))}"
    if unfinished:
        summary = f"{plan_text.tasks(unfinished)}\n{summary}"
    elif any(task.commit for task in found):
        summary += f"; `orca-fleet merge {plan}` brings the work here"
    cli.result({"tasks": found}, summary)
    return int(bool(unfinished))


def _show(cli: Invocation, found: list[Task]) -> None:
    cli.result({"tasks": found}, plan_text.tasks(found))


@command(app, "dispatch")
async def _dispatch(
    cli: Invocation,
    plan: Annotated[Path, typer.Argument(metavar="PLAN.toml", help="The plan file.")],
    wait: Annotated[bool, typer.Option("--wait", help="Show progress until no task can go on.")] = False,
    timeout: Timeout = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only print the graph and the placement.")
    ] = False,
    repo: Repo = None,
    request_id: RequestId = None,
) -> int:
    """Hand a graph of tasks to the hosts, which go on with it while the laptop is closed."""
    seconds = options.duration(timeout)
    if seconds is not None and not wait:
        raise FleetError(Code.BAD_INPUT, "--timeout goes with --wait", "Add that.")
    found = await cli.fleet.dispatch(plan, dry_run=dry_run, repo=repo, request_id=request_id)
    if dry_run:
        cli.result({"tasks": found}, plan_text.graph(found))
        return 0
    if not wait:
        _show(cli, found)
    cli.note(plan_text.away(found))
    return await _wait(cli, found[0].plan, seconds) if wait else 0


@command(tasks, "list")
async def _list(
    cli: Invocation,
    plan: Annotated[str | None, typer.Option(metavar="P", help="Only this plan's.")] = None,
    state: Annotated[str | None, typer.Option(metavar="S", help="Only those in this state.")] = None,
) -> None:
    """List tasks, each with why it is where it is."""
    wanted: Any = state
    _show(cli, await cli.fleet.tasks(plan=plan, state=wanted))


@command(tasks, "show")
async def _one(cli: Invocation, task: TaskName) -> None:
    """Show a task, with each of its attempts."""
    found = await cli.fleet.task(task)
    cli.result(found, plan_text.one(found))


@command(tasks, "wait")
async def _wait_again(cli: Invocation, plan: PlanName, timeout: Timeout = None) -> int:
    """Show a plan's progress until no task can go on. Exits 0 if all have completed."""
    return await _wait(cli, plan, options.duration(timeout))


def _text(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=help)


@command(tasks, "add")
async def _add(
    cli: Invocation,
    plan: PlanName,
    task: Annotated[str, typer.Argument(metavar="ID", help="The new task's id.")],
    words: Annotated[
        list[str] | None,
        typer.Argument(metavar="[-- ARG...]", help="A command, or more arguments for the agent."),
    ] = None,
    prompt: Annotated[str | None, _text("TEXT", "What the agent is to do.")] = None,
    prompt_file: Annotated[str | None, _text("F", "A file with the prompt.")] = None,
    agent: Annotated[str | None, _text("A", "The agent to start.")] = None,
    job: Annotated[str | None, _text("JOB", "Give the prompt to this idle agent, and start none.")] = None,
    shell: Annotated[str | None, typer.Option("--command", metavar="TEXT", help="A command for sh.")] = None,
    needs: Annotated[list[str] | None, _text("ID", "It starts from this task's result. Repeatable.")] = None,
    check: Annotated[str | None, _text("COMMAND", "Has to succeed for the task to complete.")] = None,
    gate: Annotated[str | None, _text("TEXT", "Ask a person this before it starts.")] = None,
    attempts: Annotated[int | None, _text("N", "Failures in a row that fail it.")] = None,
    host: Annotated[str | None, _text("H", "Run it there.")] = None,
    label: Annotated[list[str] | None, _text("K=V", "Only on a host with this label.")] = None,
    cwd: Annotated[str | None, _text("DIR", "Run it in this folder, with no worktree.")] = None,
    base: Annotated[str | None, _text("REF", "Start from this, and not from the plan's base.")] = None,
    env: Annotated[list[str] | None, _text("K[=V]", "Set a variable.")] = None,
    prefer: Annotated[str | None, _text("MODE", "terminal or structured.")] = None,
    account: Annotated[str | None, _text("NAME", "The agent's account.")] = None,
    warn_after: Annotated[str | None, _text("T", "Warn after this much silence.")] = None,
    yolo: Annotated[bool, typer.Option("--yolo", help="Bypass the agent's permissions.")] = False,
    resume_at_reset: Annotated[
        bool, typer.Option("--resume-at-reset", help="Go on when a usage limit resets.")
    ] = False,
    allow_stale_base: StaleBase = False,
    repo: Repo = None,
    request_id: RequestId = None,
) -> None:
    """Add a task to a plan, or begin a plan with it."""
    is_agent = prompt is not None or prompt_file is not None
    if words and shell is not None:
        raise FleetError(Code.BAD_INPUT, "--command and `--` each give a command", "Give one of them.")
    keys = {
        "prompt": prompt,
        "prompt_file": prompt_file,
        "agent": agent,
        "job": job,
        "command": shell if is_agent else words or shell,
        "agent_args": (is_agent and words) or None,
        "needs": [need for each in needs or () for need in each.split(",")],
        "check": check,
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


@command(tasks, "approve")
async def _approve(cli: Invocation, task: Tasks, request_id: RequestId = None) -> None:
    """Open a task's gate."""
    _show(cli, await cli.fleet.approve(task, request_id=request_id))


@command(tasks, "reject")
async def _reject(cli: Invocation, task: Tasks, request_id: RequestId = None) -> None:
    """Cancel a task at its gate."""
    _show(cli, await cli.fleet.reject(task, request_id=request_id))


@command(tasks, "retry")
async def _retry(
    cli: Invocation,
    task: Tasks,
    base: Annotated[str | None, _text("REF", "Start from this commit now.")] = None,
    allow_stale_base: StaleBase = False,
    repo: Repo = None,
    request_id: RequestId = None,
) -> None:
    """Give a failed, blocked or cancelled task its attempts again, or a waiting one another base."""
    retried = cli.fleet.retry(
        task, base=base, allow_stale_base=allow_stale_base, repo=repo, request_id=request_id
    )
    _show(cli, await retried)


@command(tasks, "cancel")
async def _cancel(cli: Invocation, task: Tasks, request_id: RequestId = None) -> None:
    """Cancel a task, and stop its job. Its worktree stays."""
    _show(cli, await cli.fleet.cancel(task, request_id=request_id))


@command(tasks, "abandon")
async def _abandon(cli: Invocation, task: Tasks, request_id: RequestId = None) -> None:
    """Let a task start elsewhere, though a host that does not answer may still be running it."""
    _show(cli, await cli.fleet.abandon(task, request_id=request_id))


@command(tasks, "rm")
async def _remove(
    cli: Invocation,
    plan: PlanName,
    force: Annotated[
        bool, typer.Option("--force", help="Discard the results that you have not pulled.")
    ] = False,
    request_id: RequestId = None,
) -> None:
    """Forget a plan that has ended, with its jobs. Its results have to be pulled or merged first."""
    await cli.fleet.remove_plan(plan, force=force, request_id=request_id)
    cli.result({"removed": plan}, f"removed {plan}")


@command(app, "inbox")
async def _inbox(
    cli: Invocation,
    wait: Annotated[bool, typer.Option("--wait", help="Wait until there is a message.")] = False,
    types: Annotated[
        list[str] | None, typer.Option("--type", metavar="T", help=f"Only these: {', '.join(MESSAGE_TYPES)}.")
    ] = None,
    ack: Annotated[bool, typer.Option("--ack", help="Acknowledge what is printed, so that it goes.")] = False,
    timeout: Timeout = None,
) -> None:
    """Show what plans want from a person. A message repeats until it has been acknowledged or dealt with."""
    found = await cli.fleet.inbox(types=types or (), wait=wait, timeout=options.duration(timeout))
    cli.result({"messages": found}, plan_text.messages(found))
    if ack:
        await cli.fleet.acknowledge(*(message.id for message in found))


@command(app, "reply")
async def _reply(
    cli: Invocation,
    message: Annotated[int, typer.Argument(metavar="MESSAGE", help="Its number in the inbox.")],
    text: Annotated[str, typer.Argument(metavar="TEXT", help="The answer.")],
    request_id: RequestId = None,
) -> None:
    """Answer a worker's question, or tell an idle one what to do."""
    answered = await cli.fleet.reply(message, text, request_id=request_id)
    cli.result({"messages": [answered]}, f"replied to {answered.plan}.{answered.task}")
