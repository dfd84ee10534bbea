"""A case done through the product, and held against what plain git gave."""

import contextlib
import json
import random

from orca_fleet import FleetError
from tests.differential import checker, plain_git, repository, scripts, trees
from tests.differential.cases import Kind
from tests.differential.git import git, run

# For jobs to end. Only a hang takes this long.
_WAIT_SECONDS = 180


class Trial:
    def __init__(self, case, folder, hosts, relays):
        self.case, self.folder, self.relays = case, folder, relays
        self.name = f"s{case.seed}"
        self.problems = []
        # All that the user has been told.
        self.messages = []
        dice = random.Random(case.seed)
        self.hosts = {work.name: dice.choice(hosts) for work in case.works}
        self.scripts = folder / "scripts"
        self.scripts.mkdir(parents=True)
        for script in filter(None, [case.before, case.meanwhile, *(work.script for work in case.works)]):
            (self.scripts / f"{script.name}.sh").write_bytes(bytes(script))
        self.home, self.plain = repository.build(folder, case.seed, case.shapes)
        self.expected = plain_git.expect(case, self.plain)
        self.base = git(self.home, "rev-parse", "HEAD")

    def run(self, fleet):
        """Returns the problems. With none, it leaves no job, plan or worktree behind."""
        self.fleet = fleet
        try:
            if self.case.kind is Kind.PLAN:
                self._run_plan()
            else:
                self._run_jobs()
        except FleetError as error:
            self.problems.append(f"{error.code}: {error}")
        written = {}
        for work in self.case.works:
            written |= scripts.read_record(self.scripts / work.name)
        self.problems += checker.losses(written, self.home, self.relays, self.messages)
        if not self.problems:
            self._clean_up()
        return self.problems

    def _argv(self, script):
        return ["sh", str(self.scripts / f"{script.name}.sh"), str(self.scripts / script.name)]

    def _as_user(self, script):
        if script:
            run(self.home, *self._argv(script))
        self.base = git(self.home, "rev-parse", "HEAD")

    def _refusal(self, call, *arguments, **options):
        try:
            call(*arguments, **options)
        except FleetError as error:
            if error.code == "internal":
                raise
            self.messages.append(f"{error} {error.hint}")
            return error
        return None

    def _merge(self, name, *, is_acceptable, **options):
        error = self._refusal(self.fleet.merge, name, repo=self.home, squash=self.case.squash, **options)
        if error and is_acceptable:
            self.problems.append(f"the merge of {name} failed: {error}")
        if not error and not is_acceptable:
            self.problems.append(f"the merge of {name} should have been refused")

    def _compare_checkout(self):
        wanted = self.expected.tree
        self.problems += checker.differences("the checkout", trees.of_checkout(self.home), wanted)
        if self.case.kind is Kind.DIRTY_JOB:
            if git(self.home, "rev-parse", "HEAD") != self.base:
                self.problems.append("the merge of a dirty job moved HEAD")
            return
        self.problems += checker.differences("HEAD", trees.of_commit(self.home, "HEAD"), wanted)
        if repository.signs(self.home, self.case.shapes):
            commits = git(self.home, "rev-list", f"{self.base}..HEAD").split()
            unsigned = [
                each for each in commits if "\ngpgsig" not in git(self.home, "cat-file", "commit", each)
            ]
            if unsigned:
                self.problems.append(f"these merged commits are not signed: {' '.join(unsigned)}")

    def _run_jobs(self):
        jobs = {f"{self.name}{work.name}": work for work in self.case.works}
        options = {"repo": self.home, "dirty": self.case.kind is Kind.DIRTY_JOB, "tty": False}
        self._as_user(self.case.before)
        for name, work in jobs.items():
            self.fleet.run(self._argv(work.script), name=name, host=self.hosts[work.name], **options)
        for job in self.fleet.wait(*jobs, timeout=_WAIT_SECONDS):
            if job.exit_code != 0:
                self.problems.append(f"{job.name} exited {job.exit_code}: {list(self.fleet.logs(job.id))}")
        self._as_user(self.case.meanwhile)
        for name, work in jobs.items():
            self._merge(name, is_acceptable=not work.is_unacceptable, clean=self.case.clean)
            if work.is_unacceptable or not self.case.clean:
                # It may refuse. If it does not, it must lose nothing.
                self._refusal(self.fleet.remove, name, worktree=True)
        self._compare_checkout()

    def _dispatch(self):
        text = ""
        for work in self.case.works:
            text += f'[[task]]\nid = "{work.name}"\nhost = "{self.hosts[work.name]}"\n'
            text += f"needs = {json.dumps(work.needs)}\ncommand = {json.dumps(self._argv(work.script))}\n"
        (path := self.folder / f"{self.name}.toml").write_text(text)
        self.fleet.dispatch(path, repo=self.home)

    def _run_plan(self):
        self._dispatch()
        tasks = self.fleet.wait_for_plan(self.name, timeout=_WAIT_SECONDS)
        for task in tasks:
            self.messages += [task.reason or "", *task.remarks]
            if task.state != (wanted := self.expected.states[task.id]):
                self.problems.append(f"{task.id} is {task.state}, not {wanted}: {task.reason}")
        completed = [task.id for task in tasks if task.state == "completed"]
        self._as_user(self.case.meanwhile)
        is_clean, is_whole = self.expected.tree is not None, len(completed) == len(tasks)
        if not is_clean:
            self._compare_results(completed)
        self._merge(self.name, is_acceptable=is_clean and is_whole)
        if completed and not is_whole:
            self._merge(self.name, is_acceptable=is_clean, partial=True)
        if is_clean:
            self._compare_checkout()
        if (error := self._refusal(self.fleet.remove_plan, self.name)) and is_whole:
            self.problems.append(f"the plan cannot be removed: {error}")

    def _compare_results(self, names):
        for name in names:
            (pulled,) = self.fleet.pull(f"{self.name}.{name}", repo=self.home)
            if name in self.expected.results:
                wanted = trees.of_commit(self.plain, self.expected.results[name])
                found = trees.of_commit(self.home, pulled.branch)
                self.problems += checker.differences(f"the result of {name}", found, wanted)

    def _clean_up(self):
        """Each of these may have gone already."""
        is_plan = self.case.kind is Kind.PLAN
        if is_plan:
            with contextlib.suppress(FleetError):
                self.fleet.remove_plan(self.name, force=True)
        for work in self.case.works:
            if is_plan and self.expected.states[work.name] == "failed":
                with contextlib.suppress(FleetError):
                    self.fleet.remove_worktree(f"{self.name}.{work.name}", force=True)
            if not is_plan:
                with contextlib.suppress(FleetError):
                    self.fleet.remove(f"{self.name}{work.name}", worktree=True, force=True)
