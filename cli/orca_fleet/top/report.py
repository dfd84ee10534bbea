"""The report in the dashboard, and when it opens by itself."""

import contextlib
import time
from collections.abc import Awaitable

from orca_fleet.client.fleet import AsyncFleet
from orca_fleet.client.models.report import Report
from orca_fleet.render import report_text
from orca_fleet.top.dialog import FRAME_COLUMNS, Dialog
from orca_fleet.views import absence

_NOTE_SECONDS = 60.0
# It scrolls.
_MOST_LINES = 100


class ReportDialog(Dialog):
    def __init__(self, title: str, report: Report, columns: int) -> None:
        text = report_text.text(report, columns - FRAME_COLUMNS, _MOST_LINES)
        super().__init__(title, text, {"q": "", "enter": ""})


class Visits:
    """Keeps the time at which a dashboard was last open, as that of a file."""

    def __init__(self, fleet: AsyncFleet) -> None:
        self._fleet = fleet
        self._file = fleet.connection.paths.state / "top-seen"
        self._noted_at = 0.0

    def note(self) -> Awaitable[Report | None] | None:
        """Call it often. Once a minute, and after the machine has slept, it looks for what was missed."""
        now, last_seen = time.time(), None
        if abs(now - self._noted_at) < _NOTE_SECONDS:
            return None
        self._noted_at = now
        with contextlib.suppress(OSError):
            last_seen = self._file.stat().st_mtime
        with contextlib.suppress(OSError):
            self._file.touch()
        return absence.missed(self._fleet, last_seen)
