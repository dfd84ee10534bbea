"""What the relay has to tell each controller. A mail is written with the step that it tells of, and goes
only once that controller has it on its own disk. Each order makes a bounded number."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable

from orca_machine.daemon.service import Changes
from orca_proto.v1.plans_pb2 import Mail, Mails
from orca_relay.alerts import noticing
from orca_relay.alerts.alerts import Alerts
from orca_relay.store.store import Statement, Store

# Small enough for a slow link, with the longest summaries.
_BATCH = 50
# Each batch costs both ends a commit, so mail that comes thick is gathered.
_GATHER_SECONDS = 0.1
# One at a time falls behind the tasks that run side by side, and their worktrees pile up.
_TIDIED_AT_ONCE = 8


class Mailbox:
    def __init__(self, store: Store, alerts: Alerts) -> None:
        self._store = store
        self._alerts = alerts
        self._changes = Changes()
        self._posted = 0
        self._tidying = asyncio.Semaphore(_TIDIED_AT_ONCE)

    async def post(self, controller: str, mails: list[Mail], *statements: Statement, task: str = "") -> None:
        """`task` names what the first mail is about, where a person may have to be alerted to it."""
        query = "INSERT INTO mail (controller, mail) VALUES (?, ?)"
        async with self._alerts.sending(
            noticing.of_task(task, mails[0], time.time()) if task else []
        ) as alerts:
            await self._store.write(
                *statements, *alerts, *((query, [controller, mail.SerializeToString()]) for mail in mails)
            )
        self._posted += 1
        self._changes.announce()

    async def follow(self, controller: str, after: int) -> AsyncIterator[Mails]:
        while True:
            posted, mails = self._posted, await self._read(controller, "sequence > ?", after)
            after = mails[-1].sequence if mails else after
            yield Mails(mails=mails, last=len(mails) < _BATCH)
            if len(mails) < _BATCH:
                await asyncio.sleep(_GATHER_SECONDS * (len(mails) > 1))
                await self._changes.until(lambda: self._posted > posted)  # noqa: B023

    async def acknowledge(
        self, controller: str, sequence: int, tidy: Callable[[Mail], Awaitable[None]]
    ) -> None:
        async def tidy_in_turn(mail: Mail) -> None:
            async with self._tidying:
                await tidy(mail)

        while mails := await self._read(controller, "sequence <= ?", sequence):
            await asyncio.gather(*(tidy_in_turn(mail) for mail in mails))
            query = "DELETE FROM mail WHERE controller = ? AND sequence <= ?"
            await self._store.write((query, [controller, mails[-1].sequence]))

    async def _read(self, controller: str, condition: str, sequence: int) -> list[Mail]:
        query = (
            f"SELECT sequence, mail FROM mail WHERE controller = ? AND {condition} ORDER BY sequence LIMIT ?"
        )
        mails = []
        for number, stored in await self._store.read(query, controller, sequence, _BATCH):
            mails.append(Mail.FromString(stored))
            mails[-1].sequence = number
        return mails
