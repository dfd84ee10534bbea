"""Which hosts start their relay at boot, and having them do so."""

from orca_controller.hosts.errors import fill_name
from orca_controller.hosts.session import Session
from orca_controller.links import command, wsl
from orca_controller.links.base import HostLink
from orca_deploy import shell
from orca_proto.errors import FleetError
from orca_proto.names import LOCAL
from orca_proto.v1.host_admin_pb2 import AutostartRequest
from orca_proto.v1.hosts_pb2 import HostSettings

# Its status is 0 only if linger was off, and is now on.
_TURN_ON_LINGER = """
systemctl --user show-environment >/dev/null &&
[ "$(loginctl show-user "$(id -u)" --property=Linger)" = Linger=no ] &&
loginctl --no-ask-password enable-linger "$(id -u)"
"""


def is_wanted(name: str, settings: HostSettings) -> bool:
    """Behind a command may be a container or an allocation, and WSL does not boot by itself."""
    if settings.HasField("autostart"):
        return settings.autostart
    return name != LOCAL and not settings.target.startswith((command.PREFIX, wsl.PREFIX))


async def prepare(link: HostLink, name: str, settings: HostSettings) -> list[str]:
    """Call it before the relay is started. Returns a notice of what was done, if anything.

    A relay that starts without linger stays in its login's session. There it cannot cap memory, and on some
    hosts it ends at logout, with its jobs.
    """
    if not is_wanted(name, settings) or (await shell.run(link, _TURN_ON_LINGER)).status:
        return []
    return ["linger has been turned on for your user there"]


async def apply(session: Session, settings: HostSettings) -> str:
    """Returns a notice of what was done, if anything. Raises if the host has no way."""
    session.require("starting at boot")
    request = AutostartRequest(enabled=is_wanted(session.host, settings))
    return (await session.admin.SetAutostart(request)).text


async def try_to_apply(session: Session, settings: HostSettings) -> list[str]:
    """A failure is only a notice, as the host works. A default undoes nothing that another controller set."""
    if not (settings.HasField("autostart") or is_wanted(session.host, settings)):
        return []
    try:
        return list(filter(None, [await apply(session, settings)]))
    except FleetError as error:
        return [f"{error.message.removeprefix(f'{session.host}: ')}. {fill_name(error.hint, session.host)}"]
