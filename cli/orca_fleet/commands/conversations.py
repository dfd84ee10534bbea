"""orca-fleet transcript, history, usage, resume and move."""

import contextlib
from typing import Annotated

from orca_fleet.client.models.conversations import Grouping
from orca_fleet.commands import options
from orca_fleet.commands.attach import attach_to, needs_terminal
from orca_fleet.commands.invocation import Invocation
from orca_fleet.commands.options import DetachKey, Follow, JobName, OnlyAgent, OnlyHost, RequestId
from orca_fleet.commands.registry import argument, command, option, switch
from orca_fleet.render import conversation_text, layout
from orca_proto.errors import Code, FleetError
from orca_proto.plurals import count

JobOrConversation = Annotated[
    str,
    argument("JOB|CONVERSATION", "A job, or a conversation's id or a prefix of it.", options.complete_jobs),
]


@command("transcript")
async def _transcript(
    cli: Invocation,
    job: JobOrConversation,
    follow: Follow = False,
    tail: Annotated[
        int, option("N", "Only the last N blocks.", "--tail", "-n")
    ] = conversation_text.PAGE_BLOCKS,
    whole: Annotated[bool, switch("--all", "The whole conversation.")] = False,
    events: Annotated[
        bool, switch("--events", "Print a structured job's journal, with turns and questions.")
    ] = False,
    host: OnlyHost = None,
) -> None:
    """Print an agent's conversation: messages, reasoning, tool calls and their results."""
    blocks = cli.fleet.transcript(job, tail=None if whole else tail, follow=follow, events=events, host=host)
    async with contextlib.aclosing(blocks):
        async for block in blocks:
            cli.result(block, conversation_text.block(block))


@command("history", context_settings={"ignore_unknown_options": True, "help_option_names": ["--help"]})
async def _history(
    cli: Invocation,
    query: Annotated[
        list[str] | None, argument("[QUERY]...", 'Words and "phrases" that must all occur.')
    ] = None,
    host: OnlyHost = None,
    agent: OnlyAgent = None,
    limit: Annotated[int, option("N", "List at most this many.")] = 20,
) -> None:
    """Search all conversations on every host, including those that orca-fleet did not start."""
    found = await cli.fleet.history(" ".join(query or ()), host=host, agent=agent, limit=limit)
    rows = [
        (
            each.id,
            each.host,
            each.agent,
            each.updated_at and layout.age(each.updated_at),
            each.job,
            each.excerpt or each.title,
        )
        for each in found.conversations
    ]
    cli.result(found, layout.table(("CONVERSATION", "HOST", "AGENT", "AGE", "JOB", "TEXT"), rows, coloured=5))
    for each in found.conversations:
        if each.damaged_lines:
            cli.note_unless_json(f"{count(each.damaged_lines, 'line')} of {each.id} could not be read")


@command("usage")
async def _usage(
    cli: Invocation,
    by: Annotated[Grouping, option("host|agent|job|day", "How to group the rows.")] = "agent",
    host: OnlyHost = None,
    since: Annotated[str | None, option("DURATION", "Only this far back, such as 7d.")] = None,
) -> None:
    """Count the tokens used, with cost and remaining quota where the agent reports them."""
    usage = await cli.fleet.usage(by=by, host=host, since=options.duration(since))
    cli.result(usage, conversation_text.usage_tables(usage))


@command("resume")
async def _resume(
    cli: Invocation,
    job: JobOrConversation,
    fork: Annotated[bool, switch("--fork", "Continue in a copy, and leave the original as it is.")] = False,
    name: Annotated[str | None, option("NAME", "The new job's name.")] = None,
    host: OnlyHost = None,
    cwd: Annotated[str | None, option("DIR", "Run in this folder on its host.")] = None,
    prefer: options.Prefer = None,
    force: Annotated[
        bool, switch("--force", "Resume even though a move to a lost host is unfinished.")
    ] = False,
    attach: Annotated[bool, switch("--attach", "Attach to the job.")] = False,
    detach_key: DetachKey = options.DETACH_KEY,
    request_id: RequestId = None,
) -> None:
    """Continue a conversation in a new job, with the same flags, account and worktree."""
    if fork and force:
        raise FleetError(Code.BAD_INPUT, "--force has no effect with --fork", "Leave one out.")
    if attach:
        needs_terminal("--attach", detach_key)
    found = await cli.fleet.resume(
        job,
        fork=fork,
        name=name,
        host=host,
        cwd=cwd,
        prefer=prefer,
        force=force,
        request_id=request_id,
    )
    cli.note_start([found])
    if attach:
        found = await attach_to(cli, found, detach_key)
    await cli.show_jobs([found], "" if attach else None)


@command("move")
async def _move(
    cli: Invocation,
    job: JobName,
    host: Annotated[str, argument("HOST", "The host to move to.", options.complete_hosts)],
    cwd: Annotated[
        str | None, option("DIR", "Continue in this folder there, without moving the files.")
    ] = None,
    account: Annotated[str | None, option("NAME", "The account to use there.")] = None,
    request_id: RequestId = None,
) -> None:
    """Move an agent to another host, with its files and its conversation."""
    cli.if_interrupted(f"the move of {job} goes on", "`orca-fleet ps` shows how it ends.")
    found = await cli.fleet.move(job, host, cwd=cwd, account=account, request_id=request_id)
    await cli.show_jobs([found])
