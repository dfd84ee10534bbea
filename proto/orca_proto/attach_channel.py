"""An Attach stream's messages on a plain socket, each after its length in four big-endian bytes.

gRPC hands every message between three threads at each of its four ends, which is most of a keystroke's
time. This is a second channel of the link, whose bytes the controller forwards without parsing them.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import TypeVar

from google.protobuf.message import Message

from orca_proto.credit import MOST_FRAME
from orca_proto.framed_socket import FramedSocket

_Message = TypeVar("_Message", bound=Message)

_LENGTH_BYTES = 4
# A frame, with room to spare. A length above this is not from one of us.
_MOST_BYTES = 4 * MOST_FRAME


def _take_messages(kind: type[_Message], buffer: bytearray) -> list[_Message]:
    messages = []
    while len(buffer) >= _LENGTH_BYTES:
        length = int.from_bytes(buffer[:_LENGTH_BYTES])
        if length > _MOST_BYTES:
            raise ConnectionAbortedError
        if len(buffer) < (end := _LENGTH_BYTES + length):
            break
        messages.append(kind.FromString(bytes(buffer[_LENGTH_BYTES:end])))
        del buffer[:end]
    return messages


def _framed(message: Message) -> bytes:
    data = message.SerializeToString()
    return len(data).to_bytes(_LENGTH_BYTES) + data


class AttachChannel(FramedSocket[_Message]):
    def __init__(
        self, kind: type[_Message], opened: Callable[["AttachChannel[_Message]"], None] = lambda _: None
    ) -> None:
        """`kind` is what it receives."""
        super().__init__(partial(_take_messages, kind), MOST_FRAME)
        self._opened = opened

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._opened(self)

    async def messages(self) -> AsyncIterator[_Message]:
        with contextlib.suppress(ConnectionAbortedError):
            async for message in self.frames():
                yield message

    async def send(self, message: Message) -> None:
        """Raises ConnectionError once the other end has gone."""
        await self.write(_framed(message))

    def send_at_once(self, message: Message) -> bool:
        """Says whether there was room for it."""
        if has_room := self.has_room:
            self.transport.write(_framed(message))
        return has_room
