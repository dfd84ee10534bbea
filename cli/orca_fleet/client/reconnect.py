"""Streams and long calls that outlast a lost connection.

After each failure, `recover` either raises to give up, or returns when it is time to try again.
"""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from typing import TypeVar

from orca_proto import rpc
from orca_proto.errors import NO_ANSWER, FleetError

_Item = TypeVar("_Item")
Recover = Callable[[FleetError], Awaitable[None]]

# Between tries for a host that is down. Each try makes the controller dial, so this bounds that too.
RETRY_SECONDS = 2.0
# After the loss of a connection that was working, which is likely to be back at once.
QUICK_RETRY_SECONDS = 0.1


async def wait_for_controller(error: FleetError) -> None:
    """Recovers from the loss of the controller, and from nothing else."""
    if not isinstance(error, rpc.ConnectionLost):
        raise error
    await asyncio.sleep(QUICK_RETRY_SECONDS)


async def stream(
    open_stream: Callable[[], AbstractAsyncContextManager[AsyncIterable[_Item]]], recover: Recover
) -> AsyncGenerator[_Item, None]:
    while True:
        try:
            async with open_stream() as items:
                async for item in items:
                    yield item
            return
        except FleetError as error:
            await recover(error)


async def call(attempt: Callable[[], Awaitable[_Item]], recover: Recover) -> _Item:
    while True:
        try:
            return await attempt()
        except FleetError as error:
            await recover(error)


class HostOutage:
    """Recovery for a stream from a host: always if it follows, and otherwise while each try gets further."""

    def __init__(
        self, notice: Callable[[str], None], *, follow: bool, host: str | None = None, patient: bool = False
    ) -> None:
        """`patient` reports each outage and waits in full, where the first try is otherwise made at once."""
        self._notice = notice
        self._follow = follow
        self._host = host
        self._patient = patient
        self._has_answered = False
        self._is_down = False

    def note_answer(self) -> None:
        if self._is_down and self._host:
            self._notice(f"{self._host} is back")
        self._has_answered, self._is_down = True, False

    async def recover(self, error: FleetError) -> None:
        if error.code not in NO_ANSWER or not (self._follow or self._has_answered):
            raise error
        if (self._follow or self._patient) and not self._is_down:
            self._notice(f"{error.message}; waiting for it")
            self._is_down = True
        await asyncio.sleep(
            QUICK_RETRY_SECONDS if self._has_answered and not self._patient else RETRY_SECONDS
        )
        self._has_answered = False
