"""The hosts, for those who have something to settle with one before it goes."""

from collections.abc import Awaitable, Callable, Sequence

from orca_controller.hosts.host import Host
from orca_controller.hosts.hosts import Hosts


class Roster(Hosts):
    # Each hears of a host that is being removed, while its session is still open.
    leaving: Sequence[Callable[[Host], Awaitable[None]]] = ()

    async def remove(self, host: Host) -> None:
        for settle in self.leaving:
            await settle(host)
        await super().remove(host)
