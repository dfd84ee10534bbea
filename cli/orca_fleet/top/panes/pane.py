"""One pane: a job's terminal session, shown on an emulator of its own."""

import asyncio
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Any

from textual.geometry import Region

from orca_fleet.client.fleet import AsyncFleet
from orca_fleet.terminal import attach, console
from orca_fleet.terminal.chat import Chat
from orca_fleet.terminal.session import Session
from orca_fleet.top.panes import tokens
from orca_fleet.top.panes.outer import Outer
from orca_fleet.top.panes.picture import Picture
from orca_fleet.top.panes.screen import PaneScreen
from orca_fleet.views.rows import JobRow
from orca_proto import modes, rpc
from orca_proto.terminal_sizes import LEAST_AGENT_SIZE

# As `attach` reads them, and far below the largest message.
_KEYS_BYTES = 4096


@dataclass
class Surroundings:
    """What all panes share."""

    fleet: AsyncFleet
    outer: Outer
    predict: str
    detach_key: str
    # Runs work for as long as the app does, and lets a failure reach it.
    spawn: Callable[[Coroutine[Any, Any, None]], Callable[[], None]]
    # The pane has new rows, or something new to say in its title.
    painted: Callable[["Pane"], None]
    pass_on: Callable[[bytes], None]


class Pane:
    way_in = "Enter on it in the list takes over"

    def __init__(self, around: Surroundings, job_id: str, name: str, *, wake: bool) -> None:
        """With `wake`, a hibernated agent is resumed."""
        self._around, self._wake = around, wake
        self.way_out = f"{around.detach_key} goes to the list"
        self.job_id, self.name = job_id, name
        self.row: JobRow | None = None
        # The job that it showed before it went to one that needed the person.
        self.came_from: str | None = None
        self.ended = self.hibernated = False
        self.trouble = ""
        self.screen = PaneScreen(around.outer, self.reply, self._pass_on)
        self.picture = Picture(self.screen, lambda: around.painted(self))
        self._session: Session | Chat | None = None
        self._cancel: Callable[[], None] | None = None
        self._is_agent = False
        # What was typed before the session began.
        self._early = bytearray()

    @property
    def only_watches(self) -> bool:
        return bool(self._session and not self._session.typing and not self.ended)

    def size(self) -> tuple[int, int]:
        columns, rows = self.screen.terminal.size
        return columns, rows

    def write(self, data: bytes) -> None:
        self.screen.terminal.feed(data)
        self.picture.changed()

    def banner(self, text: str) -> None:
        picture = self.picture
        self.write(console.banner(text, picture.region.width or self.size()[0], picture.top))

    def place(self, region: Region) -> None:
        """An empty region hides it, and the job keeps its size. Its session begins when it is first shown."""
        if region == self.picture.region:
            return
        if region:
            self._fit(region)
        self.picture.place(region)
        if region and not self._cancel:
            self.connect()

    def connect(self, *, takeover: bool = False, wake: bool = False) -> None:
        self._leave()
        self.ended, self.trouble = False, ""
        self._cancel = self._around.spawn(self._run(takeover=takeover, wake=wake or self._wake))
        self._wake = False

    def follow(self, row: JobRow) -> None:
        """Takes the news of its job, or goes on with the job that has replaced it."""
        replaced, self.row, self.job_id = row.id != self.job_id, row, row.id
        if row.verdict != "exited":  # a job that is replaced gives up its name
            self.name = row.name
        if self._cancel and (replaced or (self.trouble and row.verdict == "live")):
            self.connect()
        self._note_agent(bool(row.agent) and row.mode != "structured")

    def close(self) -> None:
        self.picture.close()
        self._leave()

    def type(self, keys: bytes) -> None:
        if self.ended or self.trouble:
            return
        if not self._session:
            self._early += keys
            return
        for start in range(0, len(keys), _KEYS_BYTES):
            self._session.type(keys[start : start + _KEYS_BYTES])

    def reply(self, data: bytes) -> None:
        if self._session and not self.ended:
            self._session.reply(data)

    def set_focus(self, *, has_keys: bool) -> None:
        if has_keys != self.picture.has_keys:
            self.picture.has_keys = has_keys
            self.picture.changed()
            if self.screen.wants_focus:
                self.reply(tokens.FOCUS_IN if has_keys else tokens.FOCUS_OUT)

    def _pass_on(self, data: bytes) -> None:
        if data == b"\x07" or self.picture.has_keys:  # only the job that one works in may set the clipboard
            self._around.pass_on(data)

    def _note_agent(self, is_agent: bool) -> None:
        if is_agent != self._is_agent:
            self._is_agent = is_agent
            if region := self.picture.region:
                self._fit(region)
                self.picture.place(region)

    def _fit(self, region: Region) -> None:
        least = LEAST_AGENT_SIZE if self._is_agent else (1, 1)
        size = max(region.width, least[0]), max(region.height, least[1])
        if size != self.size():
            self.screen.terminal.resize(*size)
            if self._session:
                self._session.resize()

    def _leave(self) -> None:
        session, cancel, self._session, self._cancel = self._session, self._cancel, None, None

        async def after_last_keys() -> None:
            assert session and cancel
            await session.flush()
            cancel()

        if session and not self.ended and not self.trouble and session.typing:
            self._around.spawn(after_last_keys())
        elif cancel:
            cancel()

    async def _run(self, *, takeover: bool, wake: bool) -> None:
        around = self._around
        try:
            job = await around.fleet.job(self.job_id)
            if wake and job.hibernated:
                self.banner(f"waking {self.name}")
                job = await attach.awake(around.fleet, job)
                self._early.clear()  # it was typed at no screen
            self.job_id, self.name = job.id, self.name or job.name
            self._note_agent(bool(job.agent) and job.mode != "structured")
            self._session = session = attach.join(
                around.fleet, job, self, read_only=False, takeover=takeover, predict=around.predict
            )
            early, self._early = bytes(self._early), bytearray()
            self.type(early)
            await session.run()
            if session is self._session:
                self.ended = True
                self.write(modes.QUIET_INPUT + modes.END_UPDATE + b"\x1b[?25l")
                self.hibernated = (await around.fleet.job(job.id)).hibernated
        except asyncio.CancelledError:
            raise
        except Exception as error:  # one pane's failure leaves the others working
            if not self.ended:
                self.trouble = rpc.explain(error).message
                self._early.clear()
                self.banner(self.trouble)
        around.painted(self)
