"""The client's calls about paired devices, and a client that calls as one."""

import base64
import contextlib
import copy
from collections.abc import AsyncIterator
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any, Literal, cast
from urllib.parse import urlencode

from orca_fleet.client import convert
from orca_fleet.client.connection import Connection
from orca_fleet.client.fleet import AsyncFleet
from orca_proto import request_ids, rpc
from orca_proto.v1 import watching_pb2 as api
from orca_proto.v1.job_calls_pb2_grpc import ControllerStub
from orca_proto.v1.model_pb2 import Empty, Text
from orca_proto.v1.watching_pb2_grpc import DevicesStub

if TYPE_CHECKING:
    from orca_proto.v1.job_calls_pb2_grpc import ControllerAsyncStub


@dataclass(frozen=True, kw_only=True)
class Device:
    id: str
    name: str | None
    scope: Literal["viewer", "operator"]
    state: Literal["invited", "expired", "paired", "revoked"]
    # Open now.
    connections: int
    # Of its pairing link.
    expires_at: datetime | None
    paired_at: datetime | None
    seen_at: datetime | None
    revoked_at: datetime | None


def device(wire: api.DeviceView) -> Device:
    return Device(
        id=wire.id,
        name=wire.name or None,
        scope=convert.word(api.DeviceScope.Name(wire.scope)),
        state=convert.word(api.DeviceView.Standing.Name(wire.standing)),
        connections=wire.connections,
        expires_at=convert.time(wire.expires_at),
        paired_at=convert.time(wire.paired_at),
        seen_at=convert.time(wire.seen_at),
        revoked_at=convert.time(wire.revoked_at),
    )


def link(url: str, invitation: api.Invitation) -> str:
    """A browser sends no part of the fragment to any server."""
    key, token = (
        base64.urlsafe_b64encode(each).decode().rstrip("=")
        for each in (invitation.controller_key, invitation.token)
    )
    return f"{url}#{urlencode({'e': 'ws' + url.removeprefix('http'), 'k': key, 't': token}, safe=':/')}"


class Devices:
    def __init__(self, fleet: AsyncFleet) -> None:
        self._fleet = fleet
        self._ask = fleet.connection.ask

    async def invite(self, scope: str, name: str, seconds: float, request_id: str | None) -> api.Invitation:
        request = api.PairRequest(
            request_id=request_id or request_ids.generate(),
            scope=api.DeviceScope.Value(f"SCOPE_{scope.upper()}"),
            name=name,
            seconds=seconds,
        )
        return await self._ask(lambda channel: DevicesStub(channel).Pair(request))

    async def all(self) -> list[Device]:
        answer = await self._ask(lambda channel: DevicesStub(channel).ListDevices(Empty()))
        return list(map(device, answer.devices))

    async def revoke(self, name: str) -> Device:
        return device(await self._ask(lambda channel: DevicesStub(channel).RevokeDevice(Text(text=name))))

    async def announce(self, url: str) -> None:
        await self._ask(lambda channel: DevicesStub(channel).Announce(Text(text=url)))

    async def vouch(self, keys: api.ConnectionKeys) -> bytes:
        return (await self._ask(lambda channel: DevicesStub(channel).Vouch(keys))).sealed

    @contextlib.asynccontextmanager
    async def admitted(self, keys: api.ConnectionKeys) -> AsyncIterator["Visit"]:
        connection = self._fleet.connection
        await connection.greet()  # replaces a connection to a controller that has gone
        async with connection.using():
            call = DevicesStub(connection.channel).Admit(keys)
            try:
                answers = aiter(call)
                yield Visit(self._fleet, await rpc.first(answers), answers)
            finally:
                call.cancel()


class Visit:
    """One connection of a device. The controller holds what is asked of its `fleet` to its scope."""

    def __init__(
        self, owner: AsyncFleet, admission: api.Admission, answers: AsyncIterator[api.Admission]
    ) -> None:
        self.device = device(admission.device)
        self.notice = admission.notice
        self.fleet = copy.copy(owner)
        self.fleet.connection = _DeviceConnection(owner.connection, admission.ticket)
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
        vars(self).update(vars(owner))
        self._owner, self._ticket = owner, ticket

    @contextlib.asynccontextmanager
    async def using(self) -> AsyncIterator["ControllerAsyncStub"]:
        async with self._owner.using():
            yield ControllerStub(self.channel)

    @property
    def channel(self) -> rpc.Channel:
        return cast(rpc.Channel, _TicketedChannel(self._owner.channel, self._ticket))
