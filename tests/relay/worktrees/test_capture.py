"""All that a job made comes home or is named, and a host deletes only what the user holds now."""

from orca_controller.repos.repositories import repositories_folder
from orca_machine.daemon.paths import controller_paths
from tests.lab.waiting import eventually

COMMIT = "git add -A; git commit -qm work"


def kept(lab, pull, name):
    """By the kind of each ref, its version of a file."""
    return {ref.rpartition("/")[2].split("-")[0]: lab.git("show", f"{ref}:{name}") for ref in pull.kept}


def test_commits_come_home_from_wherever_they_are_and_changes_however_they_are_hidden(lab, desk, big):
    lab.repository(dict.fromkeys(("file", "assumed", "skipped", "script", "src/code"), "old\n"))
    steps = [
        f"git switch -qc side; echo branch > file; {COMMIT}; git switch -q -",
        f"git switch -q --detach; echo tag > file; {COMMIT}; git tag -am Note v1; git switch -q -",
        f"git switch -q --detach; echo detached > file; {COMMIT}; git switch -q -",
        f"echo rewritten > file; {COMMIT}; echo final > file; git commit -qa --amend -m Final",
        "echo stash > file; git stash -q; echo staged > file; git add file; echo final > file",
        "git update-index --assume-unchanged assumed; git update-index --skip-worktree skipped",
        "echo new | tee assumed > skipped; git config core.fileMode false; chmod +x script",
        "for n in $(seq 120); do echo $n > many-$n; done",
        "git worktree add -q ../beside",
        "git init -q src; git init -q pkg; touch pkg/file; echo out > .git-ignored",
        "echo .git-ignored >> $(git rev-parse --git-path info/exclude)",
    ]
    desk.work("job", "; ".join(steps))

    (pull,) = desk.fleet.pull("job")

    kinds = ("branch", "tag", "detached", "rewritten", "stash", "staged")
    assert kept(lab, pull, "file") == {kind: kind for kind in kinds}
    assert lab.git("show", "orca/job:assumed", "orca/job:skipped", "orca/job:many-120").split() == [
        "new",
        "new",
        "120",
    ]
    assert lab.git("ls-tree", "orca/job", "script").startswith("100755")
    assert "branch side, tag v1" in desk.notices[-2] and not list(lab.cwd.glob(".git/objects/pack/*.keep"))
    assert "ignored files (.git-ignored)" in desk.notices[-1] and "(pkg/, src/.git)" in desk.notices[-1]
    assert "worktrees that it added" in desk.notices[-1]
    assert {each.kind for each in desk.fleet.worktrees().worktrees[0].unsaved} == {
        "ignored files",
        "nested repositories",
    }


def test_an_unnamed_jobs_worktree_stays_for_a_commit_that_only_its_reflog_has(lab, desk):
    lab.repository()
    job = desk.fleet.run(["sh", "-c", f"git switch -q --detach; touch new; {COMMIT}; git switch -q -"])

    eventually(lambda: "keeps its worktree" in lab.cli("hosts", "logs", "local").out)

    assert kept(lab, desk.fleet.pull(job.name)[0], "new") == {"detached": ""}


def test_a_job_that_is_stuck_in_a_rebase_or_a_merge_gives_its_commits_and_no_markers(lab, desk):
    lab.repository({"file": "old\n"})
    script = f"test $ORCA_FLEET_JOB_NAME = try-3 && exit; echo own > file; {COMMIT}; touch second; {COMMIT}"
    desk.fleet.fan_out(["sh", "-c", script], name="try", count=3)
    desk.fleet.wait("try")
    lab.commit({"file": "moved on\n"})
    assert desk.refusal("sync", "try-1", rebase=True).code == desk.refusal("sync", "try-2").code == "conflict"

    cleaned = desk.fleet.merge("try-3", clean=True).cleaned

    for pull in cleaned[:2]:
        assert lab.git("log", "--format=%s", f"main..{pull.branch}").split() == ["work", "work"]
        assert (
            lab.git("show", f"{pull.branch}:file") == "own"
            and "<<<<" in kept(lab, pull, "file")["unfinished"]
        )
    assert "try-1 is in the middle of a rebase" in desk.notices


def test_a_damaged_side_commit_holds_up_no_work_and_stays_on_the_host(lab, desk):
    lab.repository()
    damage = "git cat-file commit HEAD | sed 's/ <.*>//' | git hash-object -t commit -w --literally --stdin"
    desk.work("job", f"git branch damaged $({damage}); echo work > new")

    desk.fleet.merge("job", clean=True)

    (bare,) = lab.relay_paths().repositories.glob("*.git")
    assert desk.read("new") == "work\n" and any(
        "damaged commits (branch damaged)" in each for each in desk.notices
    )
    assert "orca/job-branch-damaged" in lab.git("for-each-ref", cwd=bare)


