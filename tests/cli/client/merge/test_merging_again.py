"""A second merge brings what the job has done since the first, and undoes nothing of the user's."""

import pytest

WAYS = ["plain", "squash", "dirty", "hook"]


class Job:
    def __init__(self, lab, desk, way):
        self.lab, self.desk, self.way = lab, desk, way
        lab.repository({"mine": "old\n"})
        if way == "dirty":
            desk.write({"mine": "uncommitted\n"})
        if way == "hook":  # which gives every commit a new id
            desk.write({".git/hooks/commit-msg": '#!/bin/sh\necho "Checked: yes" >> "$1"\n'})
            (lab.cwd / ".git/hooks/commit-msg").chmod(0o755)
        script = "echo one > one; git add one; git commit -qm one; echo draft > draft"
        self.tree = desk.work("job", script, dirty=way == "dirty")

    def merge(self):
        return self.desk.fleet.merge("job", squash=self.way == "squash")

    def files_at_home(self):
        return sorted(each.name for each in self.lab.cwd.iterdir() if each.is_file())


@pytest.mark.parametrize("way", WAYS)
def test_the_users_fixes_on_the_jobs_branch_outlast_its_next_merge(lab, desk, way):
    job, review = Job(lab, desk, way), lab.laptop / "review"
    desk.fleet.pull("job")
    lab.git("worktree", "add", "--quiet", review, "orca/job")
    desk.write({"fix": "fix\n"}, review)
    lab.git("add", "fix", cwd=review)
    lab.git("commit", "--quiet", "--message", "Fix", cwd=review)
    lab.git("worktree", "remove", review)
    job.merge()
    lab.git("branch", "-D", "orca/job")

    assert job.merge().outcome == "unchanged"
    (job.tree / "draft").rename(job.tree / "two")
    job.merge()

    assert job.files_at_home() == ["fix", "mine", "one", "two"]


@pytest.mark.parametrize("way", WAYS)
def test_a_job_that_only_takes_back_a_merged_draft_has_it_taken_back(lab, desk, way):
    job = Job(lab, desk, way)
    job.merge()

    (job.tree / "draft").unlink()

    assert job.merge().files == 1 and job.files_at_home() == ["mine", "one"]
    assert job.merge().outcome == "unchanged"
    desk.write({"draft": "draft\n"}, job.tree)  # which gives the first snapshot's very commit
    assert job.merge().files == 1 and desk.read("draft") == "draft\n"


@pytest.mark.parametrize("way", WAYS)
def test_merged_work_stays_when_the_job_turns_to_another_branch_or_stashes(lab, desk, way):
    job = Job(lab, desk, way)
    base = desk.fleet.job("job").worktree.base
    job.merge()

    lab.git("stash", "--quiet", "--include-untracked", cwd=job.tree)
    job.merge()
    lab.git("switch", "--quiet", "--create", "next", base, cwd=job.tree)
    desk.write({"two": "two\n"}, job.tree)
    job.merge()

    assert job.files_at_home() == ["draft", "mine", "one", "two"]


def test_what_the_job_amended_away_is_taken_back(lab, desk):
    job = Job(lab, desk, "plain")
    job.merge()

    lab.git("mv", "one", "two", cwd=job.tree)
    lab.git("commit", "--quiet", "--amend", "--no-edit", cwd=job.tree)
    job.merge()

    assert job.files_at_home() == ["draft", "mine", "two"]


@pytest.mark.parametrize("way", WAYS)
def test_a_job_that_goes_back_to_before_a_sync_undoes_no_commit_of_the_users(lab, desk, way):
    job = Job(lab, desk, way)
    before = lab.git("rev-parse", "HEAD", cwd=job.tree)
    job.merge()
    lab.commit({"later": "the user's\n"})
    desk.fleet.sync("job")
    desk.write({"two": "two\n"}, job.tree)
    job.merge()

    lab.git("reset", "--quiet", "--hard", before, cwd=job.tree)
    desk.write({"three": "three\n"}, job.tree)
    job.merge()

    assert job.files_at_home() == ["draft", "later", "mine", "one", "three", "two"]


@pytest.mark.parametrize("way", WAYS)
def test_a_sync_does_not_give_back_what_the_job_deleted_after_a_merge(lab, desk, way):
    job = Job(lab, desk, way)
    job.merge()
    lab.commit({"later": "the user's\n"})

    (job.tree / "draft").unlink()
    desk.fleet.sync("job")
    job.merge()

    assert job.files_at_home() == ["later", "mine", "one"] and not (job.tree / "draft").exists()


@pytest.mark.parametrize("way", WAYS)
def test_what_the_user_deleted_after_a_merge_stays_away_or_is_named(lab, desk, way):
    job = Job(lab, desk, way)
    job.merge()
    (lab.cwd / "draft").unlink()
    lab.commit({})

    desk.write({"two": "two\n"}, job.tree)
    job.merge()

    is_named = any("brings again what an earlier one did to draft," in notice for notice in desk.notices)
    assert ("draft" in job.files_at_home()) == is_named == (way == "dirty")


def test_a_squash_that_was_reverted_can_be_merged_again(lab, desk):
    job = Job(lab, desk, "squash")
    job.merge()
    lab.git("revert", "--no-edit", "HEAD")

    assert job.merge().files == 2


@pytest.mark.parametrize("way", ["plain", "squash"])
def test_after_a_reset_every_round_comes_again(lab, desk, way):
    job = Job(lab, desk, way)
    start = lab.git("rev-parse", "HEAD")
    job.merge()
    (job.tree / "draft").unlink()
    job.merge()
    lab.git("reset", "--quiet", "--hard", start)

    job.merge()

    assert job.files_at_home() == ["mine", "one"]
