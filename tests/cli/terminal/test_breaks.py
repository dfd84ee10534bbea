"""What is typed while a terminal's stream is being opened again."""

import asyncio
import contextlib
from types import SimpleNamespace

import pytest

from orca_fleet.client.attach_stream import AttachStream
from orca_fleet.terminal import session
from orca_proto.v1.model_pb2 import ROLE_WRITER, AttachOutput, JobRecord, Paint


@pytest.mark.parametrize(
    ("silent", "long", "arrives"),
    [(False, False, b"during after"), (False, True, b"after"), (True, False, b"after")],
    ids=["a short break", "a long one", "after a silence"],
)
def test_keys_outlast_only_a_short_break_that_was_noticed_at_once(monkeypatch, silent, long, arrives):
    shown, received, streams = bytearray(), bytearray(), iter(range(2))

    async def send(message):
        received.extend(message.keys)
        return True

    async def frames(last):
        yield AttachOutput(role=ROLE_WRITER)
        yield AttachOutput(paint=Paint(last=True))
        if last:
            joined.type(b"after")
            await joined.flush()
            yield AttachOutput(exited=JobRecord())

    @contextlib.asynccontextmanager
    async def opened(*_):
        if again := next(streams):
            joined.type(b"during ")
            while long and b"is down" not in shown:
                await asyncio.sleep(0.01)
        yield AttachStream(send, frames(again))

    monkeypatch.setattr(session, "attach", opened)
    monkeypatch.setattr(session, "went_silent", lambda *_: asyncio.sleep(0, silent))
    monkeypatch.setattr(session, "RETRY_SECONDS", 0)
    monkeypatch.setattr(session, "_BREAK_SECONDS", 0.2 if long else 1000)
    display = SimpleNamespace(
        size=lambda: (80, 24), write=shown.extend, banner=lambda text: shown.extend(text.encode()), way_out=""
    )
    fleet = SimpleNamespace(connection=None)
    joined = session.Session(fleet, "id", "big", display, read_only=False, takeover=False)

    asyncio.run(joined.run())

    assert received == arrives and (b"is down" in shown) == (silent or long)
