"""The pane for what is under the cursor: a job's screen, diff or transcript, or some text."""

import asyncio
import contextlib
import itertools
import re
from collections import deque
from collections.abc import Callable, Coroutine
from typing import Any

from rich.text import Text

from orca_fleet.client.fleet import AsyncFleet
from orca_fleet.render.conversation_text import PAGE_BLOCKS
from orca_fleet.top import lines
from orca_fleet.top.emulator import Emulator
from orca_fleet.top.panels import Panel
from orca_fleet.views import rows
from orca_fleet.views.blocks import block_row
from orca_fleet.views.changes import changes_of
from orca_fleet.views.mirror import Mirror, TerminalState
from orca_proto.errors import FleetError
from orca_proto.names import printable

VIEWS = ("screen", "diff", "transcript")
# A cursor that passes over jobs opens none of them.
_SETTLE_SECONDS = 0.08
# A busy screen is drawn at most this often.
_FRAME_SECONDS = 0.1
# A working job's diff is read again this often. Nothing tells of a change to a file.
_DIFF_SECONDS = 5.0
_BLANK = re.compile(r"(?:\s|\x1b\[[0-9;:]*m)*")


class Detail(Panel):
    def __init__(self, fleet: AsyncFleet) -> None:
        super().__init__("detail")
        self._fleet = fleet
        self._subject: object = None
        self._job: rows.JobRow | None = None
        self._view, self._remark = VIEWS[0], ""
        self._paragraphs: deque[list[Text]] = deque()

    def show_job(self, job: rows.JobRow, view: str) -> None:
        self._job, self._view = job, view
        # The view is opened again when its subject changes. So one that failed is tried again when the
        # job's host is back, and a diff is read again when the job's state changes.
        away = job.verdict == "unverifiable" and view != "screen"
        subject = (job.id, view, away, job.category if view == "diff" else None)
        if subject != self._subject:
            work = {"screen": self._screen, "diff": self._diff, "transcript": self._transcript}[view]
            self._begin(subject, work(job))
        self._update_title()

    def show_text(self, title: str, text: str) -> None:
        if (title, text) != self._subject:
            self._job = None
            self._begin((title, text), None)
            self.set_title(lines.title(title, "") if title else Text())
            self._show_plain(text)

    def on_resize(self) -> None:
        self._wrap()
        if self._job and self._view != "diff":
            self.scroll_end(animate=False, x_axis=False)

    def _begin(self, subject: object, work: Coroutine[Any, Any, None] | None) -> None:
        self._subject = subject
        self._remark = "opening" if work else ""
        self.workers.cancel_node(self)
        self._paragraphs = deque(maxlen=PAGE_BLOCKS)
        self.fill(0, lambda _: Text())
        self.scroll_home(animate=False, immediate=True)
        if work:
            self.run_worker(self._attempt(work))

    async def _attempt(self, work: Coroutine[Any, Any, None]) -> None:
        with contextlib.closing(work):
            await asyncio.sleep(_SETTLE_SECONDS)
            try:
                await work
            except FleetError as error:
                self._update_title("")
                self._show_plain(f"{error.message}\n{error.hint}")

    def _update_title(self, remark: str | None = None) -> None:
        if remark is not None:
            self._remark = rows.line(remark)
        if self._job:
            tabs = [
                Text(f" {number} {view} ", "bold reverse" if view == self._view else "dim")
                for number, view in enumerate(VIEWS, 1)
            ]
            remark = f" {self._remark} " if self._remark else ""
            self.set_title(Text.assemble((f" {self._job.name} ", "bold"), *tabs, (remark, "italic")))

    def _show_plain(self, text: str) -> None:
        self._paragraphs = deque([[Text(each) for each in printable(text).expandtabs(4).splitlines()]])
        self._wrap()

    def _wrap(self) -> None:
        if not self._paragraphs:
            return
        console, width = self.app.console, max(10, self.size.width - 1)
        wrapped = [part for block in self._paragraphs for each in block for part in each.wrap(console, width)]
        self._follow_end(len(wrapped), wrapped.__getitem__)

    def _follow_end(self, count: int, line: Callable[[int], Text], width: int = 0) -> None:
        at_end = self._job and self.scroll_y >= self.max_scroll_y
        self.fill(count, line, width)
        if at_end:
            self.scroll_end(animate=False, x_axis=False)

    async def _screen(self, job: rows.JobRow) -> None:
        emulator, news = Emulator(), asyncio.Event()

        async def take(output: bytes | TerminalState) -> None:
            if isinstance(output, TerminalState):
                emulator.resize(output.columns, output.rows)
                self._update_title(f"not current: {output.trouble}" if output.trouble else "")
            else:
                emulator.feed(output)
            news.set()

        def draw() -> None:
            painted = emulator.rows()
            while painted and _BLANK.fullmatch(painted[-1]):
                painted.pop()
            if len(painted) > self.size.height:  # agents leave much of a tall screen empty
                runs = itertools.groupby(painted, lambda row: bool(_BLANK.fullmatch(row)))
                painted = [row for blank, run in runs for row in ([""] if blank else run)]
            self._follow_end(len(painted), lambda y: emulator.styled(painted[y]), emulator.columns)

        async def keep_drawing() -> None:
            while await news.wait():
                news.clear()
                draw()
                await asyncio.sleep(_FRAME_SECONDS)

        drawing = asyncio.create_task(keep_drawing())
        try:
            await Mirror(self._fleet, job.id, take).run()
        finally:
            drawing.cancel()
        draw()

    async def _diff(self, job: rows.JobRow) -> None:
        while True:
            changes = await changes_of(self._fleet, job.id)
            self._update_title(changes.summary)
            shown = [(text.expandtabs(4), lines.DIFF_STYLES.get(kind, "")) for kind, text in changes.lines]
            width = lines.width_of([text for text, _ in shown])
            self.fill(len(shown), lambda y: Text.assemble(shown[y]), width)  # noqa: B023
            if job.category not in ("working", "live"):
                return
            await asyncio.sleep(_DIFF_SECONDS)

    async def _transcript(self, job: rows.JobRow) -> None:
        self._update_title("")
        due: asyncio.TimerHandle | None = None
        blocks = self._fleet.transcript(job.id, tail=PAGE_BLOCKS, follow=True)
        async with contextlib.aclosing(blocks):
            async for block in blocks:
                self._paragraphs.append(lines.block(block_row(block)))
                loop = asyncio.get_running_loop()
                if not due or due.when() <= loop.time():
                    due = loop.call_later(_FRAME_SECONDS, self._wrap)
