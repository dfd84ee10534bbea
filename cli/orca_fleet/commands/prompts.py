"""orca-fleet prompt and prompts."""

import textwrap
from collections.abc import Collection
from pathlib import Path
from typing import Any

from orca_fleet.client.models.jobs import Prompt
from orca_fleet.commands import options, waiting
from orca_fleet.commands.invocation import Invocation
from orca_fleet.commands.options import JOB, REQUEST_ID, TIMEOUT
from orca_fleet.commands.registry import Command, argument, command, looks_like_option, option, switch
from orca_proto.errors import Code, FleetError
from orca_proto.names import printable


def text_last(arguments: list[str], take_values: Collection[str]) -> list[str]:
    """Moves behind `--` any word that starts with a dash but cannot be an option, as in a Markdown list."""
    end = arguments.index("--") if "--" in arguments else len(arguments)
    others: list[str] = []
    texts: list[str] = []
    for before, word in zip(["", *arguments], arguments[:end], strict=False):
        is_text = word.startswith("-") and not looks_like_option(word) and before not in take_values
        if is_text:
            texts.append(word)
        else:
            others.append(word)
    if not texts:
        return arguments
    return [*others, "--", *texts, *arguments[end + 1 :]]


class _TakesText(Command):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        return super().parse_args(ctx, text_last(args, self.options_with_values()))


@command("prompt", cls=_TakesText)
async def _prompt(
    cli: Invocation,
    job: str = JOB,
    text: str = argument(
        "TEXT", "The message; - reads stdin. Put -- before one that looks like a flag.", default=None
    ),
    file: list[Path] | None = option("PATH", "Attach this file or image. Repeatable."),
    wait: bool = switch("--wait", "Wait until the turn ends or needs you."),
    timeout: str | None = TIMEOUT,
    request_id: str | None = REQUEST_ID,
) -> int:
    """Send a message to an agent. It is queued while the agent is busy or has an open question."""
    seconds = options.wait_seconds(timeout, wait)
    send = cli.fleet.prompt_or_keep if wait else cli.fleet.prompt_all
    jobs = await send(job, options.prompt_text(text, None) or "", request_id, file or ())
    cli.note_deliveries(jobs)
    if wait:
        return await waiting.for_turns(cli, jobs, seconds)
    await cli.show_jobs(jobs, "\n".join(f"{each.name}: {each.delivery}" for each in jobs))
    return 0


@command("prompts")
async def _prompts(
    cli: Invocation,
    job: str = JOB,
    cancel: str | None = option("ID", "Drop a queued or failed prompt."),
    retry: str | None = option("ID", "Send a failed prompt again."),
    request_id: str | None = REQUEST_ID,
) -> None:
    """List an agent's queued and failed prompts, with their text."""
    if cancel is not None and retry is not None:
        raise FleetError(Code.BAD_INPUT, "both --cancel and --retry were given", "Give one of them.")
    said = None
    if cancel is not None:
        await cli.fleet.cancel_prompt(job, cancel, request_id=request_id)
        said = f"{cancel}: cancelled"
    elif retry is not None:
        retried = await cli.fleet.retry_prompt(job, retry, request_id=request_id)
        cli.note_deliveries([retried])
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
