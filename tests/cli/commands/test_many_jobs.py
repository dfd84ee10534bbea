"""`ps --repo`, `stop --all` and `rm --exited`."""

import pytest


def names(answer):
    return [job["name"] for job in answer["jobs"]]


@pytest.mark.extended
def test_each_takes_the_jobs_that_fit_and_a_repeat_takes_no_more(lab, desk):
    lab.repository()
    other = lab.laptop / "other"
    lab.git("clone", "--quiet", lab.cwd, other)
    desk.work("gone")
    desk.fleet.remove_worktree("gone")
    desk.work("draft", "echo x > new")
    desk.fleet.run(["cat"], name="here")
    desk.fleet.run(["cat"], name="there", repo=other)
    desk.fleet.run(["cat"], name="folder", cwd=other)

    assert names(lab.json("ps", "--repo", ".")) == ["gone", "draft", "here"]
    assert names(lab.json("ps", "--repo", other)) == ["there", "folder"]
    assert lab.job("there")["repository"] == "other"
    assert lab.error("ps", "--repo", "nowhere", status=2)["code"] == "not_found"
    assert lab.error("stop", "--all", "here", status=2)["code"] == "bad_input"

    assert names(lab.json("stop", "--all", "--repo", other, "--request-id", "x")) == ["there", "folder"]
    desk.fleet.run(["cat"], name="late", cwd=other)
    assert names(lab.json("stop", "--all", "--repo", other, "--request-id", "x")) == ["there", "folder"]
    assert names(lab.json("rm", "--exited", "--worktree")) == ["gone", "there", "folder"]
    assert [each.name for each in desk.fleet.worktrees().worktrees] == ["draft", "here"]
    assert names(lab.json("stop", "--all")) == ["here", "late"]
    assert names(lab.json("rm", "--exited")) == ["draft", "here", "late"]
    assert lab.cli("stop", "--all").out == "no job is running\n"
