"""orca-fleet forward, and orca-fleet cp."""

from typing import Annotated

import typer

from orca_fleet.commands import options, progress_bar
from orca_fleet.commands.invocation import Invocation, command
from orca_fleet.commands.options import RequestId
from orca_fleet.render import host_text, job_text

app = typer.Typer()


@command(app, "forward")
async def _forward(
    cli: Invocation,
    place: Annotated[
        str, typer.Argument(metavar="HOST|JOB", help="Whose ports.", autocompletion=options.complete_either)
    ],
    ports: Annotated[
        list[str] | None,
        typer.Argument(metavar="[[LOCAL_PORT:]PORT]...", help="A LOCAL_PORT of 0 takes any that is free."),
    ] = None,
    share: Annotated[bool, typer.Option("--share", help="Let other users of this machine connect.")] = False,
) -> None:
    """Bring a host's ports to this machine's loopback, until Ctrl-C. With no port, list those listened on."""
    if not ports:
        found = await cli.fleet.ports(place)
        rows = [(each.port, each.address, each.pid, each.program) for each in found]
        listing = job_text.table(("PORT", "ADDRESS", "PID", "PROGRAM"), rows, coloured=4)
        cli.result({"ports": found}, listing if found else f"{place} listens on no TCP port")
        return
    async for forwards in cli.fleet.forward(place, *ports, share=share):
        lines = (f"127.0.0.1:{each.local_port} -> {each.host}:{each.port}" for each in forwards)
        cli.result({"forwards": forwards}, "\n".join(lines))


@command(app, "cp")
async def _cp(
    cli: Invocation,
    source: Annotated[str, typer.Argument(metavar="SRC", help="A path, HOST:path or JOB:path.")],
    target: Annotated[
        str, typer.Argument(metavar="DST", help="The same. A folder that exists is copied into.")
    ],
    request_id: RequestId = None,
) -> None:
    """Copy a file or a folder to or from a host. A path starts at the host's home, or in the job's folder."""
    with progress_bar.showing(cli) as progress:
        copied = await cli.fleet.copy(source, target, progress=progress, request_id=request_id)
    if copied.skipped:
        cli.note(f"{copied.skipped} socket(s), pipe(s) or device(s) were left out")
    cli.result(copied, f"copied {copied.files} file(s), {host_text.size(copied.bytes)}")
