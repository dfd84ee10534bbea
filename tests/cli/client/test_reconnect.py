"""How a transcript outlasts an outage of its host."""

import asyncio
import contextlib
from unittest.mock import AsyncMock

import pytest

from orca_fleet import FleetError
from orca_fleet.client import reconnect
from orca_fleet.client.fleet import AsyncFleet
from orca_proto.errors import Code
from orca_proto.v1.conversations_pb2 import Block, TranscriptPage

DOWN = FleetError(Code.UNREACHABLE, "big is down")


def transcript(home, monkeypatch, tries, *, follow):
    """Each try is a list of texts, which may end in an error. Returns the texts, notices and pauses."""
    notices, sleep = [], AsyncMock()
    fleet = AsyncFleet(home, on_notice=notices.append)

    async def pages():
        for item in tries.pop(0):
            if isinstance(item, FleetError):
                raise item
            yield TranscriptPage(blocks=[Block(text=item)])

    async def read():
        return [block.text async for block in fleet.transcript("a", follow=follow)]

    monkeypatch.setattr(fleet.connection, "stream", lambda *_: contextlib.nullcontext(pages()))
    monkeypatch.setattr(asyncio, "sleep", sleep)
    return asyncio.run(read()), notices, [call.args[0] for call in sleep.await_args_list]


def test_a_transcript_that_is_cut_says_so_and_gives_the_host_time_to_return(tmp_path, monkeypatch):
    texts, notices, pauses = transcript(tmp_path, monkeypatch, [["one", DOWN], ["two"]], follow=False)

    assert (texts, notices) == (["one", "two"], ["big is down; waiting for it"])
    assert pauses == [reconnect.RETRY_SECONDS]


def test_a_transcript_fails_once_a_try_gets_no_further(tmp_path, monkeypatch):
    with pytest.raises(FleetError, match="big is down"):
        transcript(tmp_path, monkeypatch, [["one", DOWN], [DOWN]], follow=False)


def test_a_followed_transcript_outlasts_every_outage_and_reports_each_once(tmp_path, monkeypatch):
    tries = [[DOWN], [DOWN], ["one", DOWN], ["two"]]

    texts, notices, _ = transcript(tmp_path, monkeypatch, tries, follow=True)

    assert (texts, notices) == (["one", "two"], ["big is down; waiting for it"] * 2)
