"""orca-fleet web, pair and devices."""

import io
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from orca_fleet.commands import options
from orca_fleet.commands.invocation import Invocation
from orca_fleet.commands.options import REQUEST_ID
from orca_fleet.commands.registry import argument, command, group, option, switch
from orca_fleet.commands.watching import check_installed
from orca_fleet.render import layout
from orca_proto.errors import Code, FleetError

if TYPE_CHECKING:
    from orca_fleet.client.devices import Device, Devices
    from orca_proto.v1.watching_pb2 import GatewaySettings, GatewayState

group("devices", "List and revoke paired browsers.")

URL = option("URL", "The page's address as browsers see it, such as a proxy's.")
_LISTEN = "127.0.0.1:7420"
_EXPOSED = (
    "the page travels as plain HTTP, so whoever can change this network's traffic can take a device over"
    "\n  Serve it with --tls-cert, behind a proxy with TLS, or on a tailnet."
)


def _devices(cli: Invocation) -> "Devices":
    check_installed()
    from orca_fleet.client.devices import Devices

    return Devices(cli.fleet.connection)


@command("web")
async def _web(
    cli: Invocation,
    listen: str = option("ADDR", "PORT, HOST or HOST:PORT; port 0 takes a free one.", default=_LISTEN),
    url: str | None = URL,
    tls_cert: Path | None = option("FILE", "Serve HTTPS with this PEM chain."),
    tls_key: Path | None = option("FILE", "The certificate's PEM key."),
    detach: bool = switch("--detach", "Have the controller serve it from now on, on its own machine."),
    stop: bool = switch("--stop", "End what --detach has started."),
) -> None:
    """Serve the page to paired browsers: until Ctrl-C, or with --detach for good."""
    registry = _devices(cli)
    from orca_fleet.web import addresses
    from orca_proto.v1.watching_pb2 import GatewaySettings

    if stop:
        if detach or url or tls_cert or tls_key or listen != _LISTEN:
            raise FleetError(Code.BAD_INPUT, "--stop takes no other option", "Leave the others out.")
        before = await registry.stop_gateway()
        said = f"stopped serving {before.url}" if before.detached else "the controller serves no page"
        return cli.result({"url": before.url if before.detached else None}, said)
    if tls_key and not tls_cert:
        raise FleetError(Code.BAD_INPUT, "--tls-key needs a certificate", "Add --tls-cert.")
    host, port = addresses.parse_listen(listen)
    settings = GatewaySettings(
        host=host,
        port=port,
        url="" if url is None else addresses.check_url(url),
        tls_certificate=os.fsencode(tls_cert.absolute()) if tls_cert else b"",
        tls_key=os.fsencode(tls_key.absolute()) if tls_key else b"",
    )
    if not detach:
        return await _serve(cli, settings)
    state = await registry.start_gateway(settings)
    return _say_serving(
        cli, state.url, f" from {state.server or 'this machine'}, until `orca-fleet web --stop`"
    )


def _say_serving(cli: Invocation, url: str, how: str = "") -> None:
    from orca_fleet.web import addresses

    cli.result({"url": url}, f"serving {url}{how}; `orca-fleet pair` lets a browser in")
    if addresses.is_exposed(url):
        cli.note(_EXPOSED)


async def _serve(cli: Invocation, settings: "GatewaySettings") -> None:
    import asyncio
    import logging
    import signal

    from orca_fleet.client.fleet import AsyncFleet
    from orca_fleet.web import gateway

    log = logging.StreamHandler()
    log.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    logging.getLogger("orca_fleet.web").addHandler(log)
    logging.getLogger("websockets").setLevel(logging.INFO)  # below that it logs every frame
    stopping, fleet = asyncio.Event(), AsyncFleet()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    async with gateway.serving(fleet, settings) as listening:
        await _devices(cli).announce(listening.url)
        _say_serving(cli, listening.url)
        await stopping.wait()
    await fleet.close()


def _qr_code(link: str) -> str:
    """Drawn white on black where colours are allowed, as a light theme would invert it."""
    import segno

    drawn = io.StringIO()
    segno.make(link, error="L", micro=False).terminal(drawn, border=2, compact=True)
    lines = drawn.getvalue().splitlines()
    return "\n".join(
        f"\x1b[38;5;231;48;5;16m{line}\x1b[0m" if layout.has_colour(1) else line for line in lines
    )


