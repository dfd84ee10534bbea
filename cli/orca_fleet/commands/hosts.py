"""orca-fleet hosts ..."""

import functools
import re
from collections.abc import Awaitable, Callable, Iterable

from orca_fleet.client.models.hosts import Host
from orca_fleet.commands import doctor, options, progress_bar
from orca_fleet.commands.invocation import Invocation
from orca_fleet.commands.options import ACCEPT_NEW_KEY, HOST, REQUEST_ID
from orca_fleet.commands.registry import argument, command, either, group, option, switch
from orca_fleet.render import host_text, layout
from orca_proto.errors import FleetError, unknown
from orca_proto.names import printable

group("hosts", "Add and manage the machines that run jobs.")

SSH_CONFIG = option("FILE", "Read this instead of ~/.ssh/config.")
LABELS = option("KEY=VALUE", "A label for placing jobs; KEY= removes it.")


def _register_change(verb: str, summary: str) -> None:
    async def change(
        cli: Invocation,
        name: str = HOST,
        target: str | None = argument(
            "[TARGET]", "An ssh alias, [USER@]HOST[:PORT], wsl:DISTRO or exec:COMMAND.", default=None
        ),
        ssh_config: str | None = SSH_CONFIG,
        identity: str | None = option("KEY", "Log in with only this key file."),
        accept_new_host_key: bool = ACCEPT_NEW_KEY,
        label: list[str] | None = LABELS,
        slots: int | None = option("N", "How many jobs to place on it; 4 by default."),
        folder: str | None = option("DIR", "Install here instead of ~/.orca-fleet.", "--dir"),
        python: str | None = option("PATH", "The host's Python 3.11 or later."),
        python_archive: str | None = option("FILE", "A portable Python to send there, as a .tar.gz."),
        transport: str | None = option("asyncssh|openssh", "By default, chosen from your ssh config."),
        autostart: bool | None = either(
            "--autostart", "Start its relay at boot; an SSH host does by default."
        ),
        request_id: str | None = REQUEST_ID,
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
            autostart=autostart,
            request_id=request_id,
        )
        host = await progress_bar.logging_in(cli, call, accept_new_host_key)
        cli.result(host, host_text.table([host]))

    change.__doc__ = summary
    command(f"hosts {verb}")(change)


_register_change("add", "Check a machine, install the relay there, and connect. TARGET defaults to NAME.")
_register_change("set", "Change a host's settings.")


@command("hosts list")
async def _list(cli: Invocation) -> None:
    """List the hosts, and whether each answers."""
    hosts = await cli.fleet.hosts()
    cli.result({"hosts": hosts}, host_text.table(hosts))


@command("hosts show")
async def _show(cli: Invocation, name: str = HOST) -> None:
    """Show one host in full."""
    host = await cli.fleet.host(name)
    cli.result(host, host_text.full(host))


async def _log_in_to_each(
    cli: Invocation, changes: Iterable[Callable[..., Awaitable[Host]]], accept: bool = False
) -> None:
    """One at a time, as each may ask questions. A failure does not stop the rest."""
    hosts, failures = [], []
    for change in changes:
        try:
            hosts.append(await progress_bar.logging_in(cli, change, accept))
        except FleetError as error:
            failures.append(error)
    if not failures:
        cli.result({"hosts": hosts}, host_text.table(hosts))
        return
    cli.partial_result({"hosts": hosts}, host_text.table(hosts) if hosts else "")
    raise FleetError(failures[0].code, "\n".join(each.message for each in failures), failures[0].hint)


def _request_id_for(request_id: str | None, name: str) -> str | None:
    return request_id and f"{request_id}/{name}"


