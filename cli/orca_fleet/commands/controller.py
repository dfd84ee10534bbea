"""orca-fleet controller ..."""

import functools
import hashlib
import os
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

from orca_fleet.commands import options, progress_bar
from orca_fleet.commands.invocation import Invocation
from orca_fleet.commands.options import ACCEPT_NEW_KEY, REQUEST_ID
from orca_fleet.commands.registry import argument, command, either, group, option, switch
from orca_proto.names import LOCAL, printable

if TYPE_CHECKING:
    from orca_fleet.client.controller_admin import ControllerAdmin
    from orca_proto.v1.remote_pb2 import ControllerReport

group("controller", "Manage the daemon that connects to your hosts. It starts on demand.")


def _admin(cli: Invocation) -> "ControllerAdmin":
    from orca_fleet.client.controller_admin import ControllerAdmin

    return ControllerAdmin(cli.fleet.connection)


async def _direct(cli: Invocation, verb: str, database: str = "") -> "ControllerReport":
    from orca_proto.v1.remote_pb2 import ControllerCommand

    return await _admin(cli).direct(
        ControllerCommand(verb=ControllerCommand.Verb.Value(verb), database=database)
    )


async def _report(cli: Invocation, verb: str = "STATUS") -> None:
    report, host = await _direct(cli, verb), _admin(cli).host
    running, database = report.running and verb != "STOP", printable(report.database)
    status = await cli.fleet.connection.greet() if running else None
    absent = "is stopped" if verb == "STOP" else "is not running"
    what = f"is running: version {status.version}, pid {status.pid}" if status else absent
    where = "" if host == LOCAL else f" on {host}"
    if running and database != "sqlite":
        what += f", with the database {database}"
    as_json = {
        "running": running,
        "pid": status and status.pid,
        "version": status and status.version,
        "host": host,
        "database": database,
    }
    cli.result(as_json, printable(f"the controller{where} {what}"))


async def _once(
    cli: Invocation, request_id: str | None, request: object, change: Callable[[], Awaitable[object]]
) -> bool:
    """Returns whether this call made the change. Making it again would undo any later ones."""
    is_first = False

    async def work() -> bool:
        nonlocal is_first
        await change()
        is_first = True
        return True

    await cli.once(request_id, ("controller", request), bool, work)
    return is_first


@command("controller start")
async def _start(
    cli: Invocation,
    database: str | None = option(
        "URL", "Move the fleet's data to postgresql://... or sqlite. The choice is kept."
    ),
    request_id: str | None = REQUEST_ID,
) -> None:
    """Start the controller, unless it is running."""
    if database is not None:
        digest = hashlib.sha256(os.fsencode(database)).hexdigest()  # it may hold a password
        await _once(cli, request_id, ("database", digest), lambda: _direct(cli, "SET_DATABASE", database))
    await cli.fleet.connection.greet()
    await _report(cli)


@command("controller stop")
async def _stop(cli: Invocation, request_id: str | None = REQUEST_ID) -> None:
    """Stop the controller. Jobs keep running."""
    if not await _once(cli, request_id, ("stop",), lambda: _report(cli, "STOP")):
        await _report(cli)


@command("controller status")
async def _status(cli: Invocation) -> None:
    """Say whether the controller is running, without starting it."""
    await _report(cli)


@command("controller logs")
async def _logs(cli: Invocation) -> None:
    """Print the end of the controller's log."""
    log = (await _direct(cli, "LOGS")).log
    cli.result({"log": log}, printable(log).rstrip("\n"))


@command("controller use")
async def _use(
    cli: Invocation,
    host: str = argument("HOST|local", "A host that has been added.", options.complete_hosts),
    own_key: bool = switch("--own-key", "Let the server into hosts that refuse it, with a key of its own."),
    autostart: bool | None = either("--autostart", "Start it at boot; by default as the host's relay does."),
    accept_new_host_key: bool = ACCEPT_NEW_KEY,
    request_id: str | None = REQUEST_ID,
) -> None:
    """Switch to a controller on an always-on host, installing or upgrading it. `local` switches back."""
    change: Any = functools.partial(_admin(cli).use, host, own_key=own_key, autostart=autostart)
    await _once(
        cli, request_id, ("use", host), lambda: progress_bar.logging_in(cli, change, accept_new_host_key)
    )
    await cli.fleet.connection.greet()
    await _report(cli)
