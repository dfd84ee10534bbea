"""orca-fleet logs, screen and events."""

import base64
import codecs
import contextlib

from orca_fleet.client.models.jobs import Gap, Job
from orca_fleet.client.text import PlainText
from orca_fleet.commands import waiting
from orca_fleet.commands.invocation import Invocation
from orca_fleet.commands.options import FOLLOW, JOB
from orca_fleet.commands.registry import command, option, switch
from orca_fleet.render import job_text
from orca_proto.names import printable

# Well within the 64 bits of a number on the wire.
_MOST = 1 << 62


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


@command("logs")
async def _logs(
    cli: Invocation,
    job: str = JOB,
    follow: bool = FOLLOW,
    tail: int | None = option("N", "Only the last N lines.", "--tail", "-n", min=0, max=_MOST),
    raw: bool = switch("--raw", "The exact bytes, with escape sequences."),
) -> None:
    """Print a job's output. Any gap in it is reported on stderr."""
    copy = _output_as_json if cli.json else waiting.copy_output
    await copy(cli, await cli.fleet.job(job), follow=follow, tail=tail, raw=raw)


@command("screen")
async def _screen(cli: Invocation, job: str = JOB) -> None:
    """Print what a job's terminal shows now."""
    screen = await cli.fleet.screen(job)
    cli.result(screen, printable("\n".join(screen.lines)).rstrip("\n"))


@command("events")
async def _events(
    cli: Invocation,
    follow: bool = switch("--follow", "Keep printing new events.", "-f"),
    since: int | None = option("CURSOR", "Only events after this one.", min=0, max=_MOST),
) -> None:
    """Print what has happened to hosts and jobs."""
    async with contextlib.aclosing(cli.fleet.events(since=since, follow=follow)) as events:
        async for event in events:
            cli.result(event, job_text.event(event))
