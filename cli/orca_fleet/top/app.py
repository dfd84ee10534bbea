"""The dashboard's screen: what it shows of the overview, and which key does what."""

import asyncio
import contextlib
from abc import abstractmethod
from collections.abc import Awaitable, Callable
from typing import Any, ClassVar

from rich.text import Text
from textual import events
from textual.app import App, ComposeResult
from textual.binding import BindingType
from textual.containers import Container
from textual.widgets import Input, Static

from orca_fleet.client.fleet import AsyncFleet
from orca_fleet.client.models.jobs import Job
from orca_fleet.client.models.report import Report
from orca_fleet.top import keys, lines, too_small
from orca_fleet.top.actions import Actions
from orca_fleet.top.asking import Asking, Work
from orca_fleet.top.detail import VIEWS, Detail
from orca_fleet.top.dialog import Dialog, Modal, key_line
from orca_fleet.top.lists import Lists
from orca_fleet.top.merging import Merging
from orca_fleet.top.operations import Operations
from orca_fleet.top.panels import CursorList, priority_bindings
from orca_fleet.top.removing import Removing
from orca_fleet.top.report import ReportDialog, Visits
from orca_fleet.top.starting import Starting
from orca_fleet.views import rows
from orca_fleet.views.overview import Change, Overview
from orca_proto.errors import FleetError

# A job that has started is in the overview at once, unless the controller has just been lost.
_LISTING_SECONDS = 2.0


class _Line(Static):
    def put(self, text: Text) -> None:
        if text != self.content:
            self.update(text, layout=False)


