"""The relay's side of the zygote and of each holder."""

import asyncio
import marshal
import socket
import subprocess
from collections.abc import AsyncIterator
from pathlib import Path

from orca_machine import daemon
from orca_proto.errors import Code, FleetError
from orca_relay.holder import protocol
from orca_relay.holder.child import Spec
from orca_relay.holder.protocol import Kind, Outcome, frame
from orca_relay.jobs import cgroups

# A holder answers at once, unless it has been stopped or its disk hangs.
_RECEIPT_SECONDS = 10.0
# Keys for a holder that reads nothing are dropped past this.
_UNSENT_BYTES = 4 << 20


class HolderLink:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer
        self._receipts: dict[bytes, asyncio.Future[Outcome | None]] = {}

    @classmethod
    async def connect(cls, path: Path) -> "HolderLink":
        return cls(*await asyncio.open_unix_connection(str(path)))

    def send(self, kind: Kind, payload: bytes) -> None:
        if not self._writer.is_closing() and self._writer.transport.get_write_buffer_size() < _UNSENT_BYTES:
            self._writer.write(frame(kind, payload))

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

    async def frames(self) -> AsyncIterator[tuple[int, bytes]]:
        """Everything but receipts, until the holder closes the connection."""
        buffer = bytearray()
        try:
            while data := await self._reader.read(64 << 10):
                buffer += data
                for kind, payload in protocol.take_frames(buffer):
                    if kind != Kind.RECEIPT:
                        yield kind, payload
                    elif receipt := self._receipts.pop(payload[:-1], None):
                        receipt.set_result(Outcome(payload[-1]))
        except ConnectionError:
            pass
        finally:
            self._writer.close()
            while self._receipts:
                self._receipts.popitem()[1].set_result(None)


class Zygote:
    def __init__(self) -> None:
        self._process, self._requests = self._start()

    async def fork(self, spec: Spec) -> HolderLink:
        if spec.memory_limit:
            spec = spec._replace(cgroup=str(cgroups.for_job(Path(spec.folder).name)))
        ours, theirs = socket.socketpair()
        with theirs:
            if self._process.poll() is not None:
                self._requests.close()
                self._process, self._requests = self._start()
            await asyncio.to_thread(socket.send_fds, self._requests, [b"."], [theirs.fileno()])
        link = HolderLink(*await asyncio.open_unix_connection(sock=ours))
        link.send(Kind.SPEC, marshal.dumps(tuple(spec)))
        return link

    async def close(self) -> None:
        self._requests.close()
        await asyncio.to_thread(self._process.wait)

    @staticmethod
    def _start() -> tuple["subprocess.Popen[bytes]", socket.socket]:
        ours, theirs = socket.socketpair()
        with theirs:
            return subprocess.Popen(
                daemon.python_command("orca_relay.holder"), stdin=theirs.fileno(), env={}
            ), ours
