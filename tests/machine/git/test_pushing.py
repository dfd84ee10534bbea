"""Pushes of a job's history to a bare remote, held against plain git."""

import asyncio
import os
import random
import subprocess

import pytest

from orca_machine.git import pushing
from orca_machine.git.pushing import Behind, Pusher
from orca_machine.git.remotes import RemoteRepository
from orca_machine.git.run import Git
from orca_machine.git.user_rules import Options, Rules
from orca_proto.errors import FleetError
from orca_proto.side_commits import SNAPSHOT
from orca_proto.v1.code_pb2 import Result
from orca_proto.v1.pull_requests_pb2 import RemoteBranch
from tests.lab.tiers import cases


class Trailer:
    """A hook that changes every commit, as signing does."""

    def exist(self, *, merging):
        return True

    async def run(self, tree, parents, message, author, *, merging):
        return tree, f"{message}\nChecked: yes\n"


class Scene:
    """`job` stands for both the worktree and the repository that pushes. `other` is someone else's clone."""

    def __init__(self, folder):
        self.env = {"PATH": os.environ["PATH"], "HOME": str(folder), "GIT_CONFIG_NOSYSTEM": "1"}
        (folder / ".gitconfig").write_text("[user]\nname = Lab User\nemail = lab@example.invalid\n")
        self.job, self.other, self.remote = folder / "job", folder / "other", folder / "remote"
        self.sh(folder, "git init -q --bare -b main remote; git clone -q remote job; cd job; echo 0 >start")
        self.sh(
            self.job,
            "git add .; git commit -qm Start; git push -q origin HEAD:main; git clone -q ../remote ../other",
        )
        self.base, self.branch = self.sh(self.job, "git rev-parse HEAD"), RemoteBranch(name="work")
        self.saves_fail_after = None

    def sh(self, folder, script):
        done = subprocess.run(["sh", "-ec", script], cwd=folder, env=self.env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def capture(self):
        script = f"""export GIT_INDEX_FILE=.git/scratch; git read-tree HEAD; git add -A; git rev-parse HEAD
            if git diff --cached --quiet; then git rev-parse HEAD
            else git commit-tree -p HEAD -m '{SNAPSHOT}a' $(git write-tree); fi"""
        head, commit = self.sh(self.job, script).split()
        return Result(head=head, commit=commit, base=self.base)

    def by_another(self, branch, name):
        script = (
            f"git fetch -q; git checkout -q origin/{branch}; echo x >{name}; git add .; git commit -qm {name}"
        )
        return self.sh(self.other, f"{script}; git push -q origin HEAD:{branch}; git rev-parse HEAD")

    def push(self, *, may_replace=False, has_worktree=True, **options):
        git = Git(self.job, self.env)
        stored = RemoteBranch()

        async def save():
            if self.saves_fail_after == 0:
                self.branch, self.saves_fail_after = stored, None
                raise FleetError("unreachable", "the controller has gone")
            stored.CopyFrom(self.branch)
            self.saves_fail_after = self.saves_fail_after and self.saves_fail_after - 1

        upstream = [self.sh(self.job, "git fetch -q origin main; git rev-parse FETCH_HEAD")]
        pusher = Pusher(
            git,
            RemoteRepository(git, "origin", "origin"),
            self.branch,
            upstream,
            save,
            has_worktree,
            may_replace,
        )
        wishes = Options("a", print, summaries={"a": "What it said"}, **options)
        return asyncio.run(pusher.push(self.capture(), lambda work: Rules(git, {}, work, wishes, Trailer())))

    def bring_in(self, order):
        """As a host does: uncommitted work is committed, and the pushed work counts as merged."""
        joined, also = order.commit, ""
        if order.merged_work:
            also = f"-p {order.merged_work}"
            if self.sh(self.job, f"git rev-list -1 {order.merged_work} ^{joined}"):
                joined = f"$(git commit-tree -p {joined} {also} -m Merge {joined}^{{tree}})"
        saved = f"$(git commit-tree -p HEAD {also} -m Saved $(git write-tree) 2>/dev/null)"
        self.sh(self.job, f"git add -A; git reset -q {saved}; git merge -q -Xours -m Merge {joined}")

    def catch_up_and_push(self, **options):
        try:
            return self.push(**options)
        except Behind as behind:
            for order in behind.orders:
                if not order.upstream:
                    self.bring_in(order)
        return self.push(**options)

    def files(self):
        return self.sh(self.remote, "git ls-tree --name-only work").split()

    def subjects(self):
        return self.sh(self.remote, "git log --first-parent --reverse --format=%s main..work").splitlines()

    def has_the_jobs_files(self):
        tree = self.sh(self.job, f"git rev-parse {self.capture().commit}^{{tree}}")
        return self.sh(self.remote, "git rev-parse work^{tree}") == tree


@pytest.fixture
def scene(tmp_path):
    return Scene(tmp_path)


def test_later_work_is_added_on_top_of_what_the_rules_made_of_earlier_work(scene):
    scene.sh(scene.job, "echo 1 >a; git add a; git commit -qm First; echo 1 >b; echo 1 >c")
    assert scene.push() and not scene.push()
    scene.sh(scene.job, "git add b; echo 1 >d; git add d; git commit -qm Second; rm c")

    assert scene.push(message="Drop c")

    assert scene.subjects() == ["First", "What it said", "Second", "Drop c"] and scene.has_the_jobs_files()
    assert scene.sh(scene.remote, "git show --format= --name-only work^") == "d"
    assert scene.sh(scene.remote, "git log --format=%b main..work").count("Checked: yes") == 4


@pytest.mark.parametrize(
    ("may_replace", "subjects"), [(True, ["Amended"]), (False, ["First", "What it said"])]
)
def test_rewritten_history_replaces_the_branch_only_where_that_is_allowed(scene, may_replace, subjects):
    scene.sh(scene.job, "echo 1 >a; git add a; git commit -qm First")
    scene.push()
    scene.sh(scene.job, "echo 2 >a; git commit -qam Amended --amend")

    scene.push(may_replace=may_replace)

    assert scene.subjects() == subjects and scene.has_the_jobs_files()


def test_a_push_whose_outcome_was_not_recorded_is_not_taken_for_someone_else_s(scene):
    scene.sh(scene.job, "echo 1 >a")
    scene.saves_fail_after = 1
    with pytest.raises(FleetError):
        scene.push()
    assert not pushing.last_push(scene.branch).commit

    assert (
        not scene.push()
        and not pushing.last_push(scene.branch).theirs
        and scene.subjects() == ["What it said"]
    )


def test_a_plan_s_work_is_merged_with_someone_else_s_and_never_wins_a_conflict(scene):
    scene.sh(scene.job, "echo 1 >a")
    scene.push(has_worktree=False)
    theirs = scene.by_another("work", "b")
    scene.sh(scene.job, "echo 2 >a")
    scene.push(has_worktree=False)
    assert scene.sh(scene.remote, "git rev-parse work^; git show work:a work:b").split() == [theirs, "2", "x"]

    scene.sh(scene.job, "echo mine >b")
    with pytest.raises(FleetError, match="conflict with a in b"):
        scene.push(has_worktree=False)


@pytest.mark.parametrize("has_worktree", [True, False])
@pytest.mark.parametrize("pushes_between", [True, False])
def test_a_commit_that_someone_has_dropped_never_comes_back(scene, has_worktree, pushes_between):
    scene.sh(scene.job, "echo 1 >a; git add a; git commit -qm First")
    if pushes_between:
        scene.push()
    scene.sh(scene.job, "echo hush >key; git add key; git commit -qm Key")
    scene.push()
    scene.sh(scene.remote, "git branch -f work work^")

    assert not scene.catch_up_and_push(has_worktree=has_worktree, may_replace=True)
    scene.sh(scene.job, "echo 2 >a; git commit -qam Second")
    scene.catch_up_and_push(has_worktree=has_worktree, may_replace=True)

    assert scene.subjects() == ["First", "Second"] and "hush" not in scene.sh(scene.remote, "git log -p work")
    scene.sh(scene.remote, "git branch -D work")
    with pytest.raises(FleetError, match="has deleted work"):
        scene.push()


def test_a_job_that_starts_over_gets_the_commits_of_others_again(scene):
    scene.sh(scene.job, "echo 1 >a")
    scene.push()
    scene.by_another("work", "theirs")
    scene.catch_up_and_push()
    scene.sh(scene.job, f"git reset -q --hard {scene.base}; echo 2 >a")

    scene.catch_up_and_push(may_replace=True)

    assert scene.sh(scene.remote, "git show work:a work:theirs").split() == ["2", "x"]


def test_a_repeated_squash_keeps_the_branch_at_one_commit(scene):
    scene.sh(scene.job, "echo 1 >a; git add a; git commit -qm First; echo 1 >b")
    scene.push()
    assert scene.push(squash=True, may_replace=True) and not scene.push(squash=True, may_replace=True)
    scene.sh(scene.job, "echo 1 >c")
    scene.push(squash=True, may_replace=True, message="All of it")
    assert scene.subjects() == ["All of it"] and scene.has_the_jobs_files()


_MOVES = (
    "git reset -q --hard $(git merge-base origin/main HEAD)",
    "echo {n} >f{k}",
    "rm -f f{k}",
    "echo {n} >f{k}; git add f{k}; git commit -qm c{n} f{k}",
    "git add -A; git commit -qm c{n} --allow-empty",
    "echo {n} >f{k}; git add -A; git commit -qm c{n}; echo {n}+ >f{k}; git commit -qa --amend --no-edit",
    "git log -1 --format=%s | grep -qv ^c || git reset -q --soft HEAD^",
    "git add -A; git commit -qm c{n} --allow-empty; git fetch -q; git merge -q -m Main origin/main",
    "git add -A; git commit -qm c{n} --allow-empty; "
    "git pull -q --rebase -Xtheirs origin main || git rebase --abort",
)


def _check_random_history(scene, seed, pushes):
    dice, theirs, tip = random.Random(seed), [], None
    scene.sh(scene.job, "echo own >own; git add own; git commit -qm Own; git commit -q --allow-empty -m More")
    for push in range(pushes):
        for step in range(dice.randint(1, 3)):
            scene.sh(scene.job, dice.choice(_MOVES).format(n=f"{push}.{step}", k=dice.randrange(3)))
        if dice.random() < 0.4:
            scene.by_another("main", f"main{push}")
        if tip and dice.random() < 0.3:
            theirs.append(scene.by_another("work", f"theirs{push}"))
        options = {"may_replace": dice.random() < 0.3, "squash": dice.random() < 0.2}
        scene.sh(scene.job, "echo own >own; git add own")
        scene.catch_up_and_push(**options)

        kept = [*theirs, *([tip] if tip and not options["may_replace"] else [])]
        assert scene.has_the_jobs_files() and not scene.sh(
            scene.remote, f"git rev-list {' '.join(kept)} ^work"
        )
        unchecked = "git log --format=%H --invert-grep --grep='Checked: yes' main..work"
        assert set(scene.sh(scene.remote, unchecked).split()) == set(theirs)
        assert sum(name.startswith("theirs") for name in scene.files()) == len(theirs)
        assert not scene.push(**options)
        tip = scene.sh(scene.remote, "git rev-parse work")


@pytest.mark.parametrize("seed", cases(range(200), extended=range(3, 200)))
def test_whatever_a_job_does_the_branch_has_its_files_and_everybody_else_s_commits(scene, seed):
    _check_random_history(scene, seed, 6)
