"""What a plan leaves in the repositories of its hosts and of the controller."""

from orca_controller.parts import repositories
from orca_machine.paths import controller_paths
from tests.lab.waiting import eventually
from tests.results.test_code_out import LFS_RULE


def refs(lab, folder, pattern):
    found = next(folder.glob("*.git"), None)
    return lab.git("for-each-ref", "--format=%(refname)", pattern, cwd=found).split() if found else []


def test_tasks_neither_move_the_base_branch_of_their_host_nor_leave_branches_there(lab, planner):
    commit = "touch {0}; git add {0}; git commit -qm {0}; git rev-parse main"
    planner.dispatch("p", one=commit.format("one"), two={"needs": ["one"], "command": commit.format("two")})
    assert {task.summary for task in planner.end("p").values()} == {lab.git("rev-parse", "main")}
    on_host = lab.relay_paths().repositories
    eventually(lambda: refs(lab, on_host, "refs/heads") == ["refs/heads/main"], "the removal of the branches")
    assert planner.files("p") == ["README", "one", "two"]


def test_results_that_come_together_outlive_a_collection_and_a_damaged_one_fails_alone(lab, planner):
    work = {f"t{n}": f"{planner.until('go')}; echo 'result {n}' > {n}" for n in range(34)}
    planner.dispatch("p", **work)
    lab.kill(lab.controller_pid())
    planner.release("go")
    on_host = lab.relay_paths().repositories
    orders = "refs/orca/results/*/work"
    eventually(lambda: len(refs(lab, on_host, orders)) == 2 * len(work), "a result and a ref for each")
    (lab.laptop / "lost").write_text("result 7\n")
    lost = lab.git("hash-object", lab.laptop / "lost")
    (next(on_host.glob("*.git")) / "objects" / lost[:2] / lost[2:]).unlink()

    tasks = planner.end("p")
    assert [name for name, task in tasks.items() if task.state != "completed"] == ["t7"]
    assert "its result could not be fetched" in tasks.pop("t7").reason
    kept = repositories(controller_paths(lab.home))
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
