"""Whether the user has been away, so that the dashboard and the page open on the report."""

import time

from orca_fleet.client.fleet import AsyncFleet
from orca_fleet.client.models.report import Report

# Shorter than a meeting. The page has the same figure.
ABSENCE_SECONDS = 3600.0


async def missed(fleet: AsyncFleet, last_seen: float | None) -> Report | None:
    """The report, if something has ended during an absence. On a first visit, that is anything not recent."""
    now = time.time()
    if last_seen and now - last_seen < ABSENCE_SECONDS:
        return None
    report = await fleet.report(since=now - last_seen if last_seen else None)
    ends = [each.at.timestamp() for each in (*report.finished, *report.failed) if each.at]
    return report if any(last_seen or now - at > ABSENCE_SECONDS for at in ends) else None
