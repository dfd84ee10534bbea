"""The jobs as a tree: by repository, then by plan or group, then under the job that started them.

Jobs that need the person come first and belong to no group, so that no fold hides one.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from orca_fleet.views.rows import NEEDS_USER, JobRow

# Jobs that have started each other more deeply than this are listed side by side.
_DEEPEST = 4


@dataclass(slots=True)
class Node:
    """A job, a heading, or both: a job with those that it has started."""

    # A job's id, or something with a space in it.
    key: str
    # "job", "repository", "plan", "group" or "finished".
    kind: str
    name: str
    job: JobRow | None = None
    children: list["Node"] = field(default_factory=list)
    starts_folded: bool = False
    # How many jobs of each category are below it.
    counts: Counter[str] | None = None
    # These two are set when it is listed.
    depth: int = 0
    is_folded: bool = False

    def jobs(self) -> Iterator[JobRow]:
        for child in self.children:
            if child.job:
                yield child.job
            yield from child.jobs()


def tree(jobs: Collection[JobRow]) -> list[Node]:
    ordered = sorted(jobs, key=lambda job: job.order)
    nodes = {job.id: Node(job.id, "job", job.name, job) for job in ordered}
    needing = [nodes.pop(job.id) for job in ordered if job.category in NEEDS_USER]
    by_id = {job.id: job for job in ordered}
    by_project: dict[str, list[Node]] = defaultdict(list)
    names = {job.project: job.repository for job in ordered}
    for node in nodes.values():
        assert node.job
        ancestors = _ancestors(node.job, by_id)
        if ancestors and len(ancestors) <= _DEEPEST and ancestors[0].id in nodes:
            nodes[ancestors[0].id].children.append(node)
        else:
            by_project[(ancestors or [node.job])[-1].project].append(node)
    for node in nodes.values():
        node.children = node.children and _by_plan(node.key, node.children)
    if set(by_project) == {""}:
        return needing + _by_plan("", by_project[""])
    projects = sorted(by_project, key=lambda project: (not project, names[project].casefold(), project))
    return needing + [
        Node(
            f"repository {each}",
            "repository",
            names[each] or "no repository",
            None,
            _by_plan(each, by_project[each]),
        )
        for each in projects
    ]


def _ancestors(job: JobRow, by_id: Mapping[str, JobRow]) -> list[JobRow]:
    """The nearest first. None at all if they form a circle, as a host may claim."""
    found: dict[str, JobRow] = {}
    while parent := by_id.get(job.parent):
        if parent.id in found:
            return []
        job = found[parent.id] = parent
    return list(found.values())


def _by_plan(above: str, nodes: list[Node]) -> list[Node]:
    """Each heading takes the place of its most urgent job."""
    listed: list[Node] = []
    headings: dict[str, Node] = {}
    for node in nodes:
        assert node.job
        kind, name = ("plan", node.job.plan) if node.job.plan else ("group", node.job.group)
        if not name:
            listed.append(node)
            continue
        if (key := f"{kind} {name} in {above}") not in headings:
            listed.append(headings.setdefault(key, Node(key, kind, name)))
        headings[key].children.append(node)
    for heading in headings.values():
        if heading.kind == "plan":
            _fold_finished(heading)
    return listed


def _is_finished(node: Node) -> bool:
    return all(job and job.category == "exited" for job in (node.job, *node.jobs()))


def _fold_finished(plan: Node) -> None:
    finished = list(filter(_is_finished, plan.children))
    if len(finished) == len(plan.children):
        plan.starts_folded = True
    elif len(finished) > 1:
        line = Node(f"finished {plan.key}", "finished", "finished", None, finished, starts_folded=True)
        plan.children = [*(node for node in plan.children if not _is_finished(node)), line]


def listed(nodes: Iterable[Node], folded: Mapping[str, bool], depth: int = 0) -> Iterator[Node]:
    """One for each line. `folded` has the groups that the person has folded or opened."""
    for node in nodes:
        node.depth = depth
        if node.children:
            node.counts = Counter(job.category for job in node.jobs())
            node.is_folded = folded.get(node.key, node.starts_folded)
        yield node
        if not node.is_folded:
            yield from listed(node.children, folded, depth + 1)


def path_to(nodes: Iterable[Node], key: str) -> list[Node]:
    """From the outermost group down to the node itself. Empty if there is none."""
    for node in nodes:
        if node.key == key:
            return [node]
        if below := path_to(node.children, key):
            return [node, *below]
    return []
