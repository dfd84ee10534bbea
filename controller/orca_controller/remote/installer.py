"""Installing the controller on a server, for `controller use`."""

import asyncio
import contextlib
from pathlib import Path

from orca_controller.admin import autostart
from orca_controller.admin.login_dialogue import LoginDialogue
from orca_controller.hosts.errors import about_host
from orca_controller.links.base import HostLink
from orca_deploy import controller
from orca_proto import VERSION
from orca_proto.errors import Code, FleetError
from orca_proto.names import printable
from orca_proto.v1.remote_pb2 import KnownHost


def choice_changed() -> FleetError:
    """For a call that was meant for the daemon that ran before a `controller use`."""
    return FleetError(Code.FAILED, "the controller in use has just changed", "Try again.")


class ServerInstaller:
    def __init__(self, cache: Path) -> None:
        self._cache = cache
        self._installing = asyncio.Lock()

    async def install(self, server: KnownHost, dialogue: LoginDialogue) -> tuple[HostLink, list[str]]:
        """Returns the link, which the caller has to close, and notices."""
        server.settings.MergeFrom(dialogue.request.settings)
        async with self._installing:
            with about_host(server.name), contextlib.ExitStack() as undo:
                link = await dialogue.log_in(server.name, server.settings)
                undo.callback(link.close)
                installed = await controller.install(link, server, self._cache, dialogue.progress)
                starts_at_boot = autostart.is_wanted(server.name, server.settings)
                installed.warnings += await controller.set_autostart(link, server, enabled=starts_at_boot)
                undo.pop_all()
        link.started = installed.started
        notices = list(installed.warnings)
        if installed.started and installed.started.replaced:
            notices.append(f"its controller is now version {VERSION}")
        return link, [f"{server.name}: {printable(each)}" for each in notices]
