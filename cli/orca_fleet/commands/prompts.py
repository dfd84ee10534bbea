"""orca-fleet prompt."""

import re
from collections.abc import Collection
from typing import Annotated, Any

import typer
import typer.core

from orca_fleet.commands import agents, options
from orca_fleet.commands.invocation import Invocation, command
from orca_fleet.commands.options import JobName, RequestId, Timeout
from orca_proto.errors import Code, FleetError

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
        valued = (each for each in self.params if not getattr(each, "is_flag", True))
        return super().parse_args(ctx, text_last(args, {name for each in valued for name in each.opts}))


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
    jobs = await cli.fleet.prompt_all(job, agents.prompt_text(text, None) or "", request_id)
    agents.note_deliveries(cli, jobs)
    if wait:
        return await agents.wait_for_turns(cli, jobs, seconds)
    cli.result(await cli.about(jobs), "\n".join(f"{each.name}: {each.delivery}" for each in jobs))
    return 0
