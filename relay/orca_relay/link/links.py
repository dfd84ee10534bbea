"""The controllers that are connected, each by one link.

A link's calls end with it, and a new link closes its controller's old one before its snapshot is
taken. So a start that is not in that snapshot never happened, and no longer can.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from google.protobuf.message import Message

from orca_machine import clock
from orca_machine.daemon import service
from orca_proto import rpc
from orca_proto.credit import Credit
from orca_proto.errors import Code, FleetError
from orca_proto.v1.hosts_pb2 import Vitals
from orca_proto.v1.relay_pb2 import FromRelay, ToRelay, Welcome
from orca_relay.link.feed import Feed

log = logging.getLogger(__name__)

# Controllers probe every 2 s. After two missed probes, another viewer may take a writer's terminal.
QUIET_SECONDS = 5.0
# After this much silence, the controller has given up on the link too.
DEAD_SECONDS = 10.0
# A controller this many messages behind is dropped, and starts again from a snapshot.
_BACKLOG = 50_000


class Link:
    def __init__(self, key: str, ssh_agent: str = "") -> None:
        self.key = key
        self.ssh_agent = ssh_agent
        self.outbox: asyncio.Queue[FromRelay | Iterator[FromRelay]] = asyncio.Queue()
        self.credit = Credit(lambda mark: self.send(FromRelay(mark=mark)))
        self.heard_at = clock.now()
        self.closed = False
        self._calls: set[asyncio.Task[Any]] = set()

    @property
    def silence(self) -> float:
        return clock.now() - self.heard_at

    def send(self, message: FromRelay) -> None:
        if self.outbox.qsize() > _BACKLOG:
            self.close()
        else:
            self.outbox.put_nowait(message)

    def close(self) -> None:
        self.closed = True
        for task in self._calls:
            task.cancel()

    @contextlib.contextmanager
    def serving(self) -> Iterator["Link"]:
        task = asyncio.current_task()
        assert task
        self._calls.add(task)
        try:
            yield self
        finally:
            self._calls.discard(task)


@dataclass
class Call:
    """The link that a call came by, and the way to answer it with a stream."""

    link: Link
    write: Callable[[Any], Awaitable[None]]

    @property
    def credit(self) -> Credit:
        return self.link.credit

    async def write_bulk(self, message: Message) -> None:
        """Waits for the link's credit first, so that keystrokes do not queue behind it."""
        await self.credit.spend(message.ByteSize())
        await self.write(message)


@dataclass
class Links:
    welcome: Welcome
    feed: Feed
    vitals: Callable[[], Vitals]
    # Is called with the open links, oldest first, whenever one opens or closes.
    changed: Callable[[list[Link]], None]
    # Set once a controller has its snapshot, or none has come in time. Slow start-up work waits for it.
    snapshot_sent: asyncio.Event = field(default_factory=asyncio.Event)
    _open: dict[str, Link] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self._open)

    def __iter__(self) -> Iterator[Link]:
        return iter(self._open.values())

    def hears(self, controller: str) -> bool:
        """Whether that controller is connected, and has not gone quiet."""
        return any(link.key.startswith(f"{controller}/") and link.silence < QUIET_SECONDS for link in self)

    def of(self, context: rpc.Context) -> contextlib.AbstractContextManager[Link]:
        """Runs a call as part of the link that it came by."""
        return self.named(str(dict(context.invocation_metadata() or ()).get(rpc.LINK_KEY)))

    def named(self, link_id: str) -> contextlib.AbstractContextManager[Link]:
        link = self._open.get(link_id)
        if link is None or link.closed:
            raise FleetError(Code.UNREACHABLE, "the request came over a link that has closed")
        return link.serving()

    async def watch(self, messages: AsyncIterator[ToRelay], context: rpc.Context) -> None:
        hello = (await rpc.first(messages)).hello
        for old in self._open.values():
            if old.key == hello.key:
                old.close()
        link = self._open[hello.link] = Link(hello.key, hello.ssh_agent)
        self.changed(list(self))
        link.send(FromRelay(welcome=self.welcome))
        link.credit.mark()
        link.outbox.put_nowait(self.feed.subscribe(link.send))
        log.info("link %s opened", hello.link)
        try:
            with link.serving():
                reading = _read(link, messages, self.vitals)
                await service.race(reading, _write(link, context, self.snapshot_sent))
        finally:
            self.feed.unsubscribe(link.send)
            del self._open[hello.link]
            link.close()
            self.changed(list(self))
            log.info("link %s closed", hello.link)


async def _write(link: Link, context: rpc.Context, snapshot_sent: asyncio.Event) -> None:
    while True:
        queued = await link.outbox.get()
        for message in [queued] if isinstance(queued, FromRelay) else queued:
            message.sent_at = time.time()
            await context.write(message)
            if message.snapshot.last:
                snapshot_sent.set()


async def _read(link: Link, messages: AsyncIterator[ToRelay], vitals: Callable[[], Vitals]) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(DEAD_SECONDS) as deadline:
            async for message in messages:
                if link.silence > DEAD_SECONDS:
                    return  # this machine slept, and what is queued behind this message is stale
                link.heard_at = clock.now()
                match message.WhichOneof("kind"):
                    case "probe":
                        deadline.reschedule(asyncio.get_running_loop().time() + DEAD_SECONDS)
                        link.send(FromRelay(vitals=vitals()))
                        link.send(FromRelay(probe_echo=message.probe))
                    case "mark":
                        link.send(FromRelay(mark_echo=message.mark))
                    case "mark_echo":
                        link.credit.echoed(message.mark_echo)
