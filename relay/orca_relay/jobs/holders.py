"""The relay's side of the zygote and of each holder."""

import asyncio
import contextlib
import marshal
import socket
import subprocess
from collections import deque
from collections.abc import AsyncIterator, Callable
from pathlib import Path

from orca_machine.daemon import lifecycle
from orca_proto.errors import Code, FleetError
from orca_proto.framed_socket import FramedSocket
from orca_relay.holder import protocol
from orca_relay.holder.child import Spec
from orca_relay.holder.protocol import Kind, Outcome, frame
from orca_relay.jobs import cgroups

# A holder answers at once, unless it has been stopped or its disk hangs.
_RECEIPT_SECONDS = 10.0
# Input for a holder that has stopped reading is dropped past this.
_UNSENT_BYTES = 4 << 20
# Its frames are short, and each job has such a buffer.
_READ_BYTES = 2 << 10

_Frame = tuple[int, bytes]


class HolderLink:
    def __init__(self, connection: FramedSocket[_Frame]) -> None:
        self._connection = connection
        self._transport = connection.transport
        self._receipts: dict[bytes, asyncio.Future[Outcome | None]] = {}

    @classmethod
    async def connect(cls, place: Path | socket.socket) -> "HolderLink":
        connection, loop = FramedSocket(protocol.take_frames, _READ_BYTES), asyncio.get_running_loop()
        if isinstance(place, socket.socket):
            await loop.create_unix_connection(lambda: connection, sock=place)
        else:
            await loop.create_unix_connection(lambda: connection, str(place))
        return cls(connection)

    def send(self, kind: Kind, payload: bytes) -> None:
        if not self._transport.is_closing() and self._transport.get_write_buffer_size() < _UNSENT_BYTES:
            self._transport.write(frame(kind, payload))

    async def deliver(self, kind: Kind, sender: bytes, data: bytes) -> Outcome:
        """Sends the only message of `sender`, and waits for its receipt."""
        number = protocol.NUMBER.pack(sender, 1, True)
        receipt = self._receipts[number] = asyncio.get_running_loop().create_future()
        self.send(kind, number + data)
        await asyncio.wait([receipt], timeout=_RECEIPT_SECONDS)
        self._receipts.pop(number, None)
        outcome: Outcome | None = receipt.result() if receipt.done() else None
        if outcome is None:
            raise FleetError(Code.OUTCOME_UNKNOWN, "the job's holder did not confirm it")
        return outcome

    async def frames(self, shortcut: Callable[[_Frame], bool] | None = None) -> AsyncIterator[_Frame]:
        """Yields every frame but receipts and those that `shortcut` takes, until the holder closes."""
        self._connection.shortcut = shortcut
        try:
            async for kind, payload in self._connection.frames():
                if kind != Kind.RECEIPT:
                    yield kind, payload
                elif receipt := self._receipts.pop(payload[:-1], None):
                    receipt.set_result(Outcome(payload[-1]))
        finally:
            self._transport.close()
            while self._receipts:
                self._receipts.popitem()[1].set_result(None)


class _ZygoteProcess:
    """Our copy of a socket stays open until the zygote has said that it has its own.

    XNU's garbage collector closes a socket whose only reference is in a message in transit.
    """

    def __init__(self) -> None:
        self._requests, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                lifecycle.python_command("orca_relay.holder"), stdin=theirs.fileno(), env={}
            )
        self._in_transit: deque[socket.socket] = deque()
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(self._requests.fileno(), self._read_receipts)

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    async def hand_over(self, end: socket.socket) -> None:
        """Sends `end` to the zygote, and takes care of closing it. Calls must not overlap."""
        self._in_transit.append(end)
        try:
            await asyncio.to_thread(socket.send_fds, self._requests, [b"."], [end.fileno()])
        except OSError:
            if end in self._in_transit:
                self._in_transit.remove(end)
            end.close()
            raise

    async def close(self) -> None:
        with contextlib.suppress(OSError):  # on macOS, once the zygote has gone
            self._requests.shutdown(socket.SHUT_WR)
        await asyncio.to_thread(self._process.wait)
        self._stop_reading()
        self._requests.close()

    def _read_receipts(self) -> None:
        try:
            receipts = self._requests.recv(4096)
        except ConnectionError:
            receipts = b""
        for _ in receipts:
            self._in_transit.popleft().close()
        if not receipts:
            self._stop_reading()

    def _stop_reading(self) -> None:
        self._loop.remove_reader(self._requests.fileno())
        while self._in_transit:
            self._in_transit.popleft().close()


class Zygote:
    def __init__(self) -> None:
        self._process = _ZygoteProcess()
        self._sending = asyncio.Lock()

    async def fork(self, spec: Spec) -> HolderLink:
        if spec.memory_limit:
            spec = spec._replace(cgroup=str(cgroups.for_job(Path(spec.folder).name)))
        async with self._sending:
            if not self._process.is_running:
                ended, self._process = self._process, _ZygoteProcess()
                await ended.close()
            ours, theirs = socket.socketpair()
            await self._process.hand_over(theirs)
        link = await HolderLink.connect(ours)
        link.send(Kind.SPEC, marshal.dumps(tuple(spec)))
        return link

    async def close(self) -> None:
        await self._process.close()
