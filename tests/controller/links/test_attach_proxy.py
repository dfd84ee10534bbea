"""The controller's part of an attach channel."""

import asyncio
import random
import tempfile
from pathlib import Path

from orca_controller.links.attach_proxy import attach_proxy
from orca_controller.links.local import LocalLink
from orca_proto.credit import Credit


def test_a_paste_stays_within_the_credit_and_the_keys_around_it_keep_their_order():
    pieces = [b"a", random.Random(0).randbytes(1_000_000), b"b", b"c"]
    got, ahead = bytearray(), []

    async def scenario(folder):
        marks, ended = asyncio.Queue(), asyncio.Event()
        credit = Credit(marks.put_nowait)

        async def relay(reader, writer):
            acknowledged = 0
            while data := await reader.read(1 << 20):
                got.extend(data)
                ahead.append((len(got) - acknowledged) / credit.window.size)
                while not marks.empty():
                    acknowledged = marks.get_nowait()
                    credit.echoed(acknowledged)
            writer.close()
            ended.set()

        far = str(folder / "relay")
        async with (
            await asyncio.start_unix_server(relay, far),
            attach_proxy(folder, LocalLink(), far, credit) as path,
        ):
            _, writer = await asyncio.open_unix_connection(path)
            for piece in pieces:
                writer.write(piece)
                await writer.drain()
            writer.close()
            await ended.wait()
            assert not path.exists()

    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(scenario(Path(folder)))

    assert got == b"".join(pieces) and max(ahead) <= 2
