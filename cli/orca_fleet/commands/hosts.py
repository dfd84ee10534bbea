"""orca-fleet hosts ..."""

import functools
import re
from collections.abc import Awaitable, Callable
from typing import Annotated

import typer

from orca_fleet.client.models.hosts import Host
from orca_fleet.commands import doctor, options, progress_bar, transfers
from orca_fleet.commands.invocation import Invocation, command
from orca_fleet.commands.options import HostName, RequestId
from orca_fleet.render import host_text, job_text
from orca_proto.errors import FleetError, unknown
from orca_proto.names import printable

app = typer.Typer(help="Add and manage the machines that run jobs.")
app.add_typer(doctor.of_one_host)
# The commands about hosts that stand at the top level.
top = typer.Typer()
top.add_typer(app, name="hosts")
top.add_typer(transfers.app)
top.add_typer(doctor.app)

SshConfig = Annotated[str | None, typer.Option(metavar="FILE", help="Read this in place of ~/.ssh/config.")]
AcceptNewKey = Annotated[
    bool, typer.Option("--accept-new-host-key", help="Trust a host that is not in known_hosts.")
]
Labels = Annotated[
    list[str] | None, typer.Option(metavar="K=V", help="A label to place jobs by; K= removes it.")
]


def _changer(verb: str, summary: str) -> None:
    async def change(
        cli: Invocation,
        name: HostName,
        target: Annotated[
            str | None,
            typer.Argument(
                metavar="[TARGET]", help="[user@]host:port, an ssh alias, wsl:DISTRO or exec:COMMAND."
            ),
        ] = None,
        ssh_config: SshConfig = None,
        identity: Annotated[
            str | None, typer.Option(metavar="KEY", help="Log in with this key alone.")
        ] = None,
        accept_new_host_key: AcceptNewKey = False,
        label: Labels = None,
        slots: Annotated[
            int | None, typer.Option(metavar="N", help="How many jobs are placed on it; 4 at first.")
        ] = None,
        folder: Annotated[
            str | None, typer.Option("--dir", metavar="DIR", help="Install here in place of ~/.orca-fleet.")
        ] = None,
        python: Annotated[
            str | None, typer.Option(metavar="PATH", help="The host's Python 3.11 or later.")
        ] = None,
        python_archive: Annotated[
            str | None, typer.Option(metavar="FILE", help="A portable Python to send there, as a .tar.gz.")
        ] = None,
        transport: Annotated[
            str | None,
            typer.Option(metavar="asyncssh|openssh", help="By default, chosen from your ssh config."),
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
            python_archive=python_archive,
            transport=transport,
            request_id=request_id,
        )
        host = await progress_bar.logging_in(cli, call, accept_new_host_key)
        cli.result(host, host_text.hosts([host]))

    change.__doc__ = summary
    command(app, verb)(change)


_changer("add", "Look at a machine, install the relay there, and connect. TARGET is NAME if left out.")
_changer("set", "Change a host's settings.")


@command(app, "list")
async def _list(cli: Invocation) -> None:
    """List the hosts, and whether each answers."""
    hosts = await cli.fleet.hosts()
    cli.result({"hosts": hosts}, host_text.hosts(hosts))


@command(app, "show")
async def _show(cli: Invocation, name: HostName) -> None:
    """Show one host in full."""
    host = await cli.fleet.host(name)
    cli.result(host, host_text.host(host))


async def _each(
    cli: Invocation, changes: dict[str, Callable[..., Awaitable[Host]]], accept: bool = False
) -> None:
    """In turn, as each may have questions. One that fails keeps no other from being tried."""
    hosts, failures = [], []
    for change in changes.values():
        try:
            hosts.append(await progress_bar.logging_in(cli, change, accept))
        except FleetError as error:
            failures.append(error)
    if not failures:
        cli.result({"hosts": hosts}, host_text.hosts(hosts))
        return
    cli.partial = {"hosts": hosts}
    if hosts and not cli.json:
        print(host_text.hosts(hosts))
    raise FleetError(failures[0].code, "\n".join(each.message for each in failures), failures[0].hint)


def _from(request_id: str | None, name: str) -> str | None:
    return request_id and f"{request_id}/{name}"


@command(app, "import")
async def _import(
    cli: Invocation,
    wanted: Annotated[list[str] | None, typer.Argument(metavar="[ALIAS]...", help="Those to add.")] = None,
    ssh_config: SshConfig = None,
    accept_new_host_key: AcceptNewKey = False,
    label: Labels = None,
    request_id: RequestId = None,
) -> None:
    """Add hosts by their aliases in your ssh config. With no alias, only list them."""
    from orca_fleet.client import ssh_aliases

    aliases = ssh_aliases.aliases(ssh_config)
    if not wanted:
        added = {host.target: host.name for host in await cli.fleet.hosts()}
        targets = await ssh_aliases.targets(aliases, ssh_config)
        rows = [(alias, target, added.get(alias)) for alias, target in zip(aliases, targets, strict=True)]
        cli.result(
            {"aliases": [dict(zip(("alias", "target", "added_as"), row, strict=True)) for row in rows]},
            job_text.table(("ALIAS", "TARGET", "ADDED AS"), rows, 3)
            if rows
            else "your ssh config names no host",
        )
        return
    changes: dict[str, Callable[..., Awaitable[Host]]] = {}
    for alias in wanted:
        if alias not in aliases:
            raise unknown("ssh alias", alias, aliases, "`orca-fleet hosts import` lists them.")
        changes[alias] = functools.partial(
            cli.fleet.add_host,
            re.sub(r"[^A-Za-z0-9._-]", "-", alias),
            alias,
            ssh_config=ssh_config,
            labels=options.labels(label),
            request_id=_from(request_id, alias),
        )
    await _each(cli, changes, accept_new_host_key)


@command(app, "login")
async def _login(
    cli: Invocation, name: HostName, accept_new_host_key: AcceptNewKey = False, request_id: RequestId = None
) -> None:
    """Dial a host that needs a person: for a password, a code, or a refusal whose cause you have mended."""
    call = functools.partial(cli.fleet.log_in, name, request_id=request_id)
    host = await progress_bar.logging_in(cli, call, accept_new_host_key)
    cli.result(host, host_text.hosts([host]))


@command(app, "upgrade")
async def _upgrade(
    cli: Invocation,
    name: Annotated[
        str | None,
        typer.Argument(
            metavar="[NAME]", help="Every host, if left out.", autocompletion=options.complete_hosts
        ),
    ] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Replace a relay that is this very build too.")
    ] = False,
    request_id: RequestId = None,
) -> None:
    """Put this version's relay in the place of a host's. Jobs run on, and a newer relay is left alone."""
    names = [host.name for host in await cli.fleet.hosts()] if name is None else [name]
    upgrade = functools.partial(cli.fleet.upgrade_host, force=force)
    await _each(
        cli, {each: functools.partial(upgrade, each, request_id=_from(request_id, each)) for each in names}
    )


