"""orca-fleet agents, answer and interrupt, and the options that `run` has for agents."""

import shlex
from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from orca_fleet.client.models import Job
from orca_fleet.commands import options, render
from orca_fleet.commands.invocation import NEEDS_A_PERSON, Invocation, command
from orca_fleet.commands.options import JobName, RequestId
from orca_proto.errors import Code, FleetError

app = typer.Typer()


class Mode(StrEnum):
    TERMINAL = "terminal"
    STRUCTURED = "structured"


class Reply(StrEnum):
    ALLOW = "allow"
    DENY = "deny"


_PANEL = "Agents"
AgentNames = Annotated[
    list[str] | None,
    typer.Option(
        "--agent", metavar="A", help="A coding agent, such as claude or codex.", rich_help_panel=_PANEL
    ),
]
Prompt = Annotated[
    str | None, typer.Option(metavar="TEXT", help="Its first message; - reads stdin.", rich_help_panel=_PANEL)
]
PromptFile = Annotated[
    str | None,
    typer.Option(metavar="F", help="A file with the message; - reads stdin.", rich_help_panel=_PANEL),
]
Draft = Annotated[
    bool, typer.Option("--draft", help="Leave the prompt in its input box, unsent.", rich_help_panel=_PANEL)
]
Yolo = Annotated[bool, typer.Option("--yolo", help="Let it act without asking.", rich_help_panel=_PANEL)]
Prefer = Annotated[
    Mode | None, typer.Option(help="The kind of session, if the host can give it.", rich_help_panel=_PANEL)
]
Account = Annotated[
    str | None, typer.Option(metavar="NAME", help="One of its logins on the host.", rich_help_panel=_PANEL)
]
HibernateAfter = Annotated[
    str | None,
    typer.Option(
        metavar="T", help="Stop it once done for this long; a prompt resumes it.", rich_help_panel=_PANEL
    ),
]
ResumeAtReset = Annotated[
    bool,
    typer.Option(
        "--resume-at-reset", help="Tell it to go on when a usage limit resets.", rich_help_panel=_PANEL
    ),
]
InTerminal = Annotated[
    str | None,
    typer.Option(
        "--terminal",
        metavar="JOB",
        help="Start it in this job's shell, in place of a new job.",
        autocompletion=options.complete_jobs,
        rich_help_panel=_PANEL,
    ),
]


def prompt_text(text: str | None, file: str | None) -> str | None:
    if text is not None and file is not None:
        raise FleetError(Code.BAD_INPUT, "there is a prompt and a prompt file", "Give one of them.")
    if file is None and text != "-":
        return text
    from orca_fleet.client import user_files

    read = user_files.text(None if "-" in (text, file) else Path(str(file)))
    return read.replace("\r\n", "\n").rstrip("\n")


def note_receipts(cli: Invocation, jobs: Sequence[Job]) -> None:
    for job in jobs if not cli.json else ():
        for each in job.downgrades:
            cli.note(f"{job.name}: {each['to']} in place of {each['from']}: {each['reason']}")
    note_deliveries(cli, jobs)


def note_deliveries(cli: Invocation, jobs: Sequence[Job]) -> None:
    for job in jobs if not cli.json else ():
        if job.delivery_reason:
            cli.note(f"{job.name}: the prompt is {job.delivery}: {job.delivery_reason}")


def status_after_wait(jobs: Sequence[Job]) -> int:
    """A failure outranks a need for a person. Jobs that are still going, under --any, do not count."""

    def status(job: Job) -> int:
        if job.verdict == "exited":
            return 0 if (job.exit_code == 0 or job.hibernated) and not render.is_undelivered(job) else 1
        if job.state_current and job.state in ("waiting", "blocked"):
            return NEEDS_A_PERSON
        return 1 if render.is_undelivered(job) and job.state_current else 0

    statuses = set(map(status, jobs))
    return 1 if 1 in statuses else max(statuses, default=0)


async def wait_for_turns(cli: Invocation, jobs: Sequence[Job], seconds: float | None) -> int:
    names = " ".join(job.name for job in jobs)
    cli.if_interrupted = FleetError(
        "interrupted", f"{names} was left running", f"`orca-fleet wait {names}` waits on."
    )
    cli.partial = await cli.about(list(jobs))
    with cli.within(seconds):
        try:
            ended = await cli.fleet.wait(*(job.id for job in jobs), timeout=seconds)
        except FleetError as error:
            if error.code == Code.TIMEOUT:
                cli.partial = await cli.about([await cli.fleet.job(job.id) for job in jobs])
            raise
    cli.result(await cli.about(ended), render.turn(ended[0]) if len(ended) == 1 else render.jobs(ended))
    return status_after_wait(ended)


@command(app, "agents")
async def _agents(
    cli: Invocation,
    host: Annotated[
        str | None,
        typer.Option(metavar="H", help="Ask only this host.", autocompletion=options.complete_hosts),
    ] = None,
) -> None:
    """List the coding agents that are known, and the hosts that have each."""
    agents, uncovered = await cli.fleet.survey_agents(host)
    rows = [
        (each.id, each.status, ",".join(each.installed_on), shlex.join(each.command))
        for each in sorted(agents, key=lambda each: not each.installed_on)
    ]
    cli.result(
        {"agents": agents, "uncovered": list(uncovered)},
        render.table(("AGENT", "STATUS FROM", "INSTALLED ON", "COMMAND"), rows, coloured=1),
    )
    for name, reason in uncovered.items() if not cli.json else ():
        cli.note(f"{name} is not covered: {reason}")


@command(app, "answer")
async def _answer(
    cli: Invocation,
    job: JobName,
    reply: Annotated[
        Reply | None, typer.Argument(metavar="[allow|deny]", help="For a permission or a dialog.")
    ] = None,
    text: Annotated[
        str | None, typer.Option("--text", metavar="TEXT", help="An option, its number, or your own words.")
    ] = None,
    question: Annotated[
        str | None, typer.Option(metavar="ID", help="Only if this is still the open question.")
    ] = None,
    request_id: RequestId = None,
) -> None:
    """Answer what an agent is waiting on."""
    allow = None if reply is None else reply is Reply.ALLOW
    found = await cli.fleet.answer(job, allow=allow, text=text, question=question, request_id=request_id)
    cli.result(await cli.about([found]), render.jobs([found]))


@command(app, "interrupt")
async def _interrupt(cli: Invocation, job: JobName, request_id: RequestId = None) -> None:
    """End an agent's turn, and drop the prompts that are queued for it. The agent stays."""
    jobs = await cli.fleet.interrupt_all(job, request_id)
    cli.result(await cli.about(jobs), render.jobs(jobs))
