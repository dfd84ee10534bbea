"""The Devices service, and the way in for a device's calls."""

import functools
import logging
from dataclasses import dataclass

from google.protobuf.message import Message

from orca_controller.auth import scopes
from orca_controller.auth.devices import Registry, revoked, scope_name
from orca_controller.auth.proxy import Caller, Passage
from orca_controller.parts import Parts
from orca_proto import rpc
from orca_proto.errors import Code, FleetError
from orca_proto.rpc import Context, served
from orca_proto.v1 import watching_pb2 as api
from orca_proto.v1.model_pb2 import Empty, Text
from orca_proto.v1.watching_pb2_grpc import add_DevicesServicer_to_server

log = logging.getLogger(__name__)


def _disconnected() -> FleetError:
    return FleetError(Code.UNREACHABLE, "this device's connection has ended")


class _DeviceCall:
    def __init__(self, registry: Registry, ticket: str, name: str) -> None:
        if ticket not in registry.tickets:
            raise _disconnected()
        self._registry, self._ticket, self._name = registry, ticket, name
        self._device = registry.tickets[ticket]
        if not scopes.has_call(self._device.scope, name):
            raise self._refusal()

    async def vet(self, request: Message, *, first: bool) -> None:
        if self._device.revoked_at:
            raise revoked()
        if not scopes.allows(self._device.scope, self._name, request):
            raise self._refusal()

    def censor(self, answer: Message) -> bool:
        return not self._device.revoked_at

    def failed(self, error: FleetError) -> None:
        """A device has no budget to give anything back to."""

    async def lapse(self) -> None:
        registry = self._registry
        await registry.changes.until(lambda: self._device.revoked_at or self._ticket not in registry.tickets)
        raise revoked() if self._device.revoked_at else _disconnected()

    def _refusal(self) -> FleetError:
        device, scope = self._device, scope_name(self._device)
        log.warning(
            "refused the device %s (%s): %s is outside the scope %s",
            device.id,
            device.name,
            self._name,
            scope,
        )
        higher = device.scope == api.SCOPE_VIEWER and scopes.has_call(api.SCOPE_OPERATOR, self._name)
        return FleetError(
            Code.NOT_ALLOWED,
            f"this device is paired as {scope}, and may not do that",
            "`orca-fleet pair --scope operator` makes a link that allows more."
            if higher
            else "Use the command line.",
        )


def _admit(registry: Registry, path: str) -> tuple[Caller, str]:
    ticket, _, name = path.partition("/orca.v1.")
    return _DeviceCall(registry, ticket, name), name


@dataclass
class _Servicer:
    registry: Registry

    @served
    async def Pair(self, request: api.PairRequest, context: Context) -> api.Invitation:
        return await self.registry.invite(request)

    @served
    async def ListDevices(self, request: Empty, context: Context) -> api.DeviceListing:
        return api.DeviceListing(devices=self.registry.views())

    @served
    async def RevokeDevice(self, request: Text, context: Context) -> api.DeviceView:
        return await self.registry.revoke(request.text)

    @served
    async def Announce(self, request: Text, context: Context) -> Empty:
        await self.registry.announce(request.text)
        return Empty()

    @served
    async def Vouch(self, request: api.ConnectionKeys, context: Context) -> api.ConnectionKeys:
        return api.ConnectionKeys(sealed=self.registry.vouch(request))

    @served
    async def Admit(self, request: api.ConnectionKeys, context: Context) -> None:
        device, notice = await self.registry.identify(request)
        with self.registry.connected(device) as ticket:
            await context.write(
                api.Admission(device=self.registry.view(device), ticket=ticket, notice=notice)
            )
            await self.registry.changes.until(lambda: device.revoked_at)
        raise revoked()


async def mount(server: rpc.Server, parts: Parts) -> None:
    registry = Registry(parts)
    await registry.load()
    rpc.mount(add_DevicesServicer_to_server, _Servicer(registry), server)
    passage = Passage(rpc.channel(parts.paths.socket), "/device.", functools.partial(_admit, registry))
    server.add_generic_rpc_handlers([passage])
