"""Limits on connections that have not authenticated yet. Those that have are never counted."""

import logging
from collections import Counter

log = logging.getLogger(__name__)

# Open at once. A browser opens six for a page, and behind a proxy all browsers share an address.
_MOST_FROM_ONE, _MOST = 32, 256
# An address has this many tries at a handshake, and gets one back each interval, or when it succeeds.
TRIES, TRY_SECONDS = 20, 2.0
# An address that is being refused is logged this often.
_LOG_SECONDS = 60.0
# Past this, the addresses that were heard from longest ago are forgotten.
_MOST_ADDRESSES = 4096


def _remember(table: dict[str, float], address: str, value: float) -> None:
    table.pop(address, None)
    table[address] = value
    if len(table) > _MOST_ADDRESSES:
        del table[next(iter(table))]


class RateLimit:
    def __init__(self) -> None:
        self._open: dict[object, str] = {}
        # When each address will have all its tries again.
        self._refilled_at: dict[str, float] = {}
        self._logged_at: dict[str, float] = {}

    def enter(self, connection: object, address: str, now: float) -> bool:
        if len(self._open) >= _MOST or Counter(self._open.values())[address] >= _MOST_FROM_ONE:
            return self._refuse(address, now, "too many connections are open")
        self._open[connection] = address
        return True

    def leave(self, connection: object) -> None:
        self._open.pop(connection, None)

    def may_try(self, address: str, now: float) -> bool:
        refilled_at = max(now, self._refilled_at.get(address, now)) + TRY_SECONDS
        if refilled_at - now > TRIES * TRY_SECONDS:
            return self._refuse(address, now, "too many tries")
        _remember(self._refilled_at, address, refilled_at)
        return True

    def authenticated(self, connection: object) -> None:
        if (address := self._open.pop(connection, None)) in self._refilled_at:
            self._refilled_at[address] -= TRY_SECONDS

    def _refuse(self, address: str, now: float, why: str) -> bool:
        if now - self._logged_at.get(address, -_LOG_SECONDS) >= _LOG_SECONDS:
            _remember(self._logged_at, address, now)
            log.warning("refused %s: %s", address, why)
        return False
