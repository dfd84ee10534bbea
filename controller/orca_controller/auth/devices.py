"""The devices, and the controller's key, which never leaves it.

    invited -> paired     once, by whoever first shows its token
    invited -> expired    when nobody has in time
    any     -> revoked    by the owner; for good

A device proves itself with a box that only its own key could have made, around the keys of one
connection. So nothing that a gateway sees is of use for another.
"""

import hmac
import logging
import os
import secrets
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from nacl.exceptions import CryptoError
from nacl.public import Box, PrivateKey, PublicKey

from orca_controller.launching import grants
from orca_controller.launching.branches import project_of
from orca_controller.replicas.events import Events
from orca_controller.store import tables
from orca_controller.store.requests import Placement, Requests, conflict
from orca_controller.store.store import Store, upsert
from orca_machine.daemon.service import Changes
from orca_proto import rpc
from orca_proto.errors import Code, FleetError, unknown
from orca_proto.names import NAME_LIMIT, printable
from orca_proto.request_ids import REMEMBERED_SECONDS
from orca_proto.v1.launching_pb2 import LaunchGrant
from orca_proto.v1.model_pb2 import Empty
from orca_proto.v1.watching_pb2 import (
    SCOPE_LAUNCHER,
    SCOPE_VIEWER,
    ConnectionKeys,
    DeviceRecord,
    DeviceScope,
    DeviceView,
    Invitation,
    PairRequest,
)
from orca_proto.v1.workspace_pb2 import NewWorktree

log = logging.getLogger(__name__)

_TOKEN_BYTES = 16
# A link is a key to the fleet until it is used, and may lie in a terminal's scrollback.
_LONGEST_INVITATION = 86400
_PAIR_AGAIN = "`orca-fleet pair` makes a new link."
_ENDED = (DeviceView.DEVICE_EXPIRED, DeviceView.DEVICE_REVOKED)
_UNUSABLE_LINK = {
    DeviceView.DEVICE_EXPIRED: "this pairing link has expired",
    DeviceView.DEVICE_PAIRED: "this pairing link has already been used",
    DeviceView.DEVICE_REVOKED: "this pairing link has been revoked",
}


def standing(device: DeviceView, now: float) -> DeviceView.Standing.ValueType:
    if device.revoked_at:
        return DeviceView.DEVICE_REVOKED
    if device.paired_at:
        return DeviceView.DEVICE_PAIRED
    return DeviceView.DEVICE_EXPIRED if now >= device.expires_at else DeviceView.DEVICE_INVITED


def scope_name(device: DeviceView) -> str:
    return DeviceScope.Name(device.scope).removeprefix("SCOPE_").lower()


def revoked() -> FleetError:
    return FleetError(Code.NOT_ALLOWED, "this device has been revoked", _PAIR_AGAIN)


def _clean_name(name: str) -> str:
    return " ".join(printable(name).split())[:NAME_LIMIT]


