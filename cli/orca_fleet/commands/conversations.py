"""orca-fleet transcript, history, usage, resume and move."""

import contextlib
import textwrap
from enum import StrEnum
from typing import Annotated

import typer

from orca_fleet.client.models.conversations import Block, Spending, Usage
from orca_fleet.commands import agents, options
from orca_fleet.commands.invocation import Invocation, command
from orca_fleet.commands.options import DETACH_KEY, DetachKey, JobName, RequestId
from orca_fleet.render import job_text
from orca_proto.errors import Code, FleetError
from orca_proto.names import printable

app = typer.Typer()

# Some screens of text, and quick on any link.
_PAGE = 200

OnlyHost = Annotated[
    str | None,
    typer.Option("--host", metavar="H", help="Ask only this host.", autocompletion=options.complete_hosts),
]
JobOrConversation = Annotated[
    str,
    typer.Argument(
        metavar="JOB|CONVERSATION",
        help="A job, or a conversation's id or the start of that.",
        autocompletion=options.complete_jobs,
    ),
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
    head = " ".join(filter(None, [label, block.tool, "(failed)" * block.failed]))
    return printable("\n".join(filter(None, [f"{head}:", textwrap.indent(block.text.rstrip(), "  ")])))


@command(app, "transcript")
async def _transcript(
    cli: Invocation,
    job: JobOrConversation,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Go on until the job exits, through any outage.")
    ] = False,
    tail: Annotated[int, typer.Option("--tail", "-n", metavar="N", help="Only the last N blocks.")] = _PAGE,
    whole: Annotated[bool, typer.Option("--all", help="From its first block.")] = False,
    events: Annotated[
        bool, typer.Option("--events", help="A structured job's journal, with turns and questions.")
    ] = False,
    host: OnlyHost = None,
) -> None:
    """Print an agent's conversation: what was said and thought, and each tool call with its result."""
    blocks = cli.fleet.transcript(job, tail=None if whole else tail, follow=follow, events=events, host=host)
    async with contextlib.aclosing(blocks):
        async for block in blocks:
            cli.result(block, _shown(block))


@command(app, "history", context_settings={"ignore_unknown_options": True, "help_option_names": ["--help"]})
async def _history(
    cli: Invocation,
    query: Annotated[
        list[str] | None,
        typer.Argument(metavar="[QUERY]", help='Words and "phrases" that all have to occur.'),
    ] = None,
    host: OnlyHost = None,
    agent: Annotated[str | None, typer.Option(metavar="A", help="Only this agent's.")] = None,
    limit: Annotated[int, typer.Option(metavar="N", help="List this many at most.")] = 20,
) -> None:
    """Search the conversations on every host, newest first, also those that orca-fleet did not start."""
    found = await cli.fleet.history(" ".join(query or ()), host=host, agent=agent, limit=limit)
    rows = [
        (
            each.id,
            each.host,
            each.agent,
            each.updated_at and job_text.age(each.updated_at),
            each.job,
            each.excerpt or each.title,
        )
        for each in found.conversations
    ]
    cli.result(
        found, job_text.table(("CONVERSATION", "HOST", "AGENT", "AGE", "JOB", "TEXT"), rows, coloured=5)
    )
    for each in (each for each in found.conversations if each.damaged_lines and not cli.json):
        cli.note(f"{each.damaged_lines} line(s) of {each.id} could not be read")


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
            job_text.when(each.resets_at),
        )
        for each in usage.quotas
    ]
    header = (usage.by.upper(), "MESSAGES", "INPUT", "OUTPUT", "CACHE READ", "CACHE WRITE", "COST")
    left = job_text.table(("HOST", "AGENT", "ACCOUNT", "WINDOW", "LEFT", "RESETS"), quotas, coloured=5)
    sums = "\n".join([job_text.table(header, spent, coloured=6), *_unknown_parts(usage)])
    return f"{sums}\n\n{left}" if quotas else sums


@command(app, "usage")
async def _usage(
    cli: Invocation,
    by: Annotated[By, typer.Option(help="What each row is of.")] = By.AGENT,
    host: OnlyHost = None,
    since: Annotated[str | None, typer.Option(metavar="T", help="Only so far back, such as 7d.")] = None,
) -> None:
    """Count the tokens of every conversation, with cost and remaining quota where the agent reports them."""
    usage = await cli.fleet.usage(by=by.value, host=host, since=options.duration(since))
    cli.result(usage, _usage_tables(usage))


@command(app, "resume")
async def _resume(
    cli: Invocation,
    job: JobOrConversation,
    fork: Annotated[
        bool, typer.Option("--fork", help="Go on in a copy, and leave this one as it is.")
    ] = False,
    name: Annotated[str | None, typer.Option(metavar="N", help="Another name for the new job.")] = None,
    host: OnlyHost = None,
    cwd: Annotated[str | None, typer.Option(metavar="DIR", help="Another folder on its host.")] = None,
    prefer: agents.Prefer = None,
    force: Annotated[
        bool, typer.Option("--force", help="Take it back from a move whose target is gone.")
    ] = False,
    attach: Annotated[bool, typer.Option("--attach", help="Attach to it.")] = False,
    detach_key: DetachKey = DETACH_KEY,
    request_id: RequestId = None,
) -> None:
    """Bring a conversation back in a new job, with the flags, account and worktree that it had."""
    from orca_fleet.commands import run

    if fork and force:
        raise FleetError(
            Code.BAD_INPUT, "--fork takes nothing away, so it has no use for --force", "Leave one out."
        )
    if attach:
        run.needs_terminal("--attach", detach_key)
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
    agents.note_receipts(cli, [found])
    found = await run.attach_to(cli, found, detach_key) if attach else found
    cli.result(await cli.about([found]), "" if attach else job_text.jobs([found]))


@command(app, "move")
async def _move(
    cli: Invocation,
    job: JobName,
    host: Annotated[
        str, typer.Argument(metavar="HOST", help="Where to.", autocompletion=options.complete_hosts)
    ],
    cwd: Annotated[
        str | None,
        typer.Option(metavar="DIR", help="Go on in this folder there, and leave the files behind."),
    ] = None,
    account: Annotated[str | None, typer.Option(metavar="NAME", help="The account to use there.")] = None,
    request_id: RequestId = None,
) -> None:
    """Stop an agent, and go on with its files and its conversation on another host."""
    cli.if_interrupted = FleetError(
        "interrupted", f"the move of {job} goes on", "`orca-fleet ps` shows how it ends."
    )
    found = await cli.fleet.move(job, host, cwd=cwd, account=account, request_id=request_id)
    cli.result(await cli.about([found]), job_text.jobs([found]))
