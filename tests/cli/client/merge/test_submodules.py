"""Work in a submodule comes home, from a job, a plan and a move."""

from pathlib import Path

from tests.lab.waiting import eventually

COMMIT = "git add -A; git commit -qm work"


def test_a_merge_brings_a_submodules_commits_and_edits_and_pins_them(lab, desk, library):
    tree = desk.work("job", f"cd lib; echo new > code; {COMMIT}; touch uncommitted")
    assert desk.changed("job") == ["lib", "lib/code", "lib/uncommitted"]

    desk.fleet.merge("job", clean=True)

    assert desk.read("lib/code") == "new\n" and (library / "uncommitted").exists() and not tree.exists()
    assert lab.git("rev-parse", "HEAD:lib") == lab.git("rev-parse", "orca/job", cwd=library)
    assert lab.git("status", "--porcelain") == ""


def test_a_task_builds_on_what_its_need_did_in_a_submodule_on_another_host(lab, big, planner, library):
    planner.dispatch(
        "p",
        one={"host": "big", "command": "echo one >> lib/code"},
        two={"host": "local", "needs": ["one"], "command": f"cd lib; echo two >> code; {COMMIT}"},
        other={"host": "big", "command": "touch other"},
    )
    assert {task.state for task in planner.end("p").values()} == {"completed"}
    eventually(lambda: not planner.fleet.worktrees().worktrees, "the removal of their worktrees")

    planner.fleet.merge("p")

    assert (library / "code").read_text() == "old\none\ntwo\n" and (lab.cwd / "other").exists()
    assert lab.git("status", "--porcelain") == ""


def test_a_move_carries_many_commits_a_stash_a_branch_and_a_submodule(lab, big, desk, library, fakes):
    fakes.define("plain", 'ready = "cursor"')
    here = Path(desk.fleet.run(agent="plain", host="local", name="a").cwd)
    steps = [
        f"for n in $(seq 50); do echo $n > file-$n; {COMMIT}; done",
        f"git switch -qc side; touch aside; {COMMIT}; git switch -q -",
        "echo stashed > README; git stash -q; echo changed > README",
        f"cd lib; echo new > code; {COMMIT}; touch uncommitted",
    ]
    desk.fleet.run(["sh", "-ec", "; ".join(steps)], name="steps", worktree="a", tty=False)
    assert desk.fleet.wait("steps")[0].exit_code == 0

    def state(top):
        looks = (["log", "--format=%H", "HEAD"], ["status", "--porcelain"], ["stash", "list"], ["diff"])
        found = [lab.git(*look, cwd=folder) for look in looks for folder in (top, top / "lib")]
        return found, lab.git("rev-parse", "side", cwd=top)

    before = state(here)
    there = Path(desk.fleet.move("a", "big").cwd)

    assert there.is_relative_to(big.home) and state(there) == before
    assert len(desk.changed("a")) == 54


def test_a_pinned_repository_with_no_commit_is_named_and_holds_up_no_pull(lab, desk):
    lab.repository()
    desk.work(
        "job", f"git init -q pkg; (cd pkg; touch a; {COMMIT}); {COMMIT}; rm -rf pkg/.git; git init -q pkg"
    )

    desk.fleet.pull("job")

    assert "(pkg)" in desk.notices[-1]
    assert desk.refusal("remove_worktree", "job").code == "unsaved_work"


def test_a_tagged_commit_in_a_submodule_that_the_job_removed_is_not_lost(lab, desk, library):
    tagged = f"cd lib; touch new; {COMMIT}; git tag v2; git checkout -q HEAD^; cd .."
    desk.work("job", f"{tagged}; git rm -q lib; git commit -qm 'Drop lib'")
    desk.work("clean", "git rm -q lib; git commit -qm 'Drop lib'")
    desk.fleet.pull("job", "clean")

    assert "submodule commits (lib" in desk.refusal("remove_worktree", "job").message
    desk.fleet.remove_worktree("clean")


def test_a_running_job_may_remove_folders_in_a_submodules_git_folder_during_a_look(lab, desk, library):
    steps = [
        "git submodule --quiet absorbgitdirs; cd lib; echo new > code",
        'cd "$(git rev-parse --git-path objects)"; pwd',
        # As git does with the objects of a fetch.
        "while :; do mkdir -p $(seq -f tmp_objdir-%g/pack 200); rm -r tmp_objdir-*; done",
    ]
    desk.fleet.run(["sh", "-ec", "; ".join(steps)], name="job", tty=False)
    eventually(lambda: "/modules/lib/objects" in desk.output("job"), lambda: desk.output("job"))

    assert [desk.changed("job") for _ in range(20)] == [["lib", "lib/code"]] * 20
    assert desk.fleet.job("job").verdict == "live"
