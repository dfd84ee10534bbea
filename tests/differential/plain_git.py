"""A case done with plain git in one clone, one job after another."""

import shutil
from dataclasses import dataclass, field

from tests.differential import trees
from tests.differential.cases import Kind
from tests.differential.git import attempt, git, run
from tests.differential.repository import SUBMODULE, Shape


@dataclass
class Expected:
    # "completed", "failed" or "blocked", by the name of the job or task.
    states: dict = field(default_factory=dict)
    # The commit of each that completed.
    results: dict = field(default_factory=dict)
    # With all of those merged. None if they conflict.
    tree: dict | None = None


class _Clone:
    def __init__(self, case, folder):
        self.folder, self.has_submodule = folder, Shape.SUBMODULE in case.shapes

    def start_from(self, first, *others):
        """False if they conflict."""
        git(self.folder, "checkout", "--quiet", "--force", "-B", "work", first)
        for other in others:
            merged = attempt(self.folder, "git", "-c", "merge.directoryRenames=false", "merge", "-q", other)
            if merged.returncode:
                assert b"CONFLICT" in merged.stdout, merged
                git(self.folder, "merge", "--abort")
                return False
        if self.has_submodule:
            pin = git(self.folder, "rev-parse", f"HEAD:{SUBMODULE}")
            git(self.folder / SUBMODULE, "checkout", "--quiet", "--detach", pin)
        return True

    def do(self, script):
        """Runs it, and commits what it leaves."""
        scripts = self.folder.parent / "scripts"
        run(self.folder, "sh", scripts / f"{script.name}.sh", scripts / f"plain-{script.name}")
        for path in script.nested:
            shutil.rmtree(self.folder / path)
        if script.hidden:
            for flag in ("--no-assume-unchanged", "--no-skip-worktree"):
                git(self.folder, "update-index", flag, *script.hidden)
        if self.has_submodule and git(self.folder / SUBMODULE, "status", "--porcelain"):
            _commit_all(self.folder / SUBMODULE)
        _commit_all(self.folder)
        return git(self.folder, "rev-parse", "HEAD")


def _commit_all(folder):
    git(folder, "add", "--all")
    git(folder, "commit", "--quiet", "--allow-empty", "--message", "The rest")


def expect(case, folder):
    clone, expected = _Clone(case, folder), Expected()
    base = users = "main"
    if case.kind is Kind.DIRTY_JOB:
        clone.start_from(base)
        base = users = clone.do(case.before)
    for work in case.works:
        needs = [expected.results.get(need) for need in work.needs]
        if None in needs or not clone.start_from(*needs or [base]):
            expected.states[work.name] = "blocked"
        elif work.is_unacceptable:
            expected.states[work.name] = "failed"
        else:
            expected.states[work.name] = "completed"
            expected.results[work.name] = clone.do(work.script)
    if case.meanwhile:
        clone.start_from(base)
        users = clone.do(case.meanwhile)
    if clone.start_from(users, *reversed(expected.results.values())):
        expected.tree = trees.of_commit(folder, "HEAD")
    return expected
