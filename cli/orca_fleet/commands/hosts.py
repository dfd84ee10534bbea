"""orca-fleet hosts ..."""

import contextlib
import functools
import os
import sys
from collections.abc import Awaitable, Callable, Iterator
from typing import Annotated

import typer

from orca_fleet.client.host_models import Host
from orca_fleet.commands import options, render_hosts
from orca_fleet.commands.invocation import Invocation, command
from orca_fleet.commands.options import HostName, RequestId
from orca_fleet.terminal import console
from orca_proto.errors import Code, FleetError
from orca_proto.names import printable, shown

app = typer.Typer(help="Add and manage the machines that run jobs.")
# The commands about hosts that stand at the top level.
top = typer.Typer()
top.add_typer(app, name="hosts")


@contextlib.contextmanager
def _progress(cli: Invocation) -> Iterator[Callable[[str, int, int], None]]:
    """A bar on a terminal, and otherwise a line a step."""
    if not sys.stderr.isatty():
        seen = set()

        def line(step: str, done: int, total: int) -> None:
            if step not in seen and not cli.json:
                seen.add(step)
                cli.note(step.lower())

        yield line
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn

    columns = (
        SpinnerColumn(),
        TextColumn("{task.description}"),
        BarColumn(),
        TextColumn("{task.fields[sent]}"),
    )
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("Starting", total=None, sent="")

        def advance(step: str, done: int, total: int) -> None:
            sent = f"{done / 1e6:.1f} of {total / 1e6:.1f} MB" if total else ""
            bar.update(task, description=step, completed=done, total=total or None, sent=sent)

        yield advance


async def _asking_about_key(cli: Invocation, change: Callable[..., Awaitable[Host]], accept: bool) -> Host:
    try:
        with _progress(cli) as progress:
            return await change(accept_new_host_key=accept, progress=progress)
    except FleetError as error:
        if (
            error.code != Code.HOST_KEY_UNKNOWN
            or not error.fingerprint
            or not (os.isatty(0) and os.isatty(2))
        ):
            raise
        print(
            f"{error.message}\nTrust it and add it to known_hosts? [y/N] ",
            end="",
            file=sys.stderr,
            flush=True,
        )
        if shown(await console.read_input()).strip().lower() not in ("y", "yes", error.fingerprint.lower()):
            raise
        fingerprint = error.fingerprint
    with _progress(cli) as progress:
        return await change(accept_new_host_key=fingerprint, progress=progress)


def _changer(verb: str, summary: str) -> None:
    async def change(
        cli: Invocation,
        name: HostName,
        target: Annotated[
            str | None, typer.Argument(metavar="[TARGET]", help="[user@]host[:port], or an ssh alias.")
        ] = None,
        ssh_config: Annotated[
            str | None, typer.Option(metavar="FILE", help="Read this in place of ~/.ssh/config.")
        ] = None,
        identity: Annotated[
            str | None, typer.Option(metavar="KEY", help="Log in with this key alone.")
        ] = None,
        accept_new_host_key: Annotated[
            bool, typer.Option("--accept-new-host-key", help="Trust a host that is not in known_hosts.")
        ] = False,
        label: Annotated[
            list[str] | None, typer.Option(metavar="K=V", help="A label to place jobs by; K= removes it.")
        ] = None,
        slots: Annotated[
            int | None, typer.Option(metavar="N", help="How many jobs are placed on it; 4 at first.")
        ] = None,
        folder: Annotated[
            str | None, typer.Option("--dir", metavar="DIR", help="Install here in place of ~/.orca-fleet.")
        ] = None,
        python: Annotated[
            str | None, typer.Option(metavar="PATH", help="The host's Python 3.11 or later.")
        ] = None,
        request_id: RequestId = None,
    ) -> None:
        call = functools.partial(
            cli.fleet.add_host if verb == "add" else cli.fleet.set_host,
            name,
            target,
            ssh_config=ssh_config,
            identity=identity,
            labels=options.labels(label),
            slots=slots,
            dir=folder,
            python=python,
            request_id=request_id,
        )
        host = await _asking_about_key(cli, call, accept_new_host_key)
        cli.result(host, render_hosts.hosts([host]))

    change.__doc__ = summary
    command(app, verb)(change)


_changer("add", "Look at a machine, install the relay there, and connect. TARGET is NAME if left out.")
_changer("set", "Change a host's settings. Also dials again a host that refused us.")


@command(app, "list")
async def _list(cli: Invocation) -> None:
    """List the hosts, and whether each answers."""
    hosts = await cli.fleet.hosts()
    cli.result({"hosts": hosts}, render_hosts.hosts(hosts))


@command(app, "show")
async def _show(cli: Invocation, name: HostName) -> None:
    """Show one host in full."""
    host = await cli.fleet.host(name)
    cli.result(host, render_hosts.host(host))


@command(app, "remove")
async def _remove(cli: Invocation, name: HostName, request_id: RequestId = None) -> None:
    """Forget a host. Its jobs keep running, and its files stay."""
    host = await cli.fleet.remove_host(name, request_id=request_id)
    cli.result(host, f"removed {host.name}")


@command(app, "logs")
async def _logs(cli: Invocation, name: HostName) -> None:
    """Print the end of the host's relay log."""
    log = await cli.fleet.host_log(name)
    cli.result({"host": name, "log": log}, printable(log).rstrip("\n"))
