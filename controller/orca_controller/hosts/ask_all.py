"""Asking many hosts at once. One that cannot answer is named, and does not hold up the others."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Sequence
from typing import Generic, NamedTuple, TypeVar

from orca_controller.hosts.host import Host
from orca_controller.hosts.session import Session
from orca_proto.errors import Code, FleetError

_Answer = TypeVar("_Answer")

# The request itself is wrong, so every host would say the same.
CALLERS_MISTAKES = (Code.BAD_INPUT, Code.NOT_FOUND)
# For a host that is down to be dialled once more.
_DIAL_SECONDS = 3.0


class Replies(NamedTuple, Generic[_Answer]):
    answers: dict[Host, _Answer]
    failures: dict[Host, FleetError]

    @property
    def uncovered(self) -> dict[str, str]:
        """Why each host gave no answer, by its name."""
        return {host.name: error.message for host, error in self.failures.items()}


async def ask_all(
    hosts: Sequence[Host],
    ask: Callable[[Host, Session], Awaitable[_Answer]],
    *,
    dial: bool = False,
    seconds: float | None = None,
    fatal: Collection[Code] = (),
) -> Replies[_Answer]:
    """With `dial`, a host that is down is dialled first. An error with a code in `fatal` is raised.

    Without `seconds`, a host is waited for until its link is found dead.
    """

    async def ask_one(host: Host) -> _Answer | FleetError:
        try:
            async with asyncio.timeout(seconds):
                return await ask(host, await host.reach(_DIAL_SECONDS) if dial else host.current_session())
        except TimeoutError:
            return FleetError(Code.TIMEOUT, f"it did not answer within {seconds:g} s")
        except FleetError as error:
            if error.code in fatal:
                raise
            return error

    replies = Replies[_Answer]({}, {})
    for host, reply in zip(hosts, await asyncio.gather(*map(ask_one, hosts)), strict=True):
        if isinstance(reply, FleetError):
            replies.failures[host] = reply
        else:
            replies.answers[host] = reply
    return replies
