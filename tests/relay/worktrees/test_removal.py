"""A worktree goes only when what it holds exists elsewhere."""

import os
import shutil
import subprocess
from pathlib import Path

from tests.lab.waiting import eventually

COMMIT = "echo $ORCA_FLEET_JOB_NAME > $ORCA_FLEET_JOB_NAME; git add -A; git commit -qm work"
HIDING_PLACES = {
    "commits": COMMIT,
    "changed files": "echo x >> README; touch untracked",
    "staged versions": "echo x >> README; git add README; git show HEAD:README > README",
    "stashes": "echo x >> README; git stash -q",
    "ignored files": "echo x >> built/library",
    "nested repositories": f"git init -q built/inner; cd built/inner; {COMMIT}",
    "submodule commits": f"git init -q inner; (cd inner; {COMMIT}); git add inner; git commit -qm inner",
    "commits that are not checked out": f"{COMMIT}; git checkout -q --detach HEAD^",
}


def branches(lab):
    (bare,) = lab.relay_paths().repositories.glob("*.git")
    return lab.git(
        "branch", "--list", "--format=%(refname:short) %(subject)", "orca/*", cwd=bare
    ).splitlines()


def test_each_kind_of_work_that_exists_nowhere_else_is_listed_and_stops_a_removal(lab, desk):
    setup = 'setup = "mkdir built; touch built/library"'
    lab.repository({"README": "hello\n", ".gitignore": "built\n", "orca-fleet.toml": setup})

    for number, (kind, script) in enumerate(HIDING_PLACES.items()):
        tree = desk.work(f"job{number}", script)
        error = desk.refusal("remove_worktree", tree.name)
        assert error.code == "unsaved_work" and f"{kind} (" in error.message and tree.exists()
    assert desk.refusal("remove", "job1", worktree=True).code == "unsaved_work"
    assert desk.refusal("run", ["true"], name="job1", replace=True).code == "unsaved_work"
    assert [each.name for each in desk.fleet.prune().worktrees] == ["job4"]

    for each in desk.fleet.worktrees().worktrees:
        assert each.unsaved and each.size and each.job == each.name
        desk.fleet.remove_worktree(each.name, force=True)
    desk.work("untouched")
    desk.fleet.remove_worktree("untouched")
    desk.work("detached", f"git checkout -q --detach; {COMMIT}")
    assert "commits (" in desk.refusal("remove_worktree", "detached").message
    desk.fleet.remove_worktree("detached", force=True)

    assert not list(lab.relay_paths().worktrees.iterdir())
    rescued, *kept = branches(lab)
    assert rescued.startswith("orca/detached-detached-") and rescued.endswith(" work")
    assert kept.pop(1).startswith("orca/job3-stash-")
    assert kept == ["orca/job0 work", "orca/job6 inner", "orca/job7 work"]


def test_prune_takes_what_is_merged_squashed_or_pulled_and_asks_first(lab, desk):
    lab.repository({".gitignore": "*.log\n"})
    desk.work("pulled", f"{COMMIT}; touch draft; head -c 5000 /dev/zero > big.log")
    desk.work("pulled-then-changed", COMMIT)
    desk.fleet.pull("pulled", "pulled-then-changed")
    desk.work("more", "touch later", worktree="pulled-then-changed")
    for name in ("squashed", "squashed-then-changed", "undone"):
        desk.work(name, COMMIT + ("; git revert --no-edit HEAD" if name == "undone" else ""))
    lab.commit({"squashed-then-changed": "squashed-then-changed\n"})
    lab.commit({"squashed": "squashed\n", "squashed-then-changed": "since\n"})
    desk.fleet.run(["sleep", "99"], name="running")

    refused = lab.cli("worktrees", "prune", status=2)

    assert "ignored: big.log (5.0 KB)" in refused.err and "--yes" in refused.err
    assert desk.fleet.prune(older_than=3600).worktrees == []
    assert len(lab.json("worktrees", "prune", "--dry-run")["worktrees"]) == 3
    asking = lab.terminal("worktrees", "prune")
    asking.sees("[y/N]")
    asking.type(b"\r")
    asking.sees("nothing was removed")
    went = lab.json("worktrees", "prune", "--yes")["worktrees"]
    assert {each["name"]: each["work"] for each in went} == {
        "pulled": "pulled",
        "squashed": "merged",
        "squashed-then-changed": "merged",
    }
    assert branches(lab) == ["orca/pulled work"]
    assert [each.name for each in desk.fleet.worktrees().worktrees] == [
        "pulled-then-changed",
        "undone",
        "running",
    ]
    assert desk.fleet.job("pulled").worktree is None


def test_a_worktree_outlives_its_jobs_and_is_not_removed_under_a_process(lab, desk):
    lab.repository({".gitignore": "cache\n"})
    tree = Path(lab.json("worktrees", "create", "shared")["path"])
    server = "setsid sh -c 'trap \"\" HUP; while :; do date > cache; sleep 0.05; done' >&- 2>&- &"
    desk.fleet.run(
        ["sh", "-c", f"echo work > new; {server} read line"], name="dev", worktree="shared", tty=False
    )
    eventually((tree / "cache").exists)

    assert desk.refusal("create_worktree", "shared").code == "name_taken"
    assert "dev has not exited" in desk.refusal("remove_worktree", "shared", force=True).message
    desk.fleet.send("dev", "\n")
    desk.fleet.wait("dev")
    assert "that dev started still run" in desk.refusal("remove_worktree", "shared", force=True).message
    desk.fleet.remove("dev")
    assert desk.changed("shared") == ["new"]
    desk.write({"bin/cursor": f'#!/bin/sh\necho "$@" > {lab.laptop}/opened'}, lab.laptop)
    (lab.laptop / "bin/cursor").chmod(0o755)
    lab.cli("open", "shared", "--editor", "cursor", env={"PATH": f"{lab.laptop}/bin"})
    assert (lab.laptop / "opened").read_text() == f"--folder-uri file://{tree}\n"
    for _ in range(2):
        desk.fleet.remove_worktree("shared", force=True, request_id="once")
    assert not tree.exists()


def test_a_folder_that_is_not_provably_ours_is_never_deleted(lab, desk):
    lab.repository()
    replaced, linked = desk.work("replaced"), desk.work("linked")
    shutil.rmtree(replaced)
    desk.write({"thesis": "x"}, replaced)
    linked.rename(lab.laptop / "moved")
    linked.symlink_to(lab.laptop / "moved")

    for name in ("replaced", "linked"):
        assert "no longer the worktree that we made" in desk.refusal("remove_worktree", name).message
        desk.fleet.remove_worktree(name, force=True)

    assert (replaced / "thesis").exists() and (linked / "README").exists()
    assert desk.fleet.worktrees().worktrees == []


def test_a_removal_that_fails_half_way_stays_listed_and_can_be_repeated(lab, desk):
    lab.repository()
    tree = desk.work("job")
    # Nobody, root included, can delete a path that is too long to name.
    folder = os.open(tree, os.O_RDONLY)
    for _ in range(25):
        os.mkdir("d" * 200, dir_fd=folder)
        folder, above = os.open("d" * 200, os.O_RDONLY, dir_fd=folder), folder
        os.close(above)
    os.close(folder)

    assert "partly removed" in desk.refusal("remove_worktree", "job", force=True).message
    subprocess.run(["rm", "-r", tree / ("d" * 200)], check=True)
    assert [each.state for each in desk.fleet.worktrees().worktrees] == ["removing"]
    desk.fleet.remove_worktree("job")
    assert not tree.exists() and desk.fleet.worktrees().worktrees == []