class DeviceRegistry:
    def __init__(self, store: Store, events: Events, requests: Requests) -> None:
        self.changes = Changes()
        # The devices that are connected, by each connection's ticket.
        self.tickets: dict[str, DeviceView] = {}
        self._store = store
        self._events = events
        self._requests = requests
        self._records: dict[str, DeviceRecord] = {}
        self._key = PrivateKey.generate()
        # The address of the last gateway.
        self.gateway = ""

    @property
    def public_key(self) -> bytes:
        return bytes(self._key.public_key)

    async def load(self) -> None:
        store = self._store
        if rows := await store.read(tables.pairing.select()):
            self._key, self.gateway = PrivateKey(rows[0].secret), rows[0].gateway
        for row in await store.read(tables.devices.select()):
            record = DeviceRecord.FromString(row.record)
            ended = record.view.revoked_at or (0 if record.key else record.view.expires_at)
            if ended and time.time() - ended > REMEMBERED_SECONDS:
                store.write_soon(tables.devices.delete().where(tables.devices.c.id == row.id))
            else:
                self._records[row.id] = record
                if record.HasField("grant") and standing(record.view, time.time()) in _ENDED:
                    self._drop_grant(record)
                    await self._save(record)

    def views(self) -> list[DeviceView]:
        return sorted(
            (self.view(each.view) for each in self._records.values()), key=lambda each: each.invited_at
        )

    def view(self, device: DeviceView) -> DeviceView:
        connections = sum(each is device for each in self.tickets.values())
        view = DeviceView(standing=standing(device, time.time()), connections=connections)
        view.MergeFrom(device)
        grant = self.grant(device.id)
        view.repositories.extend(map(grants.view, grant.repositories))
        view.hosts.extend(grant.hosts)
        return view

    def grant(self, device_id: str) -> LaunchGrant:
        """It is empty for any device but a launcher."""
        return self._records.get(device_id, DeviceRecord()).grant

    async def note_branch(self, code: NewWorktree) -> bool:
        """Takes in the branch that the owner has started a job from. Returns whether a launcher has it."""
        found = [
            (record, source)
            for record in self._records.values()
            for source in record.grant.repositories
            if project_of(source).id == code.project.id and code.base_branch and not code.head
        ]
        if changed := [each for each in found if each[1].branches.get(code.base_branch) != code.commit]:
            for _, source in changed:
                source.branches[code.base_branch] = code.commit
            await self._save(*(record for record, _ in changed))
        return bool(changed)

    async def set_gateway(self, gateway: str) -> None:
        self.gateway = gateway
        await self._save()

    async def invite(self, request: PairRequest, hosts: Sequence[str]) -> Invitation:
        """`hosts` are those of a launcher."""
        if not 0 < request.seconds <= _LONGEST_INVITATION:
            raise FleetError(
                Code.BAD_INPUT, "a pairing link has to last more than 0s and at most 1d", "Change --expires."
            )
        device_id = self._requests.derive(request.request_id, "device")[:12]

        async def create(_: Placement) -> Empty:
            now, name = time.time(), _clean_name(request.name)
            view = DeviceView(
                id=device_id, name=name, scope=request.scope, invited_at=now, expires_at=now + request.seconds
            )
            view.removes_accounts = request.scope != SCOPE_VIEWER
            new = DeviceRecord(view=view, token=os.urandom(_TOKEN_BYTES))
            if request.scope == SCOPE_LAUNCHER:
                new.grant.CopyFrom(request.grant)
                new.grant.hosts[:] = hosts
            record = self._records.setdefault(device_id, new)
            if record.digest not in ("", rpc.digest(request)):  # up to version 0.2, only the record had it
                raise conflict(request.request_id)
            await self._save(record)
            return Empty()  # the token is a secret, so it is not stored with the request

        await self._requests.once(request.request_id, request, Empty, create)
        if not (record := self._records.get(device_id)):
            raise FleetError(Code.NOT_FOUND, "the link that this request made has gone", "Use a new id.")
        return Invitation(device=self.view(record.view), token=record.token, controller_key=self.public_key)

    async def revoke(self, text: str) -> DeviceView:
        record = self._find(text)
        self._mark_revoked(record, "")
        await self._save(record)
        return self.view(record.view)

    def prove_identity(self, keys: ConnectionKeys) -> bytes:
        """Proves to a page that this gateway speaks for the controller that it was paired with."""
        with _refusing_bad_keys():
            return bytes(Box(self._key, PublicKey(keys.page)).encrypt(bytes(PublicKey(keys.gateway))))

    async def identify(self, keys: ConnectionKeys) -> tuple[DeviceView, str]:
        """Returns the device. If it is let in although its token was refused, also returns why."""
        with _refusing_bad_keys():
            said = Box(self._key, PublicKey(keys.device)).decrypt(keys.sealed)
            connection = bytes(PublicKey(keys.page)) + bytes(PublicKey(keys.gateway))
        if not said.startswith(connection):
            raise _refusal("the device's proof was made for another connection")
        own = [each for each in self._records.values() if each.key == keys.device]
        known = next((each for each in own if not each.view.revoked_at), None)
        if not (token := said.removeprefix(connection)):
            if known:
                return known.view, ""
            raise _refusal(revoked().message if own else "this device is not paired")
        record = next(
            (each for each in self._records.values() if hmac.compare_digest(each.token, token)), None
        )
        if record is None:
            fault = "this pairing link is not known"
        elif (state := standing(record.view, time.time())) == DeviceView.DEVICE_INVITED:
            await self._pair(record, keys, known)
            return record.view, ""
        elif record is known:  # it missed our first answer, or has opened its own link again
            return record.view, ""
        else:
            fault = _UNUSABLE_LINK[state]
        refusal = _refusal(fault)
        if not known:
            raise refusal
        return known.view, refusal.message

    @contextmanager
    def connected(self, device: DeviceView) -> Iterator[str]:
        ticket = secrets.token_hex(16)
        self.tickets[ticket] = device
        self._mark_seen(device)
        try:
            yield ticket
        finally:
            del self.tickets[ticket]
            self._mark_seen(device)
            self.changes.announce()

    async def _pair(self, record: DeviceRecord, keys: ConnectionKeys, before: DeviceRecord | None) -> None:
        device = record.view
        record.key, device.paired_at = keys.device, time.time()
        device.name = device.name or _clean_name(keys.name)
        if before:
            self._mark_revoked(before, f", which has paired again as {device.id}")
        self._log_event("paired", device, f" as {scope_name(device)}")
        await self._save(record, *filter(None, [before]))

    def _mark_revoked(self, record: DeviceRecord, why: str) -> None:
        if not record.view.revoked_at:
            record.view.revoked_at = time.time()
            self._drop_grant(record)
            self._log_event("revoked", record.view, why)
            self.changes.announce()

    def _drop_grant(self, record: DeviceRecord) -> None:
        """It has the files and variables of orca-fleet.toml, which may be secrets."""
        if record.HasField("grant"):
            record.ClearField("grant")
            self._store.erase_removed()

    def _log_event(self, kind: str, device: DeviceView, more: str) -> None:
        detail = f"{device.id} ({device.name or 'unnamed'}){more}"
        log.info("%s the device %s", kind, detail)
        self._events.add(f"device.{kind}", "", detail)

    def _find(self, text: str) -> DeviceRecord:
        found = [
            each
            for each in self._records.values()
            if text and (each.view.id.startswith(text) or each.view.name == text)
        ]
        found = [each for each in found if standing(each.view, time.time()) not in _ENDED] or found[-1:]
        if len(found) > 1:
            which = ", ".join(each.view.id for each in found[:5])
            raise FleetError(
                Code.BAD_INPUT, f"{text!r} could mean several devices: {which}", "Give one's id."
            )
        if not found:
            names = (each.view.name for each in self._records.values())
            raise unknown("device", text, names, "`orca-fleet devices list` lists them.")
        return found[0]

    def _mark_seen(self, device: DeviceView) -> None:
        device.seen_at = time.time()
        record = self._records[device.id].SerializeToString()
        self._store.write_soon(*upsert(tables.devices, id=device.id, record=record))

    async def _save(self, *records: DeviceRecord) -> None:
        """Also saves the key, so that it is on disk before anybody relies on it."""
        statements = upsert(tables.pairing, id=1, secret=bytes(self._key), gateway=self.gateway)
        for record in records:
            statements += upsert(tables.devices, id=record.view.id, record=record.SerializeToString())
        await self._store.write(*statements)


def _refusal(why: str) -> FleetError:
    log.warning("refused a device: %s", why)
    return FleetError(Code.NOT_ALLOWED, why, _PAIR_AGAIN)


@contextmanager
def _refusing_bad_keys() -> Iterator[None]:
    try:
        yield
    except CryptoError:
        raise _refusal("its keys or its proof are not sound") from None
