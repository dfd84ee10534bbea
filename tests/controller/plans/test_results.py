"""What a plan leaves in the repositories of its hosts and of the controller."""

from pathlib import Path

from orca_controller.repos.repositories import repositories_folder
from orca_machine.daemon.paths import controller_paths
from tests.lab.repositories import LFS_RULE
from tests.lab.waiting import eventually


def refs(lab, folder, pattern):
    found = next(folder.glob("*.git"), None)
    return lab.git("for-each-ref", "--format=%(refname)", pattern, cwd=found).split() if found else []


def test_tasks_neither_move_the_base_branch_of_their_host_nor_leave_branches_there(lab, planner):
    commit = "touch {0}; git add {0}; git commit -qm {0}; git rev-parse main"
    planner.dispatch("p", one=commit.format("one"), two={"needs": ["one"], "command": commit.format("two")})
    assert {task.summary for task in planner.end("p").values()} == {lab.git("rev-parse", "main")}
    on_host = lab.relay_paths().repositories
    eventually(lambda: refs(lab, on_host, "refs/orca/results") == [], "the removal of the worktrees")
    assert refs(lab, on_host, "refs/heads") == [] and not list(lab.relay_paths().state.glob("git/*"))
    assert planner.files("p") == ["README", "one", "two"]


def test_results_that_come_together_outlive_a_collection_and_a_damaged_one_fails_alone(lab, planner):
    work = {f"t{n}": f"{planner.until('go')}; echo 'result {n}' > {n}" for n in range(34)}
    work["t7"] += "; printf '%03000d' 0 > .gitattributes"
    planner.dispatch("p", **work)
    lab.kill(lab.controller_pid())
    planner.release("go")
    on_host = lab.relay_paths().repositories
    orders = "refs/orca/results/*/work"
    eventually(lambda: len(refs(lab, on_host, orders)) == len(work), "a result for each")

    tasks = planner.end("p")
    assert [name for name, task in tasks.items() if task.state != "completed"] == ["t7"]
    assert "its result could not be fetched" in tasks.pop("t7").reason
    worktrees = lab.relay_paths().worktrees
    eventually(lambda: [each.name for each in worktrees.iterdir()] == ["p.t7"], "the removal of the others")
    assert b"+result 7" in planner.fleet.diff("p.t7").patch
    kept = repositories_folder(controller_paths(lab.home))
    assert len(refs(lab, kept, "refs/orca/plans/*/results/*")) < len(tasks) / 2
    bare = next(kept.glob("*.git"))
    assert len(list(bare.glob("objects/pack/*.pack"))) < len(tasks) / 2
    lab.git("gc", "--quiet", "--prune=now", cwd=bare)
    for name, task in tasks.items():
        assert lab.git("show", f"{task.commit}:{name[1:]}", cwd=bare) == f"result {name[1:]}"


def test_the_large_files_of_a_task_with_a_base_of_its_own_come_home(lab, big, planner):
    lab.git("lfs", "install", "--skip-repo")
    lab.commit({".gitattributes": LFS_RULE, "old.bin": "old"})
    lab.git("branch", "earlier")
    lab.commit({"later": ""})
    planner.dispatch("p", a={"command": "echo new > new.bin", "base": "earlier"})
    assert planner.end("p")["a"].state == "completed"
    planner.fleet.merge("p.a")
    assert (lab.cwd / "new.bin").read_text() == "new\n"


def needing(*needs, command):
    return {"needs": list(needs), "command": command}


def test_a_merge_from_several_bases_brings_back_no_file_that_a_task_deleted(lab, planner):
    adds = {name: f"echo {name} > {name}" for name in "abc"}
    cleanup, docs = needing("a", "b", command="rm a b"), needing("a", "b", "c", command="touch docs")
    planner.dispatch("p", **adds, cleanup=cleanup, docs=docs)
    planner.end("p")

    planner.fleet.merge("p")

    assert lab.git("ls-files").split() == ["README", "c", "docs"]


def test_what_a_task_leaves_out_of_its_result_is_kept_and_said(lab, planner):
    lab.commit({".gitignore": "out/\n__pycache__/\n"})
    commit = "git add -A; git commit -qm work"
    planner.dispatch(
        "p",
        model={
            "command": "mkdir out; echo weights > out/model.bin; touch code",
            "check": "test -s out/model.bin",
        },
        cache={"command": "mkdir __pycache__; touch __pycache__/x cached"},
        checked={"command": "touch checked", "check": "mkdir out; touch out/report"},
        nested="git init -q pkg; touch pkg/file more",
        side=f"git switch -qc side; touch aside; {commit}; git switch -q -; touch own",
        idle="true",
        background="touch begun; sleep 600 &",
        squashed=needing("model", command=f"git reset -q --soft main; touch too; {commit}"),
        astray=needing("model", command="git switch -qc x main; touch astray"),
        pinned=f"git init -q pkg; (cd pkg; touch file; {commit}); {commit}",
    )

    tasks = planner.end("p")

    assert "lacks the work of model, in code" in tasks.pop("astray").reason
    assert "would pin pkg" in tasks.pop("pinned").reason
    assert {task.state for task in tasks.values()} == {"completed"}
    remarks = {name: " ".join(task.remarks) for name, task in tasks.items()}
    assert remarks["idle"] == "it changed nothing" and remarks["checked"] == remarks["squashed"] == ""
    assert "were stopped" in remarks["background"] and "branch side" in remarks["side"]
    assert "nested repositories (pkg/)" in remarks["nested"] and remarks["cache"] == ""
    assert "ignored files (out/)" in lab.cli("tasks", "show", "p.model").out
    told = {message.task for message in planner.fleet.inbox(types=["leftover"])}
    assert told == {"model", "nested", "side", "background"}
    state = lab.relay_paths().state
    eventually(lambda: len(list(state.glob("worktrees/*"))) == 2, "the removal of the completed ones")
    assert Path(remarks["model"].split()[-1], "out/model.bin").read_text() == "weights\n"
    trashed = sorted(each.name.partition("-")[0] for each in state.glob("trash/*"))
    assert trashed == [
        "p.cache",
        "p.model",
        "p.nested",
    ]

    assert (
        "astray (failed)" in lab.error("merge", "p", status=1)["message"]
        and lab.git("ls-files", "code") == ""
    )
    assert "p.model" in lab.error("tasks", "rm", "p", status=1)["message"]
    assert lab.json("merge", "p", "--partial")["missing"] == ["pinned (failed)", "astray (failed)"]
    assert (lab.cwd / "too").exists() and "branch-side" in lab.git("for-each-ref", "refs/orca/kept/p")
    lab.cli("tasks", "rm", "p", cwd=lab.laptop)


def test_a_tasks_commit_bears_its_agents_summary(lab, planner):
    planner.dispatch(
        "p", a={"prompt": "Cache it.\nRUN touch new; orca-fleet worker done --summary 'Cache the index'"}
    )
    planner.end("p")

    planner.fleet.merge("p")

    assert lab.git("log", "-1", "--format=%s") == "Cache the index"
