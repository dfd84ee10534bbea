"""One page's connection: the handshake, the heartbeat, and its calls' frames.

    page     its key for this connection
    gateway  its own, in a box from the controller's key, which the page has from its pairing link
    page     sealed from here on: its device's key, and a proof that only the controller can read
    gateway  {"welcome"}, or {"closing"} with the error

A frame that does not open ends its connection, and no other.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass

import msgspec
from nacl.exceptions import CryptoError
from nacl.public import PrivateKey
from websockets.asyncio.server import ServerConnection
from websockets.exceptions import ConnectionClosed
from websockets.frames import CloseCode

from orca_fleet.client.devices import Device, Devices, DeviceSession, Repository
from orca_fleet.web.calls import Calls, error_fields
from orca_fleet.web.handovers import Handovers
from orca_fleet.web.sealing import GATEWAY, Seal
from orca_machine.daemon import service
from orca_proto import attachments
from orca_proto.errors import Code, FleetError
from orca_proto.prompts import PROMPT_LIMIT
from orca_proto.v1.watching_pb2 import ConnectionKeys

log = logging.getLogger(__name__)

# The largest frame before a device is known, and after: a prompt, with room for JSON's escapes.
HANDSHAKE_BYTES, DEVICE_BYTES = 1024, 2 * PROMPT_LIMIT
HANDSHAKE_SECONDS = 15.0
# The gateway beats and the page answers, as a hidden page's own timers hardly run.
BEAT_SECONDS = 15.0
_MISSED_BEATS = 2


class _Credentials(msgspec.Struct):
    device: bytes
    proof: bytes
    name: str = ""


@dataclass(frozen=True, kw_only=True)
class Welcome:
    welcome: Device
    # Why its pairing link was not taken, if it came in without needing one.
    notice: str
    now: float
    # Of the page's files. An open page that has another loads itself again.
    build: str
    repositories: list[Repository]
    removes_accounts: bool
    # The limits of attached files.
    file_bytes: int = attachments.SIZE_LIMIT
    most_files: int = attachments.MOST_FILES


@dataclass(frozen=True)
class Shared:
    """What all of a gateway's sessions use."""

    devices: Devices
    handovers: Handovers
    build: str


class _Session:
    def __init__(self, socket: ServerConnection, shared: Shared) -> None:
        self._shared = shared
        self.who = str(socket.remote_address[0])
        self._socket = socket
        self._seal: Seal | None = None
        self._sending = asyncio.Lock()
        self._missed = 0

    async def serve(self, on_authenticated: Callable[[], None]) -> None:
        devices = self._shared.devices
        async with contextlib.AsyncExitStack() as stack:
            async with asyncio.timeout(HANDSHAKE_SECONDS):
                visit = await stack.enter_async_context(devices.admitted(await self._handshake(devices)))
            on_authenticated()
            self._socket.protocol.max_message_size = DEVICE_BYTES
            self.who = f"{visit.device.id} ({visit.device.name}) at {self.who}"
            log.info("%s is connected as %s", self.who, visit.device.scope)
            stack.callback(log.info, "%s has gone", self.who)
            welcome = Welcome(
                welcome=visit.device,
                notice=visit.notice,
                now=time.time(),
                build=self._shared.build,
                repositories=visit.repositories,
                removes_accounts=visit.removes_accounts,
            )
            await self.send(welcome)
            await service.race(visit.end(), self._listen(visit), self._beat())

    async def send(self, message: object) -> None:
        async with self._sending:  # frames have to leave in the order of their counts
            if self._seal:
                await self._socket.send(self._seal.close(msgspec.json.encode(message)))

    async def _handshake(self, devices: Devices) -> ConnectionKeys:
        own, page = PrivateKey.generate(), await self._socket.recv(decode=False)
        seal = Seal(own, page, role=GATEWAY)
        keys = ConnectionKeys(page=page, gateway=bytes(own.public_key))
        await self._socket.send(await devices.vouch(keys))
        self._seal = seal
        said = msgspec.json.decode(await self._receive(), type=_Credentials)
        keys.device, keys.sealed, keys.name = said.device, said.proof, said.name
        return keys

    async def _receive(self) -> bytes:
        assert self._seal
        return self._seal.open(await self._socket.recv(decode=False))

    async def _listen(self, visit: DeviceSession) -> None:
        with contextlib.closing(Calls(visit, self._shared.handovers, self.send, self.who)) as calls:
            while True:
                frame = await self._receive()
                self._missed = 0
                await calls.take(frame)

    async def _beat(self) -> None:
        while True:
            await asyncio.sleep(BEAT_SECONDS)
            self._missed += 1
            if self._missed > _MISSED_BEATS:
                raise TimeoutError
            await asyncio.wait_for(self.send({"beat": True}), _MISSED_BEATS * BEAT_SECONDS)


async def run(socket: ServerConnection, shared: Shared, on_authenticated: Callable[[], None]) -> None:
    session = _Session(socket, shared)
    try:
        await session.serve(on_authenticated)
    except ConnectionClosed as closed:
        if closed.sent and closed.sent.code == CloseCode.MESSAGE_TOO_BIG:
            log.warning("refused %s: a frame is too large", session.who)
    except TimeoutError:
        log.warning("dropped %s: it has stopped answering", session.who)
        socket.transport.abort()
    except CryptoError:
        log.warning("refused %s: a frame is forged, replayed or out of order", session.who)
        await socket.close(CloseCode.POLICY_VIOLATION)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        log.warning("refused %s: a frame is not ours: %a", session.who, str(error)[:200])
        await socket.close(CloseCode.POLICY_VIOLATION)
    except FleetError as error:
        log.warning(
            "%s %s: %s", "refused" if error.code == Code.NOT_ALLOWED else "dropped", session.who, error
        )
        try:
            await asyncio.wait_for(session.send({"closing": error_fields(error)}), HANDSHAKE_SECONDS)
        except (ConnectionClosed, TimeoutError):
            socket.transport.abort()
