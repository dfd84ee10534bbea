"""The dashboard's screen: what it shows of the overview, and which key does what."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from typing import Any, ClassVar

from rich.text import Text
from textual import events
from textual.app import App, ComposeResult
from textual.binding import BindingType
from textual.containers import Container, Vertical
from textual.widgets import Input, Static

from orca_fleet.client.fleet import AsyncFleet
from orca_fleet.client.models.jobs import Job
from orca_fleet.client.models.report import Report
from orca_fleet.top import lines, too_small
from orca_fleet.top.actions import Actions
from orca_fleet.top.asking import Asking, Work
from orca_fleet.top.detail import VIEWS, Detail
from orca_fleet.top.dialog import Dialog, Modal, key_line
from orca_fleet.top.job_list import JobList
from orca_fleet.top.merging import Merging
from orca_fleet.top.operations import Operations
from orca_fleet.top.panels import CursorList, Panel, priority_bindings
from orca_fleet.top.removing import Removing
from orca_fleet.top.report import ReportDialog, Visits
from orca_fleet.top.starting import Starting
from orca_fleet.views import rows
from orca_fleet.views.overview import Change, Overview
from orca_proto.errors import Code, FleetError

_HELP = """\
up, down, j, k  move                  tab      jobs, plans, inbox
n  the next job that needs you        space    fold or open a group
/  filter the jobs                    enter    open the job
                                      1 2 3    screen, diff, transcript
c  start an agent                     z        zoom
t  open a shell                       J K H L  scroll the screen or diff
a  answer, approve, allow or reply
p  prompt                             d  review its diff, with comments
i  interrupt                          m  merge
s  stop                               P  pull request
R  resume or restart                  S  sync your commits into it
x  mark a message as read             D  remove
r  the report                         C  clean up all that is finished
e  show what goes on in the background, or waits there for you

