"""A case from a seed: the repository's shapes, the jobs or tasks, and how the user merges them."""

import itertools
import random
from dataclasses import dataclass
from enum import Enum, auto

from tests.differential.repository import Shape
from tests.differential.scripts import Paths, Script


class Kind(Enum):
    JOBS = auto()
    DIRTY_JOB = auto()
    PLAN = auto()


@dataclass
class Work:
    """A job or a task."""

    name: str
    needs: list
    script: Script
    # The task has to fail, or the job's merge has to be refused.
    is_unacceptable: bool


@dataclass
class Case:
    seed: int
    kind: Kind
    shapes: set
    # Each after its needs.
    works: list
    # What the user does in the checkout before the start, and between the end and the merge.
    before: Script | None
    meanwhile: Script | None
    squash: bool
    clean: bool

    def __str__(self):
        shapes = " ".join(shape.name.lower() for shape in Shape if shape in self.shapes)
        lines = [f"{self.kind.name.lower()}, squash={self.squash}, clean={self.clean}, in: {shapes}"]
        lines += [f"{work.name} needs {work.needs}: {' '.join(work.script.steps)}" for work in self.works]
        return "\n".join(lines)


_KINDS = {Kind.JOBS: 4, Kind.DIRTY_JOB: 2, Kind.PLAN: 4}
_RARE_SHAPES = {Shape.SUBMODULE, Shape.SPARSE, Shape.SHALLOW, Shape.BLOBLESS, Shape.SHA256, Shape.SIGNING}
_STEPS = {
    Script.new_file: 4,
    Script.edit: 6,
    Script.delete: 3,
    Script.rename: 2,
    Script.commit_all: 4,
    Script.many_files: 1,
    Script.odd_file: 1,
    Script.crlf_file: 1,
    Script.symlink: 1,
    Script.make_executable: 1,
    Script.ignored_file: 2,
    Script.list_refs: 1,
    Script.try_the_hook: 1,
    Script.amend: 1,
    Script.side_branch: 1,
    Script.detached_commit: 1,
    Script.tag: 1,
    Script.stash: 1,
    Script.edit_submodule: 3,
    Script.commit_in_submodule: 3,
}
# A later `git add -A` or `git checkout -` would undo these.
_LAST_STEPS = (Script.end_detached, Script.staged_version, Script.hidden_edit, Script.nested_repository)
# Both t0 and t1 are merge bases of the last two. With needs in the same order, they could share a merge.
_CRISS_CROSS = {"t0": [], "t1": [], "t2": [], "t3": ["t0", "t1"], "t4": ["t2", "t1", "t0"]}


class _Generator:
    def __init__(self, seed):
        self.seed, self.dice = seed, random.Random(seed)
        (self.kind,) = self.dice.choices(list(_KINDS), list(_KINDS.values()))
        self.shapes = {shape for shape in Shape if self.chance(0.25 if shape in _RARE_SHAPES else 0.5)}
        self.paths = Paths(self.shapes)
        self.squash = self.kind is not Kind.DIRTY_JOB and self.chance(0.25)
        self.is_criss_cross = self.kind is Kind.PLAN and self.chance(0.3)

    def chance(self, probability):
        return self.dice.random() < probability

    def script(self, name, ancestors=()):
        return Script(self.dice, self.seed, name, self.shapes, self.paths, ancestors)

    def graph(self):
        if self.kind is not Kind.PLAN:
            count = self.dice.randint(1, 2) if self.kind is Kind.JOBS else 1
            return {f"t{number}": [] for number in range(count)}
        graph = dict(_CRISS_CROSS) if self.is_criss_cross else {}
        for _ in range(self.dice.randint(0, 2) if graph else self.dice.randint(2, 6)):
            graph[f"t{len(graph)}"] = self.dice.sample(list(graph), self.dice.randint(0, min(3, len(graph))))
        return graph

    def unacceptable_step(self, needs):
        if not self.chance(0.06):
            return None
        steps = [Script.malformed_commit, Script.commit_nested_repository]
        if needs:
            steps.append(Script.drop_needs)
        if self.kind is Kind.JOBS and Shape.GITIGNORE in self.shapes and not self.squash:
            steps.append(Script.commit_ignored_file)
        return self.dice.choice(steps)

    def work(self, number, name, needs, ancestors, conflicts):
        script, unacceptable = self.script(name, ancestors), self.unacceptable_step(needs)
        if unacceptable is Script.drop_needs:
            script.add(Script.drop_needs)
            script.add(Script.lasting_file)
            return Work(name, needs, script, is_unacceptable=True)
        script.add(Script.lasting_file)
        if self.is_criss_cross and name == "t3":
            script.add(Script.delete_what_needs_made)
        script.add(Script.new_file)
        if conflicts:
            script.add(Script.conflict)
        if self.chance(0.4):
            script.add(Script.edit_shared_file, number)
        if Shape.ATTRIBUTES in self.shapes and self.chance(0.4):
            script.add(Script.edit_union_file)
        for step in self.dice.choices(list(_STEPS), list(_STEPS.values()), k=self.dice.randint(0, 7)):
            script.add(step)
        if unacceptable:
            script.add(unacceptable)
        for step in _LAST_STEPS:
            if self.chance(0.12):
                script.add(step)
        return Work(name, needs, script, is_unacceptable=bool(unacceptable))

    def works(self, first):
        graph, ancestors = self.graph(), {}
        for name, needs in graph.items():
            ancestors[name] = {*first, *needs}.union(*(ancestors[need] for need in needs))
        independent = [
            (one, two) for one, two in itertools.combinations(graph, 2) if one not in ancestors[two]
        ]
        conflicting = ()
        if self.kind is Kind.PLAN and independent and self.chance(0.15):
            conflicting = self.dice.choice(independent)
        return [
            self.work(number, name, needs, ancestors[name], name in conflicting)
            for number, (name, needs) in enumerate(graph.items())
        ]

    def case(self):
        before = meanwhile = None
        if self.chance(0.5):
            meanwhile = self.script("meanwhile")
            meanwhile.add(Script.edit_in_cone)
            if self.kind is not Kind.DIRTY_JOB:
                meanwhile.add(Script.commit_all)
        if self.kind is Kind.DIRTY_JOB:
            before = self.script("before")
            before.add(Script.edit_in_cone)
            before.add(Script.lasting_file)
            if self.chance(0.5):
                before.add(Script.edit_submodule)
        works = self.works(["before"] if before else [])
        clean = self.kind is not Kind.PLAN and self.chance(0.6)
        return Case(self.seed, self.kind, self.shapes, works, before, meanwhile, self.squash, clean)


def generate(seed):
    return _Generator(seed).case()
