"""The Devices service. It only translates."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from orca_controller.api.base import Servicer
from orca_controller.auth.detached_gateway import DetachedGateway
from orca_controller.auth.devices import DeviceRegistry, revoked
from orca_controller.jobs import placement
from orca_controller.replicas.catalog import Catalog
from orca_proto.rpc import Context
from orca_proto.v1 import watching_pb2 as api
from orca_proto.v1.model_pb2 import Empty, Text


@dataclass
class DevicesServicer(Servicer):
    registry: DeviceRegistry
    catalog: Catalog
    gateway: DetachedGateway
    # Takes the page's address.
    publish: Callable[[str], Awaitable[None]]
    # The controller's own host, if it is on a server.
    server: str

    async def Pair(self, request: api.PairRequest, context: Context) -> api.Invitation:
        hosts = [self.catalog.hosts.get(name).name for name in request.grant.hosts]
        if request.scope == api.SCOPE_LAUNCHER and not hosts:
            views = list(map(self.catalog.host_view, self.catalog.hosts))
            hosts = [view.name for view in placement.candidates(views, {})]
        return await self.registry.invite(request, hosts)

    async def ListDevices(self, request: Empty, context: Context) -> api.DeviceListing:
        return api.DeviceListing(devices=self.registry.views())

    async def RevokeDevice(self, request: Text, context: Context) -> api.DeviceView:
        return await self.registry.revoke(request.text)

    async def Announce(self, request: Text, context: Context) -> Empty:
        if not self.gateway.is_wanted:  # links go to the one that lasts
            await self.publish(request.text)
        return Empty()

    async def ReadGateway(self, request: Empty, context: Context) -> api.GatewayState:
        return self._gateway_state()

    async def StartGateway(self, request: api.GatewaySettings, context: Context) -> api.GatewayState:
        await self.gateway.start(request)
        return self._gateway_state()

    async def StopGateway(self, request: Empty, context: Context) -> api.GatewayState:
        before = self._gateway_state()
        await self.gateway.stop()
        return before

    async def Vouch(self, request: api.ConnectionKeys, context: Context) -> api.ConnectionKeys:
        return api.ConnectionKeys(sealed=self.registry.prove_identity(request))

    async def Admit(self, request: api.ConnectionKeys, context: Context) -> None:
        device, notice = await self.registry.identify(request)
        with self.registry.connected(device) as ticket:
            await context.write(
                api.Admission(device=self.registry.view(device), ticket=ticket, notice=notice)
            )
            await self.registry.changes.until(lambda: device.revoked_at)
        raise revoked()

    def _gateway_state(self) -> api.GatewayState:
        return api.GatewayState(
            url=self.registry.gateway,
            controller_key=self.registry.public_key,
            detached=self.gateway.is_wanted,
            failure=self.gateway.failure,
            server=self.server,
        )
