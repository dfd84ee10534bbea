"""orca-fleet report, top, web, pair and devices."""

import importlib.util
import io
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from orca_fleet.commands import completion, options
from orca_fleet.commands.invocation import Invocation
from orca_fleet.commands.options import DETACH_KEY, PREDICT, REQUEST_ID
from orca_fleet.commands.registry import argument, command, group, option
from orca_fleet.render import layout, report_text
from orca_fleet.terminal import console
from orca_proto.errors import Code, FleetError

if TYPE_CHECKING:
    from orca_fleet.client.devices import Device, Devices

group("devices", "List and revoke paired browsers.")

URL = option("URL", "The page's address as browsers see it, such as a proxy's.")
# The second is for those who have made the first their detach key.
_NEXT_KEYS = ("ctrl-]", "ctrl-\\")
_EXPOSED = (
    "the page travels as plain HTTP, so whoever can change this network's traffic can take a device over"
    "\n  Serve it with --tls-cert, behind a proxy with TLS, or on a tailnet."
)


def _check_installed() -> None:
    if not importlib.util.find_spec("orca_fleet.views"):
        raise FleetError(
            Code.FAILED,
            "the copy of orca-fleet that hosts are sent lacks this command",
            "Run it where you installed it.",
        )


def _devices(cli: Invocation) -> "Devices":
    _check_installed()
    from orca_fleet.client.devices import Devices

    return Devices(cli.fleet.connection)


@command("report")
async def _report(
    cli: Invocation,
    plan: str | None = argument("[PLAN]", "Only this plan, with every task.", completion.plans, default=None),
    since: str | None = option("DURATION", "How far back, such as 12h. By default the last day of work."),
) -> None:
    """Tell what has finished, what has failed and what waits for you, with the next command for each."""
    report = await cli.fleet.report(plan, since=options.duration(since))
    cli.result(report, report_text.text(report, layout.width(), sys.maxsize if plan else layout.height()))


@command("top")
async def _top(
    cli: Invocation,
    detach_key: str = option("KEY", "The key that goes from a pane to the list.", default=DETACH_KEY.default),
    next_key: str | None = option(
        "KEY", "The key that goes to the next job that needs you. By default ctrl-]."
    ),
    predict: str = PREDICT,
) -> None:
    """Work in your jobs' terminals, beside the list of all. --json prints the lists once."""
    _check_installed()
    list_key = console.detach_pattern(detach_key)
    if next_key is None:
        next_key = next(key for key in _NEXT_KEYS if console.detach_pattern(key) != list_key)
    if console.detach_pattern(next_key) == list_key:
        raise FleetError(Code.BAD_INPUT, "--next-key and --detach-key are the same key", "Change one.")
    if cli.json:
        from orca_fleet.views.overview import Overview

        return cli.result(await Overview(cli.fleet).snapshot(), "")
    if not console.is_present():
        raise FleetError(
            Code.BAD_INPUT, "top needs a terminal", "`ps --watch` and `top --json` work without one."
        )
    from orca_fleet.top import workspace

    return await workspace.run(detach_key, next_key, predict)


@command("web")
async def _web(
    cli: Invocation,
    listen: str = option(
        "ADDR", "PORT, HOST or HOST:PORT; port 0 takes a free one.", default="127.0.0.1:7420"
    ),
    url: str | None = URL,
    tls_cert: Path | None = option("FILE", "Serve HTTPS with this PEM chain."),
    tls_key: Path | None = option("FILE", "The certificate's PEM key."),
) -> None:
    """Serve the dashboard to paired browsers until Ctrl-C. The log goes to stderr."""
    _check_installed()
    import asyncio
    import logging
    import signal

    from orca_fleet.client.fleet import AsyncFleet
    from orca_fleet.web import addresses, gateway

    if tls_key and not tls_cert:
        raise FleetError(Code.BAD_INPUT, "--tls-key needs a certificate", "Add --tls-cert.")
    host, port = addresses.parse_listen(listen)
    url = None if url is None else addresses.check_url(url)
    tls = gateway.tls_context(tls_cert, tls_key) if tls_cert else None
    log = logging.StreamHandler()
    log.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    logging.getLogger("orca_fleet.web").addHandler(log)
    logging.getLogger("websockets").setLevel(logging.INFO)  # below that it logs every frame
    stopping, fleet = asyncio.Event(), AsyncFleet()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    async with gateway.serving(fleet, host, port, url=url, tls=tls) as page:
        cli.result({"url": page}, f"serving {page}; `orca-fleet pair` lets a browser in")
        if addresses.is_exposed(page):
            cli.note(_EXPOSED)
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
    scope: Literal["viewer", "operator"] = option(
        "viewer|operator",
        "A viewer only reads. An operator can answer, prompt, type and approve.",
        default="viewer",
    ),
    name: str = option("NAME", "The device's name in `devices list`.", default=""),
    expires: str = option("DURATION", "How long the link lasts, if unused.", default="5m"),
    url: str | None = URL,
    request_id: str | None = REQUEST_ID,
) -> None:
    """Show a link and a QR code that pair one browser with `orca-fleet web`."""
    registry = _devices(cli)
    from orca_fleet.client.devices import device, link
    from orca_fleet.web import addresses

    url = None if url is None else addresses.check_url(url)
    invitation = await registry.invite(scope, name, options.duration(expires) or 0, request_id)
    page = url or invitation.gateway or addresses.own_url(addresses.LOOPBACK, addresses.PORT, tls=False)
    invited, address = device(invitation.device), link(page, invitation)
    if not (url or invitation.gateway):
        cli.note("no gateway has run yet; start `orca-fleet web` before you open the link")
    if addresses.is_loopback(page):
        cli.note("only this machine can open the link; for a phone, give `orca-fleet web` --listen or --url")
    elif addresses.is_exposed(page):
        cli.note(_EXPOSED)
    terms = f"This lets one browser in as {invited.scope}, until {layout.when(invited.expires_at)}:"
    drawn = [] if cli.json or "utf" not in sys.stdout.encoding.lower() else [_qr_code(address)]
    cli.result({"url": address, "device": invited}, "\n".join([terms, address, *drawn]))


def _detail(device: "Device") -> str:
    if device.state == "paired":
        return "connected" if device.connections else f"last seen {layout.when(device.seen_at)}"
    when = layout.when(device.revoked_at or device.expires_at)
    return f"its link lasts until {when}" if device.state == "invited" else f"since {when}"


def _table(listed: list["Device"]) -> str:
    rows = [(each.id, each.name, each.scope, each.state, _detail(each)) for each in listed]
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
