"""What `sync` says of the remote, and what a job says of a conflict that it has left."""

import asyncio
import subprocess

import pytest

from orca_fleet.client import remote_branches
from orca_fleet.views import rows
from orca_machine.git.run import Git
from tests.lab import forges
from tests.lab.repositories import commit
from tests.lab.waiting import eventually


@pytest.mark.extended
@pytest.mark.parametrize("sandbox", [False, True])
def test_a_job_shows_its_conflict_until_that_is_resolved_or_aborted(lab, desk, sandbox):
    lab.repository({"a": "a\n", "b": "b\n"})
    desk.work("fix", f"{commit('a')}; {commit('b')}", sandbox=sandbox)
    lab.commit({"a": "mine\n", "b": "mine\n"})

    def conflict_after(script, is_wanted):
        job = desk.fleet.run(["sh", "-ec", script], worktree="fix", tty=False)
        assert desk.fleet.wait(job.id)[0].exit_code == 0
        eventually(lambda: is_wanted(desk.fleet.job("fix").conflict), "the conflict's new state")

    assert desk.refusal("sync", "fix").code == "conflict"
    assert "conflict with main in a and 1 more" in lab.cli("ps").out
    assert "the merge of main is unfinished" in lab.cli("show", "fix").out
    assert rows.job_row(desk.fleet.job("fix")).word == "conflict"
    report = lab.json("report")
    assert [each["name"] for each in report["waiting"]] == ["fix"] and report["finished"] == []

    lab.kill(lab.relay_pid())
    conflict_after("git add a", lambda conflict: conflict.paths == ["b"])
    conflict_after("git merge --abort", lambda conflict: conflict is None)
    assert desk.refusal("sync", "fix", rebase=True).code == "conflict"
    assert desk.fleet.job("fix").conflict.operation == "rebase"
    finish = "git add a; GIT_EDITOR=: git rebase --continue || git add b; GIT_EDITOR=: git rebase --continue"
    conflict_after(finish, lambda conflict: conflict is None)
    assert lab.json("report")["waiting"] == [] and "conflict with" not in lab.cli("ps").out


@pytest.mark.extended
def test_sync_says_that_the_remote_is_ahead_and_fetches_nothing(lab, desk):
    lab.repository()
    origin = lab.laptop / "origin"
    lab.git("clone", "--quiet", "--bare", lab.cwd, origin)
    lab.git("remote", "add", "origin", origin)
    desk.work("fix")
    assert "ahead" not in lab.cli("sync", "fix").err
    forges.push_as_another(lab, origin, "main", {"new": "new\n"})

    assert "origin/main is ahead, with commits that you have not fetched" in lab.cli("sync", "fix").err
    assert lab.git("for-each-ref", "refs/remotes") == ""


def test_a_remote_that_does_not_answer_is_judged_by_the_last_fetch(tmp_path):
    script = """
        git init -qb main origin; cd origin; git commit -q --allow-empty -m one; git clone -q . ../clone
        git commit -q --allow-empty -m two; cd ../clone; git fetch -q; mv ../origin ../gone
    """
    env = {"PATH": "/usr/local/bin:/usr/bin:/bin", "HOME": str(tmp_path)}
    (tmp_path / ".gitconfig").write_text("[user]\nname = Me\nemail = me@localhost\n")
    subprocess.run(["sh", "-ec", script], cwd=tmp_path, env=env, check=True)

    notice = asyncio.run(remote_branches.notice_if_ahead(Git(tmp_path / "clone", env), "main"))

    assert notice.startswith("origin/main is ahead, with 1 commit that main lacks")
