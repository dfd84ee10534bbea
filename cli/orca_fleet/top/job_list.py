"""The list of jobs, with its groups and its filter."""

from collections.abc import Mapping

from rich.text import Text
from textual import events

from orca_fleet.top import lines
from orca_fleet.top.panels import CursorList
from orca_fleet.views import groups
from orca_fleet.views.groups import Node
from orca_fleet.views.rows import JobRow

_NO_JOBS = "No jobs. Press c to start one."


class JobList(CursorList):
    """`chosen` is a job's id, or the key of a heading."""

    def __init__(self, jobs: Mapping[str, JobRow]) -> None:
        super().__init__("jobs", _NO_JOBS)
        # A filter lists the jobs that have all of these, with no groups.
        self._words: list[str] = []
        self._jobs = jobs
        self._tree: list[Node] = []
        self._listed: list[Node] = []
        self._folded: dict[str, bool] = {}

    @property
    def chosen_node(self) -> Node | None:
        return self._listed[self.cursor] if self._listed else None

    def filter(self, text: str) -> None:
        if (words := text.casefold().split()) != self._words:
            self._words = words
            self.update()

    def update(self) -> None:
        """Call it when the jobs have changed."""
        if self._words:
            found = sorted(filter(self._matches, self._jobs.values()), key=lambda job: job.order)
            self._tree = [Node(job.id, "job", job.name, job) for job in found]
            gist = f"{len(found)} of {len(self._jobs)} with {' '.join(self._words)}"
        else:
            self._tree, gist = groups.tree(self._jobs.values()), str(len(self._jobs))
        self._empty = "None matches. Escape shows all." if self._words else _NO_JOBS
        self.set_title(lines.title("Jobs", gist))
        self._list()

    def reveal(self, job_id: str) -> None:
        if path := groups.path_to(self._tree, job_id):
            if folded := [each.key for each in path[:-1] if self._folded.get(each.key, each.starts_folded)]:
                self._folded |= dict.fromkeys(folded, False)
                self._list()
            self.choose(job_id)

    def fold(self) -> None:
        """Folds or opens the group under the cursor, or else folds the one that the cursor is in."""
        path = groups.path_to(self._tree, self.chosen or "")
        if node := next((each for each in reversed(path) if each.children), None):
            self._folded[node.key] = not node.is_folded
            self._list()
            self.choose(node.key)

    def on_click(self, event: events.Click) -> None:
        event.prevent_default()
        super().on_click(event)
        offset, node = event.get_content_offset(self), self.chosen_node
        if offset and self.scroll_offset.y + offset.y == self.cursor and node and not node.job:
            self.fold()

    def _matches(self, job: JobRow) -> bool:
        text = f"{job.name} {job.host} {job.repository} {job.agent or ''} {job.word} {job.detail}".casefold()
        return all(word in text for word in self._words)

    def _list(self) -> None:
        listed = self._listed = list(groups.listed(self._tree, self._folded))
        shown = [(node.depth, node.job) for node in listed if node.job]
        widths = lines.Widths(
            name=max((depth + len(job.name) for depth, job in shown), default=0),
            host=lines.width_of([job.host for _, job in shown]),
            word=lines.width_of([job.word for _, job in shown]),
            repository=lines.width_of([job.repository for _, job in shown]),
        )

        def line(index: int) -> Text:
            return lines.node(listed[index], self.scrollable_content_region.width - 1, widths)

        first_job = next((index for index, node in enumerate(listed) if node.job), 0)
        self.show([node.key for node in listed], line, first_job)
