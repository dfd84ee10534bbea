"""Serves `attach` on a plain socket, without gRPC. Like a call, it belongs to a link and ends with it."""

import asyncio
import contextlib
import functools
from collections.abc import AsyncIterator
from pathlib import Path

from orca_machine.daemon.service import Tasks
from orca_proto import attach_channel, rpc
from orca_proto.errors import FleetError
from orca_proto.v1.model_pb2 import AttachInput, AttachOutput
from orca_relay.jobs.table import Jobs
from orca_relay.link.links import DEAD_SECONDS, Links
from orca_relay.terminal.viewer import Viewer


async def listen(path: Path, links: Links, jobs: Jobs, tasks: Tasks) -> asyncio.Server:
    async def attach(messages: AsyncIterator[AttachInput], writer: asyncio.StreamWriter) -> None:
        send = functools.partial(attach_channel.send, writer)
        try:
            async with asyncio.timeout(DEAD_SECONDS):
                request = (await rpc.first(messages)).open
            with links.named(request.link) as link:
                await Viewer((await jobs.started(request.job)).terminal, link, request, send).serve(messages)
        except FleetError as error:
            await send(AttachOutput(error=rpc.to_wire(error)))

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(ConnectionError, TimeoutError):
            await attach(attach_channel.receive(reader, AttachInput), writer)

    def accepted(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        tasks.optional("an attach channel", serve(reader, writer))

    return await asyncio.start_unix_server(accepted, str(path), limit=attach_channel.BUFFER_BYTES)