class Top(App[None]):
    CSS_PATH = "top.tcss"
    ENABLE_COMMAND_PALETTE = False
    AUTO_FOCUS = "#jobs"
    HORIZONTAL_BREAKPOINTS = [(0, "-narrow"), (150, "-wide")]  # noqa: RUF012
    VERTICAL_BREAKPOINTS = [(0, "-short"), (34, "-tall")]  # noqa: RUF012
    BINDINGS: ClassVar[list[BindingType]] = priority_bindings(keys.ACTIONS)

    def __init__(self, fleet: AsyncFleet, **app_options: Any) -> None:
        super().__init__(ansi_color=True, **app_options)
        self.theme, self.animation_level = "ansi-dark", "none"
        self.overview = Overview(fleet)
        self.asking = Asking(self, self._show_activity)
        self._operations = Operations(fleet, self.asking, self._show_activity)
        self.actions = Actions(fleet, self.asking, self._operations)
        self._starting = Starting(fleet, self.overview, self.asking, self._operations, self._open_new)
        self._merging = Merging(fleet, self.asking, self._operations)
        self._removing = Removing(fleet, self.asking, self._operations)
        # Set when the jobs have changed, or what has the keys.
        self._news = asyncio.Event()
        self._fleet, self._visits = fleet, Visits(fleet)
        self._rows = self.overview.jobs
        self._view = VIEWS[0]
        self._keys, self._lists = _Line(id="keys"), Lists(self.overview)
        self.jobs_list = self._lists.jobs
        self._detail = Detail(fleet)
        self._filter = Input(
            id="filter", select_on_focus=False, placeholder="a name, host, agent, state or some words"
        )
        self._filter.cursor_blink = False

    def compose(self) -> ComposeResult:
        with Container(id="body"):
            yield self._lists
            yield self._detail
        yield self._filter
        yield self._keys

    def on_mount(self) -> None:
        self.run_worker(self._follow())
        self.screen_change_signal.subscribe(self, self._screen_changed)

    def on_resize(self) -> None:
        self.call_later(self._fit)

    def _fit(self) -> None:
        too_small.check(self, *self.size)
        self.show_keys()

    def _screen_changed(self, _: object) -> None:
        too_small.check(self, *self.size)
        self._news.set()

    async def on_event(self, event: events.Event) -> None:
        if (
            isinstance(event, events.Key | events.MouseDown)
            and not event.is_forwarded
            and not self.has_dialog
        ):
            self.asking.is_waiting = False
        await super().on_event(event)

    @property
    def has_dialog(self) -> bool:
        return isinstance(self.screen, Modal)

    @abstractmethod
    async def open_job(self, job_id: str) -> None:
        """Puts the person in a job's terminal. A job that has only just started may have no row yet."""

    def choose_job(self, job_id: str) -> None:
        """Moves the cursor to a job, wherever it is."""
        self.action_reset_view()
        self.jobs_list.reveal(job_id)

    def next_needing(self, after: str | None) -> rows.JobRow | None:
        """Of the jobs that need the person, the one that follows the job `after`, or else the first."""
        needing = sorted(
            (row for row in self._rows.values() if row.category in rows.NEEDS_USER), key=lambda row: row.order
        )
        ids = [row.id for row in needing]
        return needing[(ids.index(after) + 1) % len(ids) if after in ids else 0] if ids else None

    def overview_changed(self, change: Change) -> None:
        """For a subclass. The lists already show the change."""

    @property
    def has_preview(self) -> bool:
        """A preview that something else has replaced asks its host for nothing."""
        return True

    def key_hints(self) -> dict[str, str]:
        """The keys that matter now, the most useful first. One with no label is not shown."""
        response, is_busy = self._response(), bool(self.asking.notes or self._operations.running)
        return keys.hints(self._lists, response[0] if response else "", is_busy=is_busy)

    def show_keys(self) -> None:
        self._keys.put(key_line(self.key_hints(), self.size.width - 2))

    def help_text(self) -> str:
        return keys.HELP

    async def _follow(self) -> None:
        async with contextlib.aclosing(self.overview.follow()) as changes:
            self._take(await anext(changes), first=True)
            async for change in changes:
                self._take(change, first=False)

    def _take(self, change: Change, *, first: bool) -> None:
        """The controller's heartbeat arrives here too, as an empty change, which updates the ages."""
        self._lists.take(change, first=first)
        if change.jobs:
            self._news.set()
            for shell in self._starting.take_ended_shells():
                self.run_worker(self._forget(shell))
        self.show_chosen()
        self.overview_changed(change)
        if not self.overview.trouble and (looking := self._visits.note()):
            self.run_worker(self._show_missed(looking))

    async def _show_missed(self, looking: Awaitable[Report | None]) -> None:
        with contextlib.suppress(FleetError):
            if (report := await looking) and not self.has_dialog:
                await self.push_screen(ReportDialog("While you were away", report, self.size.width))

    async def _forget(self, shell: str) -> None:
        with contextlib.suppress(FleetError):  # it then stays listed
            await self._fleet.remove_if_alone(shell)

    async def _open_new(self, job: Job) -> None:
        self.run_worker(self._open_when_free(job.id))

    async def _open_when_free(self, job_id: str) -> None:
        """Once it is listed, and nothing is being typed: the person may be starting the next one."""

        async def until(condition: Callable[[], bool]) -> None:
            while not condition():
                self._news.clear()
                await self._news.wait()

        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(until(lambda: job_id in self._rows), _LISTING_SECONDS)
        await until(lambda: not self.has_dialog and self.focused is not self._filter)
        await self.open_job(job_id)

    def _show_activity(self) -> None:
        notes, running = self.asking.notes, self._operations.running
        self._lists.show_activity([each.text for each in notes], [each.line for each in running])
        self.show_keys()

    @property
    def chosen_job(self) -> rows.JobRow | None:
        return self._lists.job

    def _response(self) -> tuple[str, Callable[[], Awaitable[str | None]]] | None:
        """What `a` does to the item under the cursor: its label, and the action."""
        message, task, job = self._lists.message, self._lists.chosen_task, self.chosen_job
        if message and message.takes_reply:
            return "reply", lambda: self.actions.reply(message)
        if message and (refused := message.refused):
            return "allow", lambda: self.actions.allow(message.task, refused)
        if task and task.state == "gated":
            return "approve", lambda: self.actions.decide(task)
        if job and job.question:
            return "answer", lambda: self.actions.answer(job)
        if job and not message and (work := job.work) and work.has_conflict and work.has_agent:
            return "resolve", lambda: self._merging.sync(work)
        if job and not message and (latest := job.refused):
            return "allow", lambda: self.actions.allow(job.name, latest)
        return None

    def show_chosen(self) -> None:
        message, task, job = self._lists.message, self._lists.chosen_task, self.chosen_job
        if not self.has_preview:
            self._detail.show_text("", "")
        elif message:
            self._detail.show_text(f"{message.task}: {message.type}", message.text)
        elif job and not (task and task.state in ("failed", "blocked", "gated")):
            self._detail.show_job(job, self._view)
        elif task:
            self._detail.show_text(f"{task.name}: {task.state}", task.about)
        elif node := self._lists.node:
            self._detail.show_text(node.name, lines.members(node))
        else:
            self._detail.show_text("", "")
        self.show_keys()

    def on_cursor_list_moved(self) -> None:
        self.show_chosen()

    def on_descendant_focus(self) -> None:
        if isinstance(self.focused, CursorList) and not self.has_dialog:
            self._go_to(self.focused)

    def on_input_changed(self, event: Input.Changed) -> None:
        if event.input is self._filter:
            self.jobs_list.filter(self._filter.value)
            self.show_chosen()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        """A dialog or the filter has the keys while it is open."""
        if self.has_dialog:
            return False
        return self.focused is not self._filter or action in ("enter", "reset_view", "cycle")

    def _go_to(self, cursor_list: CursorList) -> None:
        self._lists.current = cursor_list
        self.screen.set_focus(cursor_list, scroll_visible=False)
        self._filter.display = False
        self._news.set()
        self.show_chosen()

    async def _do(self, work: Work) -> None:
        self._lists.current.used = True
        await self.asking.begin(work)

    async def action_enter(self) -> None:
        if self.focused is self._filter:
            self._go_to(self.jobs_list)
        elif job := self.chosen_job:
            self._lists.current.used = True
            await self.open_job(job.id)
        else:
            self.action_fold()

    def action_cycle(self, step: int) -> None:
        lists = [self.jobs_list, self._lists.plans, self._lists.inbox]
        self.screen.remove_class("zoomed")
        self._go_to(lists[(lists.index(self._lists.current) + step) % len(lists)])

    async def action_act(self, verb: str) -> None:
        if job := self.chosen_job:
            await self._do(getattr(self.actions, verb)(job))

    def action_fold(self) -> None:
        if self._lists.current is self.jobs_list:
            self.jobs_list.fold()

    async def action_start(self) -> None:
        await self.asking.begin(self._starting.start())

    async def action_shell(self) -> None:
        await self._do(self._starting.shell(self.chosen_job))

    async def action_resume(self) -> None:
        if job := self.chosen_job:
            await self._do(self._starting.resume(job))

    async def action_bring(self, verb: str) -> None:
        if work := self._lists.work:
            await self._do(getattr(self._merging, verb)(work))
        elif job := self.chosen_job:
            self.notify(f"{job.name} has no worktree", markup=False)

    async def action_remove(self) -> None:
        if job := self.chosen_job:
            await self._do(self._removing.remove(job))
        elif work := self._lists.work:
            await self._do(self._removing.remove_plan(work.id))

    async def action_clean_up(self) -> None:
        await self.asking.begin(self._removing.clean_up())

    async def action_background(self) -> None:
        if self.asking.notes:
            await self.asking.begin(self.asking.show_note())
        elif self._operations.running:
            await self.asking.begin(self._operations.show(self._operations.running[0]))
        else:
            self.notify("Nothing goes on in the background")

    async def action_quit(self) -> None:
        """It asks first if that would cancel something, or lose what was typed for something that failed."""
        pending = [each.line for each in self._operations.running] + [each.text for each in self.asking.notes]

        async def ask() -> None:
            text = "\n".join(["These would be cancelled or forgotten; e shows them:", *pending])
            if await self.asking.confirm("Quit?", text, "quit"):
                self.exit()

        if pending:
            await self.asking.begin(ask())
        else:
            self.exit()

    async def action_respond(self) -> None:
        if response := self._response():
            _, respond = response
            await self._do(respond())
        else:
            self.notify("Nothing is asked here")

    def action_acknowledge(self) -> None:
        if message := self._lists.message:
            self.run_worker(self.asking.report(self.actions.acknowledge(message)))

    def action_next(self) -> None:
        if job := self.next_needing(self.jobs_list.chosen):
            self.choose_job(job.id)

    def action_view(self, view: str) -> None:
        self._view, self._lists.current.used = view, True
        self.show_chosen()

    def action_zoom(self) -> None:
        self.screen.toggle_class("zoomed")

    def action_scroll(self, across: int, down: int) -> None:
        width, height = self._detail.size
        self._detail.scroll_relative(across * (width // 2), down * max(1, height // 2), animate=False)

    def action_filter(self) -> None:
        self._filter.display = True
        self.screen.set_focus(self._filter)

    def action_reset_view(self) -> None:
        self._filter.value = ""
        self.jobs_list.filter(self._filter.value)
        self.screen.remove_class("zoomed")
        self._go_to(self.jobs_list)

    def action_report(self) -> None:
        async def show() -> None:
            await self.push_screen(ReportDialog("Report", await self._fleet.report(), self.size.width))

        self.run_worker(self.asking.report(show()))

    async def action_help(self) -> None:
        await self.push_screen(Dialog("Keys and marks", self.help_text()))
