"""orca-fleet prompt and prompts."""

import re
import textwrap
from collections.abc import Collection
from typing import Annotated, Any

import typer
import typer.core

from orca_fleet.client.models.jobs import Prompt
from orca_fleet.commands import agents, options
from orca_fleet.commands.invocation import Invocation, command
from orca_fleet.commands.options import JobName, RequestId, Timeout
from orca_proto.errors import Code, FleetError
from orca_proto.names import printable

app = typer.Typer()

_OPTION = re.compile(r"--?[A-Za-z][\w-]*(=.*)?|--[\w-]+", re.DOTALL)


def text_last(arguments: list[str], take_values: Collection[str]) -> list[str]:
    """Puts behind `--` what starts with a dash and cannot be an option, such as a list in Markdown."""
    end = arguments.index("--") if "--" in arguments else len(arguments)
    others, texts = list[str](), list[str]()
    for before, word in zip(["", *arguments], arguments[:end], strict=False):
        is_text = word.startswith("-") and not _OPTION.fullmatch(word) and before not in take_values
        (texts if is_text else others).append(word)
    if not texts:
        return arguments
    return [*others, "--", *texts, *arguments[end + 1 :]]


class _TakesText(typer.core.TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        return super().parse_args(ctx, text_last(args, options.with_values(self)))


@command(app, "prompt", cls=_TakesText)
async def _prompt(
    cli: Invocation,
    job: JobName,
    text: Annotated[
        str,
        typer.Argument(
            metavar="TEXT", help="The message; - reads stdin. One that looks like a flag goes after --."
        ),
    ],
    wait: Annotated[bool, typer.Option("--wait", help="Wait for the turn to end, or to need you.")] = False,
    timeout: Timeout = None,
    request_id: RequestId = None,
) -> int:
    """Send a message to an agent. One that is busy, or being asked something, gets it afterwards."""
    if timeout is not None and not wait:
        raise FleetError(Code.BAD_INPUT, "--timeout goes with --wait", "Add --wait, or leave it out.")
    seconds = options.duration(timeout)
    send = cli.fleet.prompt_or_keep if wait else cli.fleet.prompt_all
    jobs = await send(job, agents.prompt_text(text, None) or "", request_id)
    agents.note_deliveries(cli, jobs)
    if wait:
        return await agents.wait_for_turns(cli, jobs, seconds)
    cli.result(await cli.about(jobs), "\n".join(f"{each.name}: {each.delivery}" for each in jobs))
    return 0


@command(app, "prompts")
async def _prompts(
    cli: Invocation,
    job: JobName,
    cancel: Annotated[
        str | None, typer.Option(metavar="ID", help="Take a queued one back, or forget a failed one.")
    ] = None,
    retry: Annotated[str | None, typer.Option(metavar="ID", help="Send a failed one again.")] = None,
    request_id: RequestId = None,
) -> None:
    """List the prompts that are queued for an agent, and those that it did not get, with their text."""
    if cancel is not None and retry is not None:
        raise FleetError(Code.BAD_INPUT, "there is --cancel and --retry", "Give one of them.")
    said = None
    if cancel is not None:
        await cli.fleet.cancel_prompt(job, cancel, request_id=request_id)
        said = f"{cancel}: cancelled"
    elif retry is not None:
        retried = await cli.fleet.retry_prompt(job, retry, request_id=request_id)
        agents.note_deliveries(cli, [retried])
        said = f"{retried.name}: {retried.delivery}"
    if said and not cli.json:
        cli.result(None, said)
        return
    prompts, uncovered = await cli.fleet.survey_prompts(job)
    cli.result({"prompts": prompts, "uncovered": list(uncovered)}, "\n\n".join(map(_described, prompts)))
    if cli.json:
        return
    for host, reason in uncovered.items():
        cli.note(f"the prompts that {host} holds are not listed: {reason}")
    if not prompts and not uncovered:
        cli.note(f"{job} has no queued or failed prompt")


def _described(prompt: Prompt) -> str:
    heading = f"{prompt.id}  {prompt.delivery}"
    if prompt.reason:
        heading += f": {prompt.reason}"
    if prompt.on_resume:
        heading += "; `resume` delivers it"
    return printable(f"{heading}\n{textwrap.indent(prompt.text, '    ')}")