@command("hosts import")
async def _import(
    cli: Invocation,
    wanted: list[str] | None = argument("[ALIAS]...", "The aliases to add.", default=None),
    ssh_config: str | None = SSH_CONFIG,
    accept_new_host_key: bool = ACCEPT_NEW_KEY,
    label: list[str] | None = LABELS,
    request_id: str | None = REQUEST_ID,
) -> None:
    """Add hosts by their aliases in your ssh config. With no alias, only list them."""
    from orca_fleet.client import ssh_aliases

    aliases = ssh_aliases.aliases(ssh_config)
    if not wanted:
        added = {host.target: host.name for host in await cli.fleet.hosts()}
        targets = await ssh_aliases.targets(aliases, ssh_config)
        rows = [(alias, target, added.get(alias)) for alias, target in zip(aliases, targets, strict=True)]
        as_json = [{"alias": alias, "target": target, "added_as": name} for alias, target, name in rows]
        table = layout.table(("ALIAS", "TARGET", "ADDED AS"), rows)
        cli.result({"aliases": as_json}, table if rows else "your ssh config names no host")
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
            request_id=_request_id_for(request_id, alias),
        )
    await _log_in_to_each(cli, changes.values(), accept_new_host_key)


@command("hosts login")
async def _login(
    cli: Invocation,
    name: str = HOST,
    accept_new_host_key: bool = ACCEPT_NEW_KEY,
    request_id: str | None = REQUEST_ID,
) -> None:
    """Log in to a host that needs a password or a code, or try again after it refused."""
    call = functools.partial(cli.fleet.log_in, name, request_id=request_id)
    host = await progress_bar.logging_in(cli, call, accept_new_host_key)
    cli.result(host, host_text.table([host]))


@command("hosts upgrade")
async def _upgrade(
    cli: Invocation,
    name: str | None = argument("[NAME]", "By default every host.", options.complete_hosts, default=None),
    force: bool = switch("--force", "Reinstall even if the host has this build."),
    request_id: str | None = REQUEST_ID,
) -> None:
    """Upgrade a host's relay to this version. Jobs keep running, and a newer relay is left alone."""
    names = [host.name for host in await cli.fleet.hosts()] if name is None else [name]
    upgrade = functools.partial(cli.fleet.upgrade_host, force=force)
    await _log_in_to_each(
        cli,
        [functools.partial(upgrade, each, request_id=_request_id_for(request_id, each)) for each in names],
    )


@command("hosts drain")
async def _drain(cli: Invocation, name: str = HOST, request_id: str | None = REQUEST_ID) -> None:
    """Stop placing new jobs on a host. Its jobs keep running, and `run --host` still works."""
    host = await cli.fleet.set_host(name, drained=True, request_id=request_id)
    cli.result(host, host_text.table([host]))


@command("hosts undrain")
async def _undrain(cli: Invocation, name: str = HOST, request_id: str | None = REQUEST_ID) -> None:
    """Place jobs on a drained host again."""
    host = await cli.fleet.set_host(name, drained=False, request_id=request_id)
    cli.result(host, host_text.table([host]))


@command("hosts bundle")
async def _bundle(
    cli: Invocation,
    platform: str = argument(
        "PLATFORM", "One of linux-x86_64, linux-aarch64, macos-x86_64 and macos-aarch64. Linux may add -musl."
    ),
    python_version: str | None = option("X.Y", "The host's Python; by default the same as here."),
    with_python: bool = switch("--with-python", "Include Python, for a host that has none."),
    request_id: str | None = REQUEST_ID,
) -> None:
    """Download what a platform's hosts need, for a controller with no internet access."""
    files = await cli.fleet.build_bundle(platform, python_version, with_python)
    cli.result({"files": files}, "\n".join(files))


@command("hosts remove")
async def _remove(
    cli: Invocation,
    name: str = HOST,
    uninstall: bool = switch(
        "--uninstall", "Also delete orca-fleet's files there, unless a job or work would be lost."
    ),
    request_id: str | None = REQUEST_ID,
) -> None:
    """Forget a host. Without --uninstall its jobs keep running, and its files stay."""
    call = functools.partial(cli.fleet.remove_host, name, uninstall=uninstall, request_id=request_id)
    host = await progress_bar.logging_in(cli, call)
    cli.result(host, f"removed {host.name}")


@command("hosts logs")
async def _logs(cli: Invocation, name: str = HOST) -> None:
    """Print the end of the host's relay log."""
    log = await cli.fleet.host_log(name)
    cli.result({"host": name, "log": log}, printable(log).rstrip("\n"))


@command("hosts doctor")
async def _doctor(cli: Invocation, name: str = HOST) -> int:
    """Check all that a host needs, and say how to fix what is wrong."""
    return doctor.show_checks(cli, await cli.fleet.doctor(name))
