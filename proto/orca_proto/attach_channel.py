"""An Attach stream's messages on a plain socket, each after its length in four big-endian bytes.

gRPC hands every message between three threads at each of its four ends, which is most of a keystroke's
time. This is a second channel of the link, whose bytes the controller forwards without parsing them.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import TypeVar

from google.protobuf.message import Message

from orca_proto.credit import MOST_FRAME

_Message = TypeVar("_Message", bound=Message)

# A frame, with room to spare. A length above this is not from one of us.
BUFFER_BYTES = 4 * MOST_FRAME


async def send(writer: asyncio.StreamWriter, message: Message) -> None:
    """Raises ConnectionError once the other end has gone."""
    if writer.is_closing():
        raise ConnectionResetError
    data = message.SerializeToString()
    writer.write(len(data).to_bytes(4) + data)
    await writer.drain()


async def receive(reader: asyncio.StreamReader, kind: type[_Message]) -> AsyncIterator[_Message]:
    with contextlib.suppress(asyncio.IncompleteReadError, ConnectionError):
        while (length := int.from_bytes(await reader.readexactly(4))) <= BUFFER_BYTES:
            yield kind.FromString(await reader.readexactly(length))
