"""orca-fleet agents, answer and interrupt, and the options that `run` has for agents."""

import shlex
from collections.abc import Collection, Sequence
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
import typer.core

from orca_fleet.client.models.jobs import Job, Question
from orca_fleet.commands import options
from orca_fleet.commands.invocation import NEEDS_A_PERSON, Invocation, command
from orca_fleet.commands.options import JobName, RequestId
from orca_fleet.render import job_text
from orca_proto.errors import Code, FleetError

app = typer.Typer()


class Mode(StrEnum):
    TERMINAL = "terminal"
    STRUCTURED = "structured"


_REPLIES = {"allow": True, "yes": True, "y": True, "deny": False, "no": False, "n": False}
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


class TakesPrompt(typer.core.TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        return super().parse_args(ctx, with_prompt_flag(args, options.with_values(self)))


def with_prompt_flag(arguments: list[str], take_values: Collection[str]) -> list[str]:
    """With --agent, a word before `--` that is no option and no option's value is the prompt."""
    rest, ours, texts = list(arguments), list[str](), list[str]()
    while rest and rest[0] != "--":
        word = rest.pop(0)
        if word in take_values and rest:
            ours += [word, rest.pop(0)]
        elif word.startswith("-") and word != "-":
            ours.append(word)
        elif any(each.partition("=")[0] == "--agent" for each in ours):
            texts.append(word)
        else:
            return arguments  # a command begins here
    if not texts:
        return arguments
    if len(texts) > 1 or any(each.partition("=")[0] == "--prompt" for each in ours):
        raise typer.BadParameter(
            "put the prompt in quotes, as one word, and the agent's own arguments after --"
        )
    return [*ours, f"--prompt={texts[0]}", *rest]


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


def status_after_start(jobs: Sequence[Job]) -> int:
    return 1 if any(job.delivery == "failed" for job in jobs) else 0


def status_after_wait(jobs: Sequence[Job]) -> int:
    """A failure outranks a need for a person. Jobs that are still going, under --any, do not count."""

    def status(job: Job) -> int:
        if job.verdict == "exited":
            return 0 if (job.exit_code == 0 or job.hibernated) and not job_text.is_undelivered(job) else 1
        if job.state_current and job.state in ("waiting", "blocked"):
            return NEEDS_A_PERSON
        return 1 if job_text.is_undelivered(job) and job.state_current else 0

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
    cli.result(await cli.about(ended), job_text.turn(ended[0]) if len(ended) == 1 else job_text.jobs(ended))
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
        job_text.table(("AGENT", "STATUS FROM", "INSTALLED ON", "COMMAND"), rows, coloured=1),
    )
    for name, reason in uncovered.items() if not cli.json else ():
        cli.note(f"{name} is not covered: {reason}")


def _check_option(reply: str, asked: Question) -> None:
    """A slip of the finger must not pass for words of one's own."""
    named = {option.casefold() for option in asked.options}
    named |= {str(number) for number in range(1, len(asked.options) + 1)}
    may_come = reply.isdigit() and not asked.options  # its dialog is still being drawn
    if reply.casefold() not in named and asked.kind != "screen" and not may_come:
        raise FleetError(
            Code.BAD_INPUT,
            f"{reply[:80]!r} is not allow, deny or one of its options",
            "\n".join(["Your own words go after --text.", job_text.options(asked)]).strip(),
        )


@command(app, "answer")
async def _answer(
    cli: Invocation,
    job: JobName,
    reply: Annotated[
        str | None,
        typer.Argument(
            metavar="[allow|deny|OPTION]",
            help="Allow it this once, refuse it, or pick an option or its number.",
        ),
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
    allow = _REPLIES.get(reply or "")
    if reply is not None and allow is None:
        if text is not None:
            raise FleetError(Code.BAD_INPUT, "there is an option and --text", "Give one of them.")
        asked = (await cli.fleet.job(job)).question
        if asked and question in (None, asked.id):
            _check_option(reply, asked)
            question = asked.id
        text = reply
    found = await cli.fleet.answer(job, allow=allow, text=text, question=question, request_id=request_id)
    cli.result(await cli.about([found]), job_text.jobs([found]))


@command(app, "interrupt")
async def _interrupt(cli: Invocation, job: JobName, request_id: RequestId = None) -> None:
    """End an agent's turn, and drop the prompts that are queued for it. The agent stays."""
    jobs = await cli.fleet.interrupt_all(job, request_id)
    cli.result(await cli.about(jobs), job_text.jobs(jobs))
