"""orca-fleet transcript, history, usage, resume and move."""

import contextlib
import textwrap
from enum import StrEnum
from typing import Annotated

from orca_fleet.client.models.conversations import Block, Spending, Usage
from orca_fleet.commands import options
from orca_fleet.commands.attach import attach_to, needs_terminal
from orca_fleet.commands.invocation import Invocation
from orca_fleet.commands.options import (
    DETACH_KEY,
    DetachKey,
    Follow,
    JobName,
    OnlyAgent,
    OnlyHost,
    RequestId,
    argument,
    complete_hosts,
    complete_jobs,
    option,
    switch,
)
from orca_fleet.commands.registry import command
from orca_fleet.render import layout
from orca_proto.errors import Code, FleetError
from orca_proto.names import printable
from orca_proto.plurals import count

# Some screens of text, and quick on any link.
_PAGE = 200

JobOrConversation = Annotated[
    str, argument("JOB|CONVERSATION", "A job, or a conversation's id or a prefix of it.", complete_jobs)
]


class By(StrEnum):
    HOST = "host"
    AGENT = "agent"
    JOB = "job"
    DAY = "day"


def _shown(block: Block) -> str:
    if block.type == "notice":
        return f"[{printable(block.text)}]"
    label = block.role if block.type == "text" else block.type.replace("_", " ")
    head = layout.joined(" ", label, block.tool, "(failed)" if block.failed else None)
    return printable(layout.joined("\n", f"{head}:", textwrap.indent(block.text.rstrip(), "  ")))


@command("transcript")
async def _transcript(
    cli: Invocation,
    job: JobOrConversation,
    follow: Follow = False,
    tail: Annotated[int, option("N", "Only the last N blocks.", "--tail", "-n")] = _PAGE,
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
            cli.result(block, _shown(block))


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


def _cost(spent: Spending) -> str:
    if spent.cost_usd is None:
        return "unknown"
    known = f"${spent.cost_usd:.{2 if spent.cost_usd >= 1 else 4}f}"
    return known if spent.cost_complete else f"at least {known}"


def _unknown_parts(usage: Usage) -> list[str]:
    lines = []
    if unpriced := sum(each.unpriced_tokens for each in usage.usage):
        lines.append(f"The cost of {unpriced:,} tokens is unknown, as their agents have reported none.")
    if usage.uncovered:
        lines.append(f"These sums leave out {', '.join(usage.uncovered)}, which could not be asked.")
    if usage.left_out:
        lines.append("These sums leave out some conversations.")
    return lines


def _usage_tables(usage: Usage) -> str:
    spent = [
        (
            each.key or "(no job)",
            *(f"{number:,}" for number in (each.messages, each.input_tokens, each.output_tokens)),
            *(f"{number:,}" for number in (each.cache_read_tokens, each.cache_write_tokens)),
            _cost(each),
        )
        for each in usage.usage
    ]
    quotas = [
        (
            each.host,
            each.agent,
            each.account,
            each.window,
            None if each.remaining is None else f"{each.remaining:.0%}",
            layout.when(each.resets_at),
        )
        for each in usage.quotas
    ]
    header = (usage.by.upper(), "MESSAGES", "INPUT", "OUTPUT", "CACHE READ", "CACHE WRITE", "COST")
    left = layout.table(("HOST", "AGENT", "ACCOUNT", "WINDOW", "LEFT", "RESETS"), quotas, coloured=5)
    sums = "\n".join([layout.table(header, spent, coloured=6), *_unknown_parts(usage)])
    return f"{sums}\n\n{left}" if quotas else sums


@command("usage")
async def _usage(
    cli: Invocation,
    by: Annotated[By, option("host|agent|job|day", "How to group the rows.")] = By.AGENT,
    host: OnlyHost = None,
    since: Annotated[str | None, option("DURATION", "Only this far back, such as 7d.")] = None,
) -> None:
    """Count the tokens used, with cost and remaining quota where the agent reports them."""
    usage = await cli.fleet.usage(by=by.value, host=host, since=options.duration(since))
    cli.result(usage, _usage_tables(usage))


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
    detach_key: DetachKey = DETACH_KEY,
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
        prefer=prefer.value if prefer else None,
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
    host: Annotated[str, argument("HOST", "The host to move to.", complete_hosts)],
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
