"""One call to a relay about an agent."""

from collections.abc import Awaitable, Callable
from typing import Any

from google.protobuf.message import Message

from orca_controller.hosts.session import Session
from orca_proto.v1.agent_calls_pb2_grpc import RelayAgentsStub
from orca_proto.v1.relay_pb2 import Receipt

Method = Callable[[Any], Callable[..., Awaitable[Receipt]]]


async def call(session: Session, method: Method, order: Message) -> list[str]:
    """Returns the relay's notices, once our replica shows the effect."""
    await session.credit.spend(order.ByteSize())
    with session.calling():
        receipt = await method(RelayAgentsStub(session.channel))(order, metadata=session.metadata)
    await session.caught_up(receipt)
    return [f"{session.host}: {notice}" for notice in receipt.notices]
