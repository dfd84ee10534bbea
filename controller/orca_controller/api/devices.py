"""The Devices service. It only translates."""

from dataclasses import dataclass

from orca_controller.api.base import Servicer
from orca_controller.auth.devices import DeviceRegistry, revoked
from orca_proto.rpc import Context
from orca_proto.v1 import watching_pb2 as api
from orca_proto.v1.model_pb2 import Empty, Text


@dataclass
class DevicesServicer(Servicer):
    registry: DeviceRegistry

    async def Pair(self, request: api.PairRequest, context: Context) -> api.Invitation:
        return await self.registry.invite(request)

    async def ListDevices(self, request: Empty, context: Context) -> api.DeviceListing:
        return api.DeviceListing(devices=self.registry.views())

    async def RevokeDevice(self, request: Text, context: Context) -> api.DeviceView:
        return await self.registry.revoke(request.text)

    async def Announce(self, request: Text, context: Context) -> Empty:
        await self.registry.set_gateway(request.text)
        return Empty()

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
