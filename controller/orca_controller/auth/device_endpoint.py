"""Where a paired device's calls come in. Their paths start with the ticket of the device's connection."""

import logging
from functools import partial
from pathlib import Path

from google.protobuf.message import Message

from orca_controller.auth import scopes
from orca_controller.auth.devices import DeviceRegistry, revoked, scope_name
from orca_controller.auth.proxy import CallGuard, GuardedProxy
from orca_proto import rpc
from orca_proto.errors import Code, FleetError
from orca_proto.v1.watching_pb2 import SCOPE_OPERATOR, SCOPE_VIEWER

log = logging.getLogger(__name__)


def _disconnected() -> FleetError:
    return FleetError(Code.UNREACHABLE, "this device's connection has ended")


class _DeviceGuard(CallGuard):
    def __init__(self, registry: DeviceRegistry, path: str) -> None:
        ticket, _, name = path.partition("/orca.v1.")
        if ticket not in registry.tickets:
            raise _disconnected()
        self._registry, self._ticket, self.name = registry, ticket, name
        self._device = registry.tickets[ticket]
        if not scopes.has_call(self._device.scope, name):
            raise self._refusal()

    async def check(self, request: Message, *, first: bool) -> None:
        if self._device.revoked_at:
            raise revoked()
        if not scopes.allows(self._device.scope, self.name, request):
            raise self._refusal()

    def filter(self, answer: Message) -> bool:
        return not self._device.revoked_at

    async def raise_when_revoked(self) -> None:
        registry = self._registry
        await registry.changes.until(lambda: self._device.revoked_at or self._ticket not in registry.tickets)
        raise revoked() if self._device.revoked_at else _disconnected()

    def _refusal(self) -> FleetError:
        device, scope = self._device, scope_name(self._device)
        log.warning(
            "refused the device %s (%s): %s is outside the scope %s",
            device.id,
            device.name,
            self.name,
            scope,
        )
        higher = device.scope == SCOPE_VIEWER and scopes.has_call(SCOPE_OPERATOR, self.name)
        return FleetError(
            Code.NOT_ALLOWED,
            f"this device is paired as {scope}, and may not do that",
            "`orca-fleet pair --scope operator` makes a link that allows more."
            if higher
            else "Use the command line.",
        )


def device_proxy(registry: DeviceRegistry, socket: Path) -> GuardedProxy:
    """`socket` is the controller's own."""
    return GuardedProxy(rpc.channel(socket), "/device.", partial(_DeviceGuard, registry))
