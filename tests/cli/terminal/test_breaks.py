"""What is typed while a terminal's stream is being opened again."""

import asyncio
import contextlib
import os
from types import SimpleNamespace

import pytest

from orca_fleet.client.attach_stream import AttachStream
from orca_fleet.terminal import attach
from orca_proto.v1.model_pb2 import ROLE_WRITER, AttachOutput, JobRecord, Paint


@pytest.mark.parametrize(
    ("silent", "long", "arrives"),
    [(False, False, b"during after"), (False, True, b"after"), (True, False, b"after")],
    ids=["a short break", "a long one", "after a silence"],
)
def test_keys_outlast_only_a_short_break_that_was_noticed_at_once(monkeypatch, silent, long, arrives):
    shown, received, streams = bytearray(), bytearray(), iter(range(2))

    def press(keys):
        with monkeypatch.context() as keyboard:
            keyboard.setattr(os, "read", lambda *_: keys)
            attachment._read_keys()

    async def send(message):
        received.extend(message.keys)
        return True

    async def frames(last):
        yield AttachOutput(role=ROLE_WRITER)
        yield AttachOutput(paint=Paint(last=True))
        if last:
            press(b"after")
            await attachment._outbox.join()
            yield AttachOutput(exited=JobRecord())

    @contextlib.asynccontextmanager
    async def opened(*_):
        if again := next(streams):
            press(b"during ")
            while long and b"is down" not in shown:
                await asyncio.sleep(0.01)
        yield AttachStream(send, frames(again))

    monkeypatch.setattr(attach, "attach", opened)
    monkeypatch.setattr(attach, "went_silent", lambda *_: asyncio.sleep(0, silent))
    monkeypatch.setattr(attach, "RETRY_SECONDS", 0)
    monkeypatch.setattr(attach, "_BREAK_SECONDS", 0.2 if long else 1000)
    monkeypatch.setattr(attach.console, "write", shown.extend)
    fleet, job = SimpleNamespace(connection=None), SimpleNamespace(id="id", host="big")
    attachment = attach.Attachment(fleet, job, read_only=False, takeover=False, detach_key="ctrl-\\")

    asyncio.run(attachment._keep_attached())

    assert received == arrives and (b"is down" in shown) == (silent or long)
