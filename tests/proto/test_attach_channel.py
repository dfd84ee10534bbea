"""Messages keep their order, whether a callback or a task handles them."""

import asyncio
import socket

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orca_proto.attach_channel import AttachChannel
from orca_proto.v1.model_pb2 import AttachInput


async def connected():
    ends = [AttachChannel(AttachInput), AttachChannel(AttachInput)]
    for end, raw in zip(ends, socket.socketpair(), strict=True):
        await asyncio.get_running_loop().create_unix_connection(lambda end=end: end, sock=raw)
    return ends


@given(st.lists(st.tuples(st.sampled_from([1, 2, 600, 300_001]), st.booleans()), max_size=20))
def test_each_message_arrives_once_and_in_order(steps):
    """The shortcut takes those of an even size."""
    sent = [bytes([number]) * size for number, (size, _) in enumerate(steps)]
    got = []

    async def send(ours):
        for keys, (_, pauses) in zip(sent, steps, strict=True):
            if not ours.send_at_once(AttachInput(keys=keys)):
                await ours.send(AttachInput(keys=keys))
            if pauses:
                await asyncio.sleep(0)
        ours.transport.close()

    async def scenario():
        ours, theirs = await connected()
        theirs.shortcut = lambda message: len(message.keys) % 2 == 0 and not got.append(message.keys)
        sending = asyncio.create_task(send(ours))
        async for message in theirs.messages():
            await asyncio.sleep(0)
            got.append(message.keys)
        await sending
        theirs.transport.close()

    asyncio.run(scenario())

    assert got == sent


def test_a_reader_that_stalls_holds_back_the_sender():
    async def scenario():
        ours, theirs = await connected()
        for _ in range(1000):
            ours.send_at_once(AttachInput(keys=bytes(100_000)))
            await asyncio.sleep(0)
        ours.transport.close()
        count = len([message async for message in theirs.messages()])
        theirs.transport.close()
        return count

    assert 0 < asyncio.run(scenario()) < 50


def test_an_error_in_the_shortcut_reaches_the_reader():
    async def scenario():
        ours, theirs = await connected()
        theirs.shortcut = lambda message: 1 / 0
        ours.send_at_once(AttachInput(keys=b"x"))
        with pytest.raises(ZeroDivisionError):
            await anext(theirs.messages())
        ours.transport.close(), theirs.transport.close()

    asyncio.run(scenario())
