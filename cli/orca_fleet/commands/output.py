"""orca-fleet logs, screen and events."""

import base64
import codecs
import contextlib
import os
from typing import Annotated

import typer

from orca_fleet.client.models.jobs import Gap, Job
from orca_fleet.client.text import PlainText
from orca_fleet.commands.invocation import Invocation, command
from orca_fleet.commands.options import JobName
from orca_fleet.render import job_text
from orca_fleet.terminal import console
from orca_proto.names import printable

app = typer.Typer()

_MOST = 1 << 62


async def copy_output(
    cli: Invocation, job: Job, descriptor: int, *, follow: bool, tail: int | None = None, raw: bool = False
) -> None:
    """Output from pipes reaches a file or a pipe as it is. All else is made plain, unless `raw`."""
    exact = raw or (job.mode == "pipes" and not os.isatty(descriptor))
    colour = job_text.has_colour(descriptor)
    plain = PlainText(keep_colour=colour)
    try:
        async with contextlib.aclosing(cli.fleet.logs(job.id, follow=follow, tail=tail)) as log:
            async for piece in log:
                if isinstance(piece, Gap):
                    amount = f"{piece.missing} bytes are missing" if piece.missing else "the log breaks off"
                    cli.note(f"[gap: {amount} at offset {piece.offset}: {piece.cause}]")
                else:
                    console.write(piece if exact else plain.feed(piece), descriptor)
    finally:
        if colour and not exact:
            console.write(b"\x1b[0m", descriptor)


async def _output_as_json(cli: Invocation, job: Job, *, follow: bool, tail: int | None, raw: bool) -> None:
    plain, decoder = PlainText(), codecs.getincrementaldecoder("utf-8")("replace")
    async with contextlib.aclosing(cli.fleet.logs(job.id, follow=follow, tail=tail)) as log:
        async for piece in log:
            line: dict[str, object] = {"text": None, "base64": None, "gap": None}
            if isinstance(piece, Gap):
                line["gap"] = piece
            elif raw:
                line["base64"] = base64.b64encode(piece).decode()
            else:
                line["text"] = decoder.decode(plain.feed(piece))
            cli.result(line, "")


@command(app, "logs")
async def _logs(
    cli: Invocation,
    job: JobName,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Go on until the job exits, through any outage.")
    ] = False,
    tail: Annotated[
        int | None, typer.Option("--tail", "-n", metavar="N", min=0, max=_MOST, help="Only the last N lines.")
    ] = None,
    raw: Annotated[bool, typer.Option("--raw", help="The exact bytes, escape sequences and all.")] = False,
) -> None:
    """Print a job's output. A gap in it is marked on stderr."""
    found = await cli.fleet.job(job)
    if cli.json:
        await _output_as_json(cli, found, follow=follow, tail=tail, raw=raw)
    else:
        await copy_output(cli, found, 1, follow=follow, tail=tail, raw=raw)


@command(app, "screen")
async def _screen(cli: Invocation, job: JobName) -> None:
    """Print what a job's terminal shows now."""
    screen = await cli.fleet.screen(job)
    cli.result(screen, printable("\n".join(screen.lines)).rstrip("\n"))


@command(app, "events")
async def _events(
    cli: Invocation,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Go on printing events as they happen.")
    ] = False,
    since: Annotated[
        int | None, typer.Option(metavar="CURSOR", min=0, max=_MOST, help="Only events after this one.")
    ] = None,
) -> None:
    """Print what has happened to hosts and jobs."""
    async with contextlib.aclosing(cli.fleet.events(since=since, follow=follow)) as events:
        async for event in events:
            cli.result(event, job_text.event(event))