!  waiting for you    \u25a0  blocked    \u2713  done    \u25b8  working    \u25cf  live
?  unverifiable: its host has not vouched for it for this long
\u00b7  succeeded, or was stopped    \u2717  failed, crashed, or was cut short"""
_KEYS = {
    "q,ctrl+c": "quit",
    "enter": "enter",
    "a": "respond",
    "p": "act('prompt')",
    "i": "act('interrupt')",
    "s": "act('stop')",
    "x": "acknowledge",
    "d": "act('review')",
    "c": "start",
    "t": "shell",
    "R": "resume",
    "m": "bring('merge')",
    "P": "bring('propose')",
    "S": "bring('sync')",
    "D,delete": "remove",
    "C": "clean_up",
    "e": "background",
    "space": "fold",
    "n": "next",
    "r": "report",
    "tab": "cycle(1)",
    "shift+tab": "cycle(-1)",
    **{str(number): f"view('{view}')" for number, view in enumerate(VIEWS, 1)},
    "z": "zoom",
    "J": "scroll(0, 1)",
    "K": "scroll(0, -1)",
    "H": "scroll(-1, 0)",
    "L": "scroll(1, 0)",
    "slash": "filter",
    "escape": "reset_view",
    "question_mark": "help",
}
# A job that has started is in the overview at once, unless the controller has just been lost.
_LISTING_SECONDS = 2.0


class _Line(Static):
    def put(self, text: Text) -> None:
        if text != self.content:
            self.update(text, layout=False)


class _Summary(Static):
    """The counts matter more than the name, if there is no room for both."""

    _counts = Text()

    def put(self, counts: Text) -> None:
        if counts != self._counts:
            self._counts = counts
            self.refresh()

    def render(self) -> Text:
        whole = Text.assemble(("orca-fleet  ", "bold"), self._counts)
        return whole if len(whole) <= self.size.width else self._counts


class Top(App[None]):
    CSS_PATH = "top.tcss"
    ENABLE_COMMAND_PALETTE = False
    AUTO_FOCUS = "#jobs"
    HORIZONTAL_BREAKPOINTS = [(0, "-narrow"), (150, "-wide")]  # noqa: RUF012
    VERTICAL_BREAKPOINTS = [(0, "-short"), (34, "-tall")]  # noqa: RUF012
    BINDINGS: ClassVar[list[BindingType]] = priority_bindings(_KEYS)

    def __init__(self, fleet: AsyncFleet, detach_key: str, **app_options: Any) -> None:
        super().__init__(ansi_color=True, **app_options)
        self.theme, self.animation_level = "ansi-dark", "none"
        self.overview = Overview(fleet)
        self.asking = Asking(self, self._show_activity)
        self.actions = Actions(self, fleet, self.asking, detach_key)
        self._operations = Operations(fleet, self.asking, self._show_activity)
        self._starting = Starting(fleet, self.overview, self.asking, self._operations, self._open_new)
        self._merging = Merging(fleet, self.asking, self._operations)
        self._removing = Removing(fleet, self.asking, self._operations)
        # Set when the jobs have changed, or what has the keys.
        self._news = asyncio.Event()
        self._activity = Static(id="activity")
        self._fleet, self._visits = fleet, Visits(fleet)
        self._rows = self.overview.jobs
        self._view = VIEWS[0]
        self._chosen_id: str | None = None
        self._summary, self._keys = _Summary(id="summary"), _Line(id="keys")
        self._hosts = Panel("hosts", "Asking the controller")
        self.jobs_list = JobList(self._rows)
        self._plans = CursorList("plans", "No plans. `orca-fleet dispatch` starts one.")
        self._inbox = CursorList("inbox", "Nothing is unread.")
        self._list: CursorList = self.jobs_list
        self._detail = Detail(fleet)
        self._filter = Input(
            id="filter", select_on_focus=False, placeholder="a name, host, agent, state or some words"
        )
        self._filter.cursor_blink = False

    def compose(self) -> ComposeResult:
        with Container(id="body"):
            lists = (self._hosts, self.jobs_list, self._plans, self._inbox)
            yield Vertical(self._summary, *lists, self._activity, id="lists")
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
            and not self._has_dialog
        ):
            self.asking.is_waiting = False
        await super().on_event(event)

    @property
    def _has_dialog(self) -> bool:
        return isinstance(self.screen, Modal)

    async def open_job(self, job_id: str) -> None:
        """Puts the person in a job's terminal. A job that has only just started may have no row yet."""
        row = self._rows.get(job_id)
        self.actions.attach(job_id, row.name if row else job_id)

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

    def chosen_changed(self) -> None:
        """For a subclass. Another job, or none, is under the cursor."""

    def key_hints(self) -> dict[str, str]:
        """The keys that matter now, the most useful first. One with no label is not shown."""
        message, response, node = self._message, self._response(), self.jobs_list.chosen_node
        job, work = (None, None) if message else (self.chosen_job, self._work)
        is_idle = not job or job.category in ("done", "exited", "failed")
        is_group = self._list is self.jobs_list and node and node.children
        keys = {
            "e": "show" if self.asking.notes or self._operations.running else "",
            "enter": "open" if self.chosen_job else "",
            "space": ("unfold" if node and node.is_folded else "fold") if is_group else "",
            "a": response[0] if response else "",
            "x": "mark read" if message and message.type != "question" else "",
            "c": "start",
            "R": ("resume" if job.agent else "restart") if job and job.verdict == "exited" else "",
            "p": "prompt" if job and job.takes_prompts else "",
            "d": "review" if work and work.has_agent else "",
            "m": "merge" if work and is_idle else "",
            "P": "PR" if work and is_idle else "",
            "s": "stop" if job and job.verdict != "exited" else "",
            "D": "remove" if (job or work) and is_idle else "",
        }
        more = {"t": "shell", "n": "next", "C": "clean up", "/": "filter", "tab": "lists", "z": "zoom"}
        return {**keys, **more, "?": "help", "q": "quit"}

    def show_keys(self) -> None:
        self._keys.put(key_line(self.key_hints(), self.size.width - 2))

    def help_text(self) -> str:
        return _HELP

    async def _follow(self) -> None:
        async with contextlib.aclosing(self.overview.follow()) as changes:
            self._take(await anext(changes), first=True)
            async for change in changes:
                self._take(change, first=False)

    def _take(self, change: Change, *, first: bool) -> None:
        """The controller's heartbeat arrives here too, as an empty change, which updates the ages."""
        self._summary.put(lines.tally(self._rows.values(), self.overview.hosts))
        if change.jobs or first:
            self._list_jobs()
            self._news.set()
            for shell in self._starting.take_ended_shells():
                self.run_worker(self._forget(shell))
        if change.tasks or first:
            self._list_plans()
        if change.messages or first:
            self._list_inbox()
        self._list_hosts()
        self.jobs_list.redraw()
        self._inbox.redraw()
        self._show_chosen()
        self.overview_changed(change)
        if not self.overview.trouble and (looking := self._visits.note()):
            self.run_worker(self._show_missed(looking))

    async def _show_missed(self, looking: Awaitable[Report | None]) -> None:
        with contextlib.suppress(FleetError):
            if (report := await looking) and not self._has_dialog:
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
        await until(lambda: not self._has_dialog and self.focused is not self._filter)
        await self.open_job(job_id)

    def _show_activity(self) -> None:
        notes, running = self.asking.notes, self._operations.running
        self._activity.update(lines.activity([each.text for each in notes], [each.line for each in running]))
        self._activity.display = bool(notes or running)
        self.show_keys()

    def _list_hosts(self) -> None:
        hosts, trouble = self.overview.hosts, self.overview.trouble
        width = lines.width_of([host.name for host in hosts])
        if trouble:
            self._hosts.fill(1, lambda _: lines.trouble(trouble))
        else:
            self._hosts.fill(
                len(hosts), lambda index: lines.host(hosts[index], width, self._hosts.size.width)
            )

    def _list_plans(self) -> None:
        plans = self.overview.plans()
        listed: list[rows.PlanRow | rows.TaskRow] = []
        for plan, tasks in plans:
            listed += [plan, *tasks]
        width = min(24, lines.width_of([task.id for task in self.overview.tasks.values()]))

        def line(index: int) -> Text:
            row = listed[index]
            return lines.plan(row) if isinstance(row, rows.PlanRow) else lines.task(row, width)

        # A plan's name may be that of another's task.
        self._plans.show(
            [row.name if isinstance(row, rows.TaskRow) else f"{row.name} " for row in listed], line
        )
        self._plans.set_title(lines.title("Plans", "; ".join(lines.progress(plan) for plan, _ in plans[:5])))

    def _list_inbox(self) -> None:
        listed = sorted(self.overview.messages.values(), key=lambda message: message.id)
        self._inbox.show([str(message.id) for message in listed], lambda index: lines.message(listed[index]))
        self._inbox.set_title(lines.title("Inbox", f"{len(listed)} unread" if listed else ""))

    def _list_jobs(self) -> None:
        words = self._filter.value.casefold().split()
        self.jobs_list.words = words
        self.jobs_list.update()

    @property
    def _message(self) -> rows.MessageRow | None:
        if self._list is not self._inbox:
            return None
        return self.overview.messages.get(int(self._inbox.chosen or 0))

    @property
    def _chosen_task(self) -> rows.TaskRow | None:
        if message := self._message:
            return self.overview.tasks.get(message.task)
        return self.overview.tasks.get(self._plans.chosen or "") if self._list is self._plans else None

    @property
    def chosen_job(self) -> rows.JobRow | None:
        task = self._chosen_task
        job_id = task.job_id if task else self._list.chosen
        return self._rows.get(job_id or "")

    @property
    def _work(self) -> rows.Work | None:
        """That of the job under the cursor, or of the plan."""
        node, plan = self.jobs_list.chosen_node, None
        if self._list is self.jobs_list and node and node.kind == "plan":
            plan = node.name
        elif self._list is self._plans and (self._plans.chosen or "").endswith(" "):
            plan = (self._plans.chosen or "").strip()
        if plan:
            return rows.Work(id=plan, name=plan, is_plan=True)
        return job.work if (job := self.chosen_job) else None

    def _response(self) -> tuple[str, Callable[[], Awaitable[str | None]]] | None:
        """What `a` does to the item under the cursor: its label, and the action."""
        message, task, job = self._message, self._chosen_task, self.chosen_job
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

    def _show_chosen(self) -> None:
        message, task, job = self._message, self._chosen_task, self.chosen_job
        if message:
            self._detail.show_text(f"{message.task}: {message.type}", message.text)
        elif job and not (task and task.state in ("failed", "blocked", "gated")):
            self._detail.show_job(job, self._view)
        elif task:
            self._detail.show_text(f"{task.name}: {task.state}", task.about)
        elif self._list is self.jobs_list and (node := self.jobs_list.chosen_node):
            self._detail.show_text(node.name, lines.members(node))
        else:
            self._detail.show_text("", "")
        self.show_keys()
        if (chosen_id := job.id if job else None) != self._chosen_id:
            self._chosen_id = chosen_id
            self.chosen_changed()

    def on_cursor_list_moved(self) -> None:
        self._show_chosen()

    def on_descendant_focus(self) -> None:
        if isinstance(self.focused, CursorList) and not self._has_dialog:
            self._go_to(self.focused)

    def on_input_changed(self, event: Input.Changed) -> None:
        if event.input is self._filter:
            self._list_jobs()
            self._show_chosen()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        """A dialog or the filter has the keys while it is open."""
        if self._has_dialog:
            return False
        return self.focused is not self._filter or action in ("enter", "reset_view", "cycle")

    def _go_to(self, cursor_list: CursorList) -> None:
        self._list = cursor_list
        self.screen.set_focus(cursor_list, scroll_visible=False)
        self._filter.display = False
        self._news.set()
        self._show_chosen()

    async def _do(self, work: Work) -> None:
        self._list.used = True
        await self.asking.begin(work)

    async def action_enter(self) -> None:
        if self.focused is self._filter:
            self._go_to(self.jobs_list)
        elif job := self.chosen_job:
            self._list.used = True
            await self.open_job(job.id)
        else:
            self.action_fold()

    def action_cycle(self, step: int) -> None:
        lists = [self.jobs_list, self._plans, self._inbox]
        self.screen.remove_class("zoomed")
        self._go_to(lists[(lists.index(self._list) + step) % len(lists)])

    async def action_act(self, verb: str) -> None:
        if job := self.chosen_job:
            await self._do(getattr(self.actions, verb)(job))

    def action_fold(self) -> None:
        if self._list is self.jobs_list:
            self.jobs_list.fold()

    async def action_start(self) -> None:
        await self.asking.begin(self._starting.start())

    async def action_shell(self) -> None:
        await self._do(self._starting.shell(self.chosen_job))

    async def action_resume(self) -> None:
        if job := self.chosen_job:
            await self._do(self._starting.resume(job))

    async def action_bring(self, verb: str) -> None:
        if work := self._work:
            await self._do(getattr(self._merging, verb)(work))
        elif job := self.chosen_job:
            self.notify(f"{job.name} has no worktree", markup=False)

    async def action_remove(self) -> None:
        if job := self.chosen_job:
            await self._do(self._removing.remove(job))
        elif work := self._work:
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
        if message := self._message:
            self.run_worker(self.asking.report(self.actions.acknowledge(message)))

    def action_next(self) -> None:
        if job := self.next_needing(self.jobs_list.chosen):
            self.choose_job(job.id)

    def action_view(self, view: str) -> None:
        self._view, self._list.used = view, True
        self._show_chosen()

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
        self._list_jobs()
        self.screen.remove_class("zoomed")
        self._go_to(self.jobs_list)

    def action_report(self) -> None:
        async def show() -> None:
            await self.push_screen(ReportDialog("Report", await self._fleet.report(), self.size.width))

        self.run_worker(self.asking.report(show()))

    async def action_help(self) -> None:
        await self.push_screen(Dialog("Keys and marks", self.help_text()))


async def run(detach_key: str) -> None:
    fleet = AsyncFleet()  # the command's own would print its notices across the screen
    try:
        await fleet.connection.greet()  # so that an error is not lost with the screen
        app = Top(fleet, detach_key)
        await app.run_async()
    finally:
        await fleet.close()
    if app.return_code:
        raise FleetError(Code.INTERNAL, "the dashboard failed", "No job is affected.")