@command("pair")
async def _pair(
    cli: Invocation,
    scope: Literal["viewer", "operator", "launcher"] = option(
        "viewer|operator|launcher",
        "A viewer reads. An operator can also answer, prompt and type, and a launcher start agents.",
        default="viewer",
    ),
    repo: list[str] | None = option("PATH", "A repository for a launcher; by default this one. Repeatable."),
    host: list[str] | None = options.host_option("A host for a launcher; by default today's. Repeatable."),
    name: str = option("NAME", "The device's name in `devices list`.", default=""),
    expires: str = option("DURATION", "How long the link lasts, if unused.", default="5m"),
    url: str | None = URL,
    no_check: bool = switch("--no-check", "Make the link even if the page does not answer at its address."),
    request_id: str | None = REQUEST_ID,
) -> None:
    """Show a link and a QR code that pair one browser with `orca-fleet web`."""
    registry = _devices(cli)
    from orca_fleet.client import launch_grants
    from orca_fleet.client.devices import device, link
    from orca_fleet.web import addresses

    if (repo or host) and scope != "launcher":
        raise FleetError(Code.BAD_INPUT, "--repo and --host are for a launcher", "Add --scope launcher.")
    url, seconds = None if url is None else addresses.check_url(url), options.duration(expires) or 0
    state = await registry.gateway()
    page = url or state.url or addresses.own_url(addresses.LOOPBACK, addresses.PORT, tls=False)
    doubt = "" if no_check else await _check_link(page, state)
    grant = None
    if scope == "launcher":
        for each in host or []:  # before any code is sent
            await cli.fleet.host(each)
        grant = await launch_grants.make(cli.fleet.connection, repo or [], host or [])
    invitation = await registry.invite(scope, name, seconds, grant, request_id)
    invited, address = device(invitation.device), link(page, invitation)
    if doubt:
        cli.note(doubt)
    if addresses.is_loopback(page):
        machine = state.server if state.server and state.detached else "this machine"
        cli.note(f"only {machine} can open the link; for a phone, give `orca-fleet web` --listen or --url")
    elif addresses.is_exposed(page):
        cli.note(_EXPOSED)
    terms = f"This lets one browser in as {_rights(invited)}, until {layout.when(invited.expires_at)}:"
    drawn = [] if cli.json or "utf" not in sys.stdout.encoding.lower() else [_qr_code(address)]
    cli.result({"url": address, "device": invited}, "\n".join([terms, address, *drawn]))


async def _check_link(page: str, state: "GatewayState") -> str:
    from orca_fleet.web import addresses, link_check

    if page == state.url and state.failure:
        hint = "`orca-fleet controller logs` has more, and `web --detach` gives it other settings."
        raise FleetError(Code.FAILED, f"the page is not being served: {state.failure}", hint)
    if page == state.url and state.server and state.detached and addresses.is_loopback(page):
        return ""  # this machine's loopback is another
    return await link_check.check(page, state.controller_key)


def _rights(device: "Device") -> str:
    if not device.repositories:
        return device.scope
    return f"{device.scope} for {', '.join(device.repositories)} on {', '.join(device.hosts)}"


def _detail(device: "Device") -> str:
    if device.state == "paired":
        return "connected" if device.connections else f"last seen {layout.when(device.seen_at)}"
    when = layout.when(device.revoked_at or device.expires_at)
    return f"its link lasts until {when}" if device.state == "invited" else f"since {when}"


def _table(listed: list["Device"]) -> str:
    rows = [(each.id, each.name, _rights(each), each.state, _detail(each)) for each in listed]
    return layout.table(("ID", "NAME", "SCOPE", "STATE", "DETAIL"), rows, coloured=3)


@command("devices list")
async def _list(cli: Invocation) -> None:
    """List the paired browsers, and the pairing links."""
    listed = await _devices(cli).all()
    cli.result({"devices": listed}, _table(listed))


@command("devices revoke")
async def _revoke(
    cli: Invocation,
    device: str = argument("DEVICE", "Its name, its id, or a prefix of its id."),
    request_id: str | None = REQUEST_ID,
) -> None:
    """Revoke a browser's access at once, or cancel an unused pairing link."""
    from orca_fleet.client.devices import Device

    registry = _devices(cli)
    revoked = await cli.once(request_id, ("revoke", device), Device, lambda: registry.revoke(device))
    cli.result({"devices": [revoked]}, _table([revoked]))
