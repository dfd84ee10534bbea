"""Whether an agent's error is a usage limit, and when that resets, from the error's text."""

import contextlib
import re
from datetime import datetime, timedelta, tzinfo
from zoneinfo import ZoneInfo

from orca_relay.agents.status.agent_state import UsageLimit

_LIMIT = re.compile(r"(usage|rate|session|weekly|your)[ _]limit|limit reached|quota|\b429\b", re.IGNORECASE)
_WHEN = r"(?:resets?|try again|retry)\s+"
_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_AMOUNT = r"(\d{1,6}(?:\.\d+)?) ?([dhms])[a-z]*"
_AFTER = re.compile(rf"{_WHEN}(?:in|after) ((?:{_AMOUNT}[, ]*(?:and )?)+)", re.IGNORECASE)
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_AT = re.compile(
    rf"{_WHEN}(?:at )?(?:(?P<month>{'|'.join(_MONTHS)})\w* (?P<day>\d\d?)(?:\w\w)?,? "
    r"(?:(?P<year>\d{4}),? )?(?:at )?)?"
    r"(?P<hour>\d\d?)(?::(?P<minute>\d\d))?\s?(?P<half>[ap])m(?: \((?P<zone>\w[\w/+-]*)\))?",
    re.IGNORECASE,
)


def read(text: str, now: float, *, known: bool = False) -> UsageLimit:
    """With `known`, it is a limit whatever the text says."""
    text = " ".join(text.split())
    limit = UsageLimit(reached=known or bool(_LIMIT.search(text)))
    if limit.reached and (after := _AFTER.search(text)):
        parts = re.findall(_AMOUNT, after[1].lower())
        limit.resets_at = now + sum(float(amount) * _SECONDS[unit] for amount, unit in parts)
        limit.resets_by_host_clock = True
    elif limit.reached and (at := _AT.search(text)):
        with contextlib.suppress(ValueError, KeyError, OSError):  # no such day, or no such zone
            limit.resets_at = _next(at, now)
    return limit


def _next(at: re.Match[str], now: float) -> float:
    """A time with no zone is the host's. It is cut to the minute, so one may have only just passed."""
    zone: tzinfo | None = ZoneInfo(at["zone"]) if at["zone"] else None
    hour = int(at["hour"]) % 12 + (12 if at["half"].lower() == "p" else 0)
    then = datetime.fromtimestamp(now, zone).replace(
        hour=hour, minute=int(at["minute"] or 0), second=0, microsecond=0
    )
    if at["month"]:
        then = then.replace(
            int(at["year"] or then.year), _MONTHS.index(at["month"].lower()) + 1, int(at["day"])
        )
    if then.timestamp() + 60 < now and not at["year"]:
        then = then.replace(then.year + 1) if at["month"] else then + timedelta(days=1)
    return then.timestamp()
