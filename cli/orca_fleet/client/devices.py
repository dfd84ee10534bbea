"""The client's calls about paired devices, and a client that calls as one."""

import base64
import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, cast
from urllib.parse import urlencode

from orca_fleet.client.connection import Connection
from orca_fleet.client.converter import Converter
from orca_fleet.client.fleet import AsyncFleet
from orca_proto import request_ids, rpc
from orca_proto.v1 import watching_pb2 as api
from orca_proto.v1.launching_pb2 import LaunchGrant
from orca_proto.v1.model_pb2 import Empty, Text
from orca_proto.v1.watching_pb2_grpc import DevicesStub


@dataclass(frozen=True, kw_only=True)
class Device:
    id: str
    name: str | None
    scope: Literal["viewer", "operator", "launcher"]
    state: Literal["invited", "expired", "paired", "revoked"]
    # How many are open now.
    connections: int
    # When its pairing link expires.
    expires_at: datetime | None
    paired_at: datetime | None
    seen_at: datetime | None
    revoked_at: datetime | None
    # Where a launcher may start agents.
    repositories: list[str] = field(default_factory=list)
    hosts: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Repository:
    """One of a launcher's."""

    id: str
    name: str
    # The usual ones. The host may be empty.
    branch: str
    host: str
    always_sandboxed: bool
    has_forge: bool
    hooks: list[str]


device = Converter(
    api.DeviceView,
    Device,
    state="standing",
    repositories=lambda view: [each.name for each in view.repositories],
)
_repository = Converter(api.RepositoryView, Repository)


def link(url: str, invitation: api.Invitation) -> str:
    """A browser sends no part of the fragment to any server."""
    key, token = (
        base64.urlsafe_b64encode(each).decode().rstrip("=")
        for each in (invitation.controller_key, invitation.token)
    )
    return f"{url}#{urlencode({'e': 'ws' + url.removeprefix('http'), 'k': key, 't': token}, safe=':/')}"


class Devices:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._stub = connection.stub(DevicesStub)

    async def invite(
        self, scope: str, name: str, seconds: float, grant: LaunchGrant | None, request_id: str | None
    ) -> api.Invitation:
        request = api.PairRequest(
            request_id=request_id or request_ids.generate(),
            scope=api.DeviceScope.Value(f"SCOPE_{scope.upper()}"),
            name=name,
            seconds=seconds,
            grant=grant,
        )
        return await self._stub.Pair(request)

    async def all(self) -> list[Device]:
        answer = await self._stub.ListDevices(Empty())
        return list(map(device, answer.devices))

    async def revoke(self, name: str) -> Device:
        return device(await self._stub.RevokeDevice(Text(text=name)))

    async def announce(self, url: str) -> None:
        await self._stub.Announce(Text(text=url))

    async def gateway(self) -> api.GatewayState:
        return await self._stub.ReadGateway(Empty())

    async def start_gateway(self, settings: api.GatewaySettings) -> api.GatewayState:
        return await self._stub.StartGateway(settings)

    async def stop_gateway(self) -> api.GatewayState:
        return await self._stub.StopGateway(Empty())

    async def vouch(self, keys: api.ConnectionKeys) -> bytes:
        return (await self._stub.Vouch(keys)).sealed

    @contextlib.asynccontextmanager
    async def admitted(self, keys: api.ConnectionKeys) -> AsyncIterator["DeviceSession"]:
        await self._connection.greet()  # replaces a connection to a controller that has gone
        async with self._connection.stream(self._stub.Admit, keys) as call:
            answers = aiter(call)
            yield DeviceSession(self._connection, await rpc.first(answers), answers)


class DeviceSession:
    """One connection of a device. The controller limits the calls of its `fleet` to the device's scope."""

    def __init__(
        self, owner: Connection, admission: api.Admission, answers: AsyncIterator[api.Admission]
    ) -> None:
        self.device = device(admission.device)
        self.notice = admission.notice
        self.repositories = list(map(_repository, admission.device.repositories))
        self.removes_accounts = admission.device.removes_accounts
        self.fleet = AsyncFleet(connection=_DeviceConnection(owner, admission.ticket))
        self._answers = answers

    async def end(self) -> None:
        """Raises when the device is revoked, or the controller has gone."""
        with rpc.calling("the controller"):
            await anext(self._answers, None)


class _TicketedChannel:
    def __init__(self, channel: rpc.Channel, ticket: str) -> None:
        self._channel, self._ticket = channel, ticket

    def __getattr__(self, kind: str) -> Any:
        """Stubs ask for `unary_unary` and its three siblings."""
        make = getattr(self._channel, kind)
        return lambda path, **options: make(
            f"/device.{self._ticket}{path}", **options | {"_registered_method": False}
        )


class _DeviceConnection(Connection):
    """Shares the owner's channel."""

    def __init__(self, owner: Connection, ticket: str) -> None:
        super().__init__(owner.given_home, owner.notice)
        self._owner, self._ticket = owner, ticket

    @property
    def channel(self) -> rpc.Channel:
        return cast(rpc.Channel, _TicketedChannel(self._owner.channel, self._ticket))

    @contextlib.asynccontextmanager
    async def using(self) -> AsyncIterator[rpc.Channel]:
        async with self._owner.using():
            yield self.channel
