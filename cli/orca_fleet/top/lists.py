"""The column of lists: hosts, jobs, plans and the inbox, and what is under the cursor."""

from collections.abc import Sequence

from rich.text import Text
from textual.app import ComposeResult
from textual.containers import Vertical
from textual.widgets import Static

from orca_fleet.top import lines
from orca_fleet.top.job_list import JobList
from orca_fleet.top.panels import CursorList, Panel
from orca_fleet.views import rows
from orca_fleet.views.groups import Node
from orca_fleet.views.overview import Change, Overview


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


class Lists(Vertical):
    def __init__(self, overview: Overview) -> None:
        super().__init__(id="lists")
        self.jobs = JobList(overview.jobs)
        self.plans = CursorList("plans", "No plans.")
        self.inbox = CursorList("inbox", "Nothing is unread.")
        # The one with the cursor.
        self.current: CursorList = self.jobs
        self._overview = overview
        self._summary, self._activity = _Summary(id="summary"), Static(id="activity")
        self._hosts = Panel("hosts", "Asking the controller")

    def compose(self) -> ComposeResult:
        yield from (self._summary, self._hosts, self.jobs, self.plans, self.inbox, self._activity)

    @property
    def node(self) -> Node | None:
        return self.jobs.chosen_node if self.current is self.jobs else None

    @property
    def message(self) -> rows.MessageRow | None:
        if self.current is not self.inbox:
            return None
        return self._overview.messages.get(int(self.inbox.chosen or 0))

    @property
    def chosen_task(self) -> rows.TaskRow | None:
        if message := self.message:
            return self._overview.tasks.get(message.task)
        return self._overview.tasks.get(self.plans.chosen or "") if self.current is self.plans else None

    @property
    def job(self) -> rows.JobRow | None:
        task = self.chosen_task
        job_id = task.job_id if task else self.current.chosen
        return self._overview.jobs.get(job_id or "")

    @property
    def work(self) -> rows.Work | None:
        """That of the job under the cursor, or of the plan."""
        node, plan = self.node, None
        if node and node.kind == "plan":
            plan = node.name
        elif self.current is self.plans and (self.plans.chosen or "").endswith(" "):
            plan = (self.plans.chosen or "").strip()
        if plan:
            return rows.Work(id=plan, name=plan, is_plan=True)
        return job.work if (job := self.job) else None

    def take(self, change: Change, *, first: bool) -> None:
        self._summary.put(lines.tally(self._overview.jobs.values(), self._overview.hosts))
        if change.jobs or first:
            self.jobs.update()
        if change.tasks or first:
            self._list_plans()
        if change.messages or first:
            self._list_inbox()
        self._list_hosts()
        self.jobs.redraw()
        self.inbox.redraw()

    def show_activity(self, notes: Sequence[str], running: Sequence[str]) -> None:
        self._activity.update(lines.activity(notes, running))
        self._activity.display = bool(notes or running)

    def _list_hosts(self) -> None:
        hosts, trouble = self._overview.hosts, self._overview.trouble
        width = lines.width_of([host.name for host in hosts])
        if trouble:
            self._hosts.fill(1, lambda _: lines.trouble(trouble))
        else:
            self._hosts.fill(
                len(hosts), lambda index: lines.host(hosts[index], width, self._hosts.size.width)
            )

    def _list_plans(self) -> None:
        plans = self._overview.plans()
        listed: list[rows.PlanRow | rows.TaskRow] = []
        for plan, tasks in plans:
            listed += [plan, *tasks]
        width = min(24, lines.width_of([task.id for task in self._overview.tasks.values()]))

        def line(index: int) -> Text:
            row = listed[index]
            return lines.plan(row) if isinstance(row, rows.PlanRow) else lines.task(row, width)

        # A plan's name may be that of another's task.
        self.plans.show(
            [row.name if isinstance(row, rows.TaskRow) else f"{row.name} " for row in listed], line
        )
        self.plans.set_title(lines.title("Plans", "; ".join(lines.progress(plan) for plan, _ in plans[:5])))

    def _list_inbox(self) -> None:
        listed = sorted(self._overview.messages.values(), key=lambda message: message.id)
        self.inbox.show([str(message.id) for message in listed], lambda index: lines.message(listed[index]))
        self.inbox.set_title(lines.title("Inbox", f"{len(listed)} unread" if listed else ""))
