"""orca-fleet controller ..."""

import typer

from orca_fleet.commands.invocation import Invocation, command
from orca_fleet.commands.options import RequestId
from orca_machine import daemon
from orca_proto.names import printable

app = typer.Typer(help="The daemon that keeps the links to your hosts. Commands start it when they need it.")


async def _report(cli: Invocation) -> None:
    status = await cli.fleet.connection.greet()
    cli.result(
        {"running": True, "pid": status.pid, "version": status.version},
        f"the controller is running: version {status.version}, pid {status.pid}",
    )


def _report_absent(cli: Invocation) -> None:
    cli.result({"running": False, "pid": None, "version": None}, "the controller is not running")


@command(app, "start")
async def _start(cli: Invocation, request_id: RequestId = None) -> None:
    """Start the controller, unless it is running."""
    await _report(cli)


@command(app, "stop")
async def _stop(cli: Invocation, request_id: RequestId = None) -> None:
    """Stop the controller. Jobs keep running."""
    if cli.fleet.connection.is_running():
        daemon.stop(cli.fleet.connection.paths.lock)
    _report_absent(cli)


@command(app, "status")
async def _status(cli: Invocation) -> None:
    """Say whether the controller is running, without starting it."""
    if cli.fleet.connection.is_running():
        await _report(cli)
    else:
        _report_absent(cli)


@command(app, "logs")
async def _logs(cli: Invocation) -> None:
    """Print the end of the controller's log."""
    log = daemon.logs(cli.fleet.connection.paths)
    cli.result({"log": log}, printable(log).rstrip("\n"))
