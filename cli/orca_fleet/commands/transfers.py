"""orca-fleet forward, and orca-fleet cp."""

import contextlib

from orca_fleet.commands import options, progress_bar
from orca_fleet.commands.invocation import Invocation
from orca_fleet.commands.options import REQUEST_ID
from orca_fleet.commands.registry import argument, command, switch
from orca_fleet.render import host_text, layout
from orca_proto.plurals import count


@command("forward")
async def _forward(
    cli: Invocation,
    place: str = argument("HOST|JOB", "The host, or a job on it.", options.complete_jobs),
    ports: list[str] | None = argument(
        "[[LOCAL_PORT:]PORT]...", "A LOCAL_PORT of 0 picks a free one.", default=None
    ),
    share: bool = switch("--share", "Let other users of this machine connect."),
) -> None:
    """Forward a host's ports to localhost until Ctrl-C. With no port, list its listening ports."""
    if not ports:
        found = await cli.fleet.ports(place)
        rows = [(each.port, each.address, each.pid, each.program) for each in found]
        listing = layout.table(("PORT", "ADDRESS", "PID", "PROGRAM"), rows)
        cli.result({"ports": found}, listing if found else f"{place} listens on no TCP port")
        return
    async for forwards in cli.fleet.forward(place, *ports, share=share):
        lines = (f"127.0.0.1:{each.local_port} -> {each.host}:{each.port}" for each in forwards)
        cli.result({"forwards": forwards}, "\n".join(lines))


@command("cp")
async def _cp(
    cli: Invocation,
    source: list[str] = argument("SRC...", "A path, HOST:path or JOB:path."),
    target: str = argument("DST", "As SRC. If it is a folder, as it has to be for several, they go inside."),
    request_id: str | None = REQUEST_ID,
) -> None:
    """Copy files or folders to or from a host. Paths start at the host's home or the job's folder."""
    with contextlib.closing(progress_bar.Progress(cli)) as progress:
        copied = await cli.fleet.copy(source, target, progress=progress, request_id=request_id)
    if copied.skipped:
        skipped = count(copied.skipped, "socket, pipe or device was", "sockets, pipes or devices were")
        cli.note(f"{skipped} left out")
    cli.result(copied, f"copied {count(copied.files, 'file')}, {host_text.size(copied.bytes)}")