def test_a_repository_that_was_committed_without_its_files_is_not_merged(lab, desk):
    lab.repository()
    desk.work("job", f"git init -q pkg; (cd pkg; touch file; {COMMIT}); {COMMIT}")

    assert "pins pkg" in desk.refusal("merge", "job").message


def test_pulled_and_merged_hold_only_while_the_askers_repository_has_the_work(lab, desk, big):
    base = lab.repository()
    for name in ("pulled", "merged"):
        desk.work(name, f"echo {name} > {name}; {COMMIT}")
    desk.fleet.pull("pulled")
    desk.fleet.merge("merged")
    other, elsewhere = lab.second_controller(), lab.laptop / "elsewhere"
    lab.git("clone", "--quiet", "--no-local", "--single-branch", lab.cwd, elsewhere)
    lab.git("reset", "--quiet", "--hard", base, cwd=elsewhere)
    lab.add("big", env=other)

    def work(**options):
        return [
            each["work"] for each in lab.json("worktrees", "list", "--host", "big", **options)["worktrees"]
        ]

    assert work() == work(cwd=lab.laptop) == ["pulled", "merged"]
    assert lab.json("worktrees", "prune", "--yes", env=other, cwd=elsewhere)["worktrees"] == []
    lab.git("reset", "--quiet", "--hard", base)
    assert work() == ["pulled", "pulled"]
    lab.git("branch", "-D", "orca/pulled", "orca/merged")
    assert desk.refusal("remove", "pulled", worktree=True).code == "unsaved_work"
    assert work() == ["only here"] * 2 and desk.fleet.prune().worktrees == []

    desk.fleet.pull("pulled", "merged")
    (bare,) = repositories_folder(controller_paths(lab.home)).glob("*.git")
    assert lab.git("for-each-ref", "refs/orca/results", cwd=bare)
    assert len(desk.fleet.prune().worktrees) == 2
    eventually(
        lambda: not lab.git("for-each-ref", "refs/orca/results", cwd=bare), "the release of the results"
    )


def test_a_replacement_that_does_not_start_leaves_the_old_job_as_it_was(lab, desk):
    lab.repository()
    tree = desk.work("job", "echo precious; echo work > new")
    desk.fleet.pull("job")
    old = desk.fleet.job("job")
    group = desk.fleet.fan_out(["true"], name="try", count=2)
    desk.fleet.wait("try")

    assert desk.refusal("run", ["mistyped"], name="job", replace=True).code == "not_found"
    assert desk.refusal("fan_out", ["mistyped"], name="try", count=2, replace=True).code == "not_found"

    assert desk.output("job") == "precious\n" and (tree / "new").exists() and desk.changed("job") == ["new"]
    assert [(job.name, job.id) for job in desk.fleet.jobs()] == [(job.name, job.id) for job in (old, *group)]
    desk.work("job", replace=True)
    assert sorted(each.name for each in tree.parent.iterdir()) == ["job", "try-1", "try-2"]


def test_a_branch_that_was_once_pulled_goes_only_while_the_user_has_it(lab, desk, big):
    lab.repository()
    desk.work("job", f"touch first; {COMMIT}")
    (pulled,) = desk.fleet.pull("job")
    desk.fleet.remove("job", worktree=True)
    lab.git("branch", "-D", "orca/job")

    desk.work("job")

    (bare,) = lab.relay_paths(big).repositories.glob("*.git")
    aside = f"orca/job-{pulled.commit[:7]}"
    assert lab.git("rev-parse", aside, cwd=bare) == pulled.commit and aside in desk.notices[-1]
    assert aside in desk.refusal("remove_host", "big", uninstall=True).message
    lab.git("branch", "again", pulled.commit)
    lab.cli("hosts", "remove", "big", "--uninstall", cwd=lab.laptop)
    assert not big.root.exists()


def test_uninstalling_spares_a_commit_that_only_a_tag_holds_and_an_accounts_conversations(lab, desk, big):
    lab.repository()
    desk.work("job", f"git switch -q --detach; touch new; {COMMIT}; git tag only; git switch -q -")

    assert "tag only" in desk.refusal("remove_host", "big", uninstall=True).message
    desk.fleet.pull("job")
    conversation = (
        big.state / "accounts/claude/work/projects/-work/0b9d6c1e-8a0f-4c57-9d0e-2f1c6f0f3a11.jsonl"
    )
    desk.write({conversation.name: "{}\n"}, conversation.parent)
    assert "work of claude" in desk.refusal("remove_host", "big", uninstall=True).message
    conversation.unlink()
    desk.fleet.remove_host("big", uninstall=True)

    assert not big.root.exists()


def test_a_file_that_goes_while_git_reads_the_worktree_does_not_fail_the_pull(lab, desk):
    lab.repository({".gitattributes": "first filter=remover\n"})
    # The filter stands in for a running job, at the moment after git has listed both files.
    desk.work("job", "git config filter.remover.clean 'rm -f second; cat'; echo 1 > first; echo 2 > second")

    desk.fleet.pull("job")

    assert lab.git("diff", "--name-only", "HEAD", "orca/job") == "first"
