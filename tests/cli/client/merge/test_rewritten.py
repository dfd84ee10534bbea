"""Merges and syncs where one side has made commits of the other's again."""

from pathlib import Path

import pytest

from tests.lab.repositories import commit, hook, subjects


def test_a_commit_that_the_user_has_dropped_does_not_come_back_with_the_work(lab, desk):
    lab.repository()
    lab.commit({"token": "secret"})
    desk.work("job", commit("code"))
    lab.git("reset", "--quiet", "--hard", "HEAD^")
    desk.fleet.pull("job")

    assert "would bring them back" in desk.refusal("merge", "job").message
    desk.fleet.merge("job", squash=True)

    assert lab.git("ls-files").split() == ["README", "code"]


def test_what_a_job_undid_by_amending_the_users_commit_arrives_or_is_named(lab, desk):
    lab.repository()
    lab.commit({"junk": "x", "kept": "y"})
    desk.work("job", "git rm -q junk; git commit -q --amend -m Better")

    assert "would lack its changes to junk" in desk.refusal("merge", "job", clean=True).message
    desk.fleet.merge("job", squash=True)

    assert lab.git("ls-files").split() == ["README", "kept"]


@pytest.mark.parametrize("how", [{}, {"rebase": True}])
def test_a_sync_after_a_merge_does_not_conflict_with_the_jobs_own_work(lab, desk, how):
    base = lab.repository()
    trees = {
        "committed": desk.work("committed", commit("committed", "first")),
        "uncommitted": desk.work("uncommitted", "echo first > uncommitted"),
        "squashed": desk.work("squashed", commit("squashed", "first")),
    }
    hook(lab.cwd / ".git/hooks", "commit-msg", 'echo "Checked: yes" >> "$1"')

    for name, tree in trees.items():
        desk.fleet.merge(name, squash=name == "squashed")
        desk.write({name: "second\n"}, tree)
        lab.commit({f"after-{name}": ""})
        desk.fleet.sync(name, **how)
        assert desk.changed(name) == [name] and (tree / f"after-{name}").exists()
        desk.fleet.merge(name, squash=name == "squashed")
        assert desk.read(name) == "second\n"

    assert sum(subject.startswith("Add committed") for subject in subjects(lab, base)) == 1


def test_a_job_that_has_moved_brings_only_what_it_has_done_since_the_last_merge(lab, big, desk, fakes):
    lab.repository({".gitignore": "told\n"})
    fakes.define("plain", 'ready = "cursor"')
    Path(desk.fleet.run(agent="plain", host="local", name="a").cwd, "work").write_text("first")
    desk.fleet.merge("a", force=True)
    Path(desk.fleet.move("a", "big").cwd, "work").write_text("second")

    desk.fleet.merge("a", force=True)

    assert desk.read("work") == "second" and not any("earlier job" in each for each in desk.notices)