@command(app, "drain")
async def _drain(cli: Invocation, name: HostName, request_id: RequestId = None) -> None:
    """Place no new job on a host. Those that run there go on, and `run --host` still reaches it."""
    host = await cli.fleet.set_host(name, drained=True, request_id=request_id)
    cli.result(host, host_text.hosts([host]))


@command(app, "undrain")
async def _undrain(cli: Invocation, name: HostName, request_id: RequestId = None) -> None:
    """Place jobs on a drained host again."""
    host = await cli.fleet.set_host(name, drained=False, request_id=request_id)
    cli.result(host, host_text.hosts([host]))


@command(app, "bundle")
async def _bundle(
    cli: Invocation,
    platform: Annotated[
        str,
        typer.Argument(help="linux-x86_64, linux-aarch64, either with -musl, macos-aarch64 or macos-x86_64."),
    ],
    python_version: Annotated[
        str | None, typer.Option(metavar="X.Y", help="The host's Python; by default the same as here.")
    ] = None,
    with_python: Annotated[bool, typer.Option("--with-python", help="For a host that has none.")] = False,
    request_id: RequestId = None,
) -> None:
    """Fetch ahead what another kind of host needs, for a controller with no internet."""
    files = await cli.fleet.build_bundle(platform, python_version, with_python)
    cli.result({"files": files}, "\n".join(files))


@command(app, "remove")
async def _remove(
    cli: Invocation,
    name: HostName,
    uninstall: Annotated[
        bool,
        typer.Option("--uninstall", help="Take all of ours off it, unless that would lose a job or work."),
    ] = False,
    request_id: RequestId = None,
) -> None:
    """Forget a host. Without --uninstall its jobs keep running, and its files stay."""
    call = functools.partial(cli.fleet.remove_host, name, uninstall=uninstall, request_id=request_id)
    host = await progress_bar.logging_in(cli, call)
    cli.result(host, f"removed {host.name}")


@command(app, "logs")
async def _logs(cli: Invocation, name: HostName) -> None:
    """Print the end of the host's relay log."""
    log = await cli.fleet.host_log(name)
    cli.result({"host": name, "log": log}, printable(log).rstrip("\n"))
