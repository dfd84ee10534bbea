"""diff, compare, pull, merge and sync."""

import subprocess

from tests.lab.waiting import eventually

LINES = "".join(f"{number}\n" for number in range(1, 21))
COMMIT = "git add -A; git commit -qm work"


def test_diff_and_compare_show_committed_and_uncommitted_work_and_a_check_adds_none(lab, desk):
    lab.repository({"numbers": LINES, "old": LINES * 2, ".gitignore": "*.log\n"})
    script = f"test $ORCA_FLEET_JOB_NAME = try-1 || exit 0; git mv old moved; {COMMIT}; "
    script += r"sed -i 1d numbers; printf '\033]0;x\007caf\351\n' > new; printf '\0' > binary; touch a.log"
    first, _ = desk.fleet.fan_out(["sh", "-c", script], name="try", count=2, env={"WANTED": "new"})
    desk.fleet.wait("try")
    before = lab.git("status", "--short", cwd=first.cwd)

    patch = lab.cli("diff", "try-1").stdout
    rows = lab.json("compare", "try", "--check", "touch cache.pyc; cat; ls $WANTED")["jobs"]

    assert b"+\x1b]0;x\x07caf\xe9\n" in patch and b"rename to moved" in patch
    assert [
        [row[key] for key in ("name", "files", "added", "removed", "check_exit_code")] for row in rows
    ] == [
        ["try-1", 4, 1, 1, 0],
        ["try-2", 0, 0, 0, 2],
    ]
    assert "No such file" in rows[1]["check_output"] and len(desk.fleet.jobs()) == 2
    assert desk.changed("try-1") == ["binary", "new", "numbers", "old => moved"]
    assert lab.git("status", "--short", cwd=first.cwd).replace("?? cache.pyc\n", "") == before
    assert "stopped after" in desk.fleet.compare("try-2", check="sleep 99", timeout=0.1)[0].error
    shown = lab.terminal("diff", "try-1")
    shown.sees("+caf\\xe9")
    assert "4 files changed, +1 -1" in lab.cli("diff", "try-1", "--stat").out
    assert "is a group" in desk.refusal("diff", "try").message


def test_pull_replaces_its_snapshot_but_no_local_commit_and_fixes_go_back_by_sync(lab, desk):
    lab.repository()
    tree = desk.work("job", f"echo 1 > a; {COMMIT}; echo draft > b")
    before = desk.state(tree)

    (first,) = desk.fleet.pull("job")
    assert first.snapshot and desk.fleet.pull("job") == [first] and desk.state(tree) == before
    desk.write({"b": "better\n"}, tree)
    lab.git("switch", "--quiet", "orca/job")
    desk.fleet.pull("job")
    assert lab.git("log", "--format=%s").splitlines() == ["Uncommitted work of job", "work", "A change"]
    assert desk.read("b") == "better\n"

    fix = lab.commit({"b": "fixed\n"})
    desk.write({"c": "meanwhile\n"}, tree)
    assert "--from orca/job" in lab.error("pull", "job", status=1)["hint"]
    assert lab.git("rev-parse", "orca/job") == fix

    desk.fleet.sync("job", ref="orca/job")
    assert (tree / "b").read_text() == "fixed\n" and desk.changed("job") == ["a", "b", "c"]
    desk.fleet.pull("job")
    assert desk.read("c") == "meanwhile\n"

    lab.git("init", "--quiet", lab.laptop / "other")
    assert "does not come from" in desk.refusal("pull", "job", repo=lab.laptop / "other").message


def test_merge_refuses_whatever_it_would_overwrite_and_runs_only_commit_hooks(lab, desk):
    lab.repository({"numbers": LINES, "folder/tracked": "x", ".gitignore": "*.env\ncache\n"})
    desk.work(
        "job",
        "sed -i 1d numbers; echo > .gitignore; rm -r folder; mkdir cache; touch folder a.env new cache/x",
    )
    for name in (
        "reference-transaction",
        "post-merge",
        "post-checkout",
        "post-commit",
        "post-index-change",
    ):
        desk.write({name: f"#!/bin/sh\ntouch {lab.laptop}/hooked\n"}, lab.laptop / "hooks")
        (lab.laptop / "hooks" / name).chmod(0o755)

    for path in ("a.env", "new", "cache", "folder/b.env", "numbers"):
        desk.write({path: "mine"})
        before = desk.state()
        error = desk.refusal("merge", "job", clean=True)
        assert error.code == "bad_input" and error.message.endswith(f": {path}")
        assert desk.state() == before and lab.git("for-each-ref", "--format=%(refname)") == "refs/heads/main"
        (lab.cwd / path).unlink()

    lab.commit({"numbers": LINES + "21\n", "unrelated": "other"})
    desk.write({"unrelated": "edited"})
    lab.git("config", "core.hooksPath", lab.laptop / "hooks")
    assert desk.fleet.merge("job", squash=True).outcome == "squashed"
    assert not (lab.laptop / "hooked").exists() and desk.read("numbers") == LINES[2:] + "21\n"
    assert lab.git("status", "--short") == "M unrelated" and lab.git("rev-list", "--count", "HEAD") == "3"
    assert desk.fleet.merge("job", squash=True).outcome == "unchanged"


def test_objects_that_fail_gits_strict_checks_never_reach_the_repository(lab, desk):
    lab.repository()
    tree = desk.work("job")
    body = lab.git("cat-file", "commit", "HEAD", cwd=tree).replace(" <lab@example.invalid>", "", 1)
    head = lab.git("rev-parse", "HEAD")
    desk.write({"commit": body.replace("\nauthor", f"\nparent {head}\nauthor") + "\n"}, lab.laptop)
    bad = lab.git("hash-object", "-w", "--literally", "-t", "commit", lab.laptop / "commit", cwd=tree)
    lab.git("update-ref", "HEAD", bad, cwd=tree)

    assert "missingEmail" in desk.refusal("pull", "job").message
    assert subprocess.run(["git", "cat-file", "-e", bad]).returncode and lab.git("branch") == "* main"


def test_a_conflict_cleans_nothing_and_clean_keeps_everyones_work(lab, desk):
    lab.repository({"answer": "0\n", ".gitignore": "*.log\n"})
    script = f"echo $ORCA_FLEET_JOB_NAME > answer; {COMMIT}; echo aside > answer; git stash -q; "
    script += "echo notes > notes; echo kept > run.log; echo ready; sleep 99"
    desk.fleet.fan_out(["sh", "-c", script], name="try", count=2)
    desk.fleet.wait("try", match="ready")
    lab.commit({"answer": "mine\n"})

    error = lab.error("merge", "try-2", "--clean", status=1)

    assert error["code"] == "conflict" and "answer" in error["message"]
    assert (
        "UU answer" in lab.git("status", "--short")
        and [job.verdict for job in desk.fleet.jobs()] == ["live"] * 2
    )
    lab.commit({"answer": "both\n"})

    merged = desk.fleet.merge("try-2", clean=True, request_id="once")

    assert desk.fleet.merge("try-2", clean=True, request_id="once") == merged and desk.fleet.jobs() == []
    assert (lab.git("show", "orca/try-1:answer"), lab.git("show", "orca/try-1:notes")) == ("try-1", "notes")
    state = lab.relay_paths().state
    assert [path.read_text() for path in state.glob("trash/*/files/run.log")] == ["kept\n"] * 2
    assert [lab.git("show", f"{each.kept[0]}:answer") for each in merged.cleaned] == ["aside"] * 2
    (bare,) = state.glob("repos/*.git")
    assert lab.git("branch", "--list", "orca/*", cwd=bare) == "orca/try-1"
    assert len(desk.fleet.prune().trash) == 2 and not [*state.glob("trash/*"), *state.glob("worktrees/*")]
    desk.work("try-1", "echo again > answer")
    earlier = lab.git("rev-parse", "orca/try-1")
    lab.git(
        "branch", "--force", "orca/try-1", lab.git("commit-tree", "-p", earlier, "-m", "Mine", "HEAD^{tree}")
    )
    assert "git branch -m orca/try-1" in desk.refusal("pull", "try-1").hint
    lab.git("branch", "--force", "orca/try-1", earlier)
    desk.fleet.pull("try-1")
    assert lab.git("rev-parse", desk.notices[-1].split()[-1]) == earlier
    assert lab.git("show", "orca/try-1:answer") == "again"


def test_work_on_uncommitted_changes_is_applied_to_the_working_tree_and_nothing_is_committed(lab, desk):
    head = lab.repository({"numbers": LINES, "staged": "0"})
    desk.write({"numbers": LINES.replace("10\n", "ten\n"), "staged": "1", "untracked": "mine\n"})
    lab.git("add", "staged")
    desk.work(
        "job", f"sed -i s/ten/TEN/ numbers; {COMMIT}; echo more >> untracked; echo new > new", dirty=True
    )
    desk.work("rival", "sed -i s/ten/X/ numbers", dirty=True)
    desk.write({"numbers": desk.read("numbers") + "21\n", "new": "mine"})
    index = lab.git("ls-files", "--stage")
    assert desk.refusal("merge", "job").message.endswith(": new")
    (lab.cwd / "new").unlink()

    assert desk.fleet.merge("job").outcome == "applied"

    assert desk.read("numbers") == LINES.replace("10\n", "TEN\n") + "21\n"
    assert (desk.read("untracked"), desk.read("new")) == ("mine\nmore\n", "new\n")
    assert (lab.git("rev-parse", "HEAD"), lab.git("ls-files", "--stage")) == (head, index)
    assert desk.fleet.merge("job").outcome == "unchanged"
    assert desk.refusal("merge", "rival").code == "conflict"
    assert "<<<<<<< your working tree\nTEN\n=======\nX\n>>>>>>> orca/rival" in desk.read("numbers")
    assert lab.git("status", "--short").splitlines()[:2] == ["UU numbers", "M  staged"]

    desk.write({"numbers": LINES.replace("10\n", "TEN X\n")})
    lab.git("add", "numbers")
    assert desk.fleet.merge("rival", clean=True).outcome == "unchanged" and "TEN X" in desk.read("numbers")


def test_merging_again_brings_only_what_the_checkout_lacks(lab, desk):
    lab.repository({"answer": "0\n"})
    tree = desk.work("job", "echo 1 > answer")
    lab.commit({"answer": "mine\n"})
    assert desk.refusal("merge", "job", squash=True).code == "conflict"
    lab.git("reset", "--merge")
    lab.commit({"answer": "still mine\n"})
    assert desk.refusal("merge", "job", squash=True, clean=True).code == "conflict"
    lab.commit({"answer": "both\n"})

    for text in ("first\n", "second\n"):
        desk.write({"notes": text}, tree)
        merged = desk.fleet.merge("job", squash=True)
        assert (merged.outcome, merged.files, lab.git("show", "HEAD:notes")) == ("squashed", 1, text.strip())
    assert desk.fleet.merge("job", clean=True).outcome == "unchanged" and desk.read("answer") == "both\n"

    desk.write({"notes": "uncommitted\n"})
    tree = desk.work("dirty", "echo first > notes; echo new > new", dirty=True)
    desk.fleet.merge("dirty")
    desk.write({"notes": "uncommitted\n"})  # the user takes it back
    (lab.cwd / "new").unlink()
    assert desk.fleet.merge("dirty").files == 2
    desk.write({"notes": "second\n", "new": "newer\n"}, tree)
    assert desk.fleet.merge("dirty").outcome == "applied"
    assert (desk.read("notes"), desk.read("new")) == ("second\n", "newer\n")


def test_sync_brings_a_moved_branch_and_the_diff_stays_the_jobs_own(lab, desk):
    lab.repository({"numbers": LINES, ".gitignore": "*.env\n"})
    plain = desk.work("plain", f"echo a > a; {COMMIT}; echo b > b")
    rebased = desk.work("rebased", f"echo a > a; {COMMIT}; sed -i 1d numbers")
    clash = desk.work("clash", "echo clash >> numbers")
    desk.write({"mine": "uncommitted"})
    desk.work("dirty", "echo a > a", dirty=True)
    desk.work("secret", "echo precious > new.env")
    desk.write({"new.env": "x"})
    lab.git("add", "--force", "new.env")
    main = lab.commit({"numbers": LINES + "21\n", "mine": "uncommitted"})

    desk.fleet.sync("plain", "dirty")
    desk.fleet.sync("rebased", rebase=True)

    assert [desk.changed(name) for name in ("plain", "rebased", "dirty")] == [
        ["a", "b"],
        ["a", "numbers"],
        ["a"],
    ]
    assert lab.git("status", "--short", cwd=plain) == "?? b" and desk.fleet.job("plain").worktree.base == main
    assert (
        lab.git("rev-parse", "HEAD^", cwd=rebased) == main
        and lab.git("status", "--short", cwd=rebased) == "M numbers"
    )
    assert "new.env" in desk.refusal("sync", "secret").message
    error = lab.error("sync", "clash", status=1)
    assert (
        error["code"] == "conflict"
        and "numbers" in error["message"]
        and "<<<<<<<" in (clash / "numbers").read_text()
    )
    assert "middle of a merge" in desk.refusal("merge", "clash").message
    lab.git("merge", "--abort", cwd=clash)
    assert (clash / "numbers").read_text() == LINES + "clash\n" and desk.changed("clash") == ["numbers"]


def test_the_work_of_a_shallow_clone_comes_home_and_a_working_job_is_left_alone(lab, desk):
    origin = lab.laptop / "origin"
    lab.git("init", "--quiet", "--initial-branch=main", origin)
    for message in ("old", "new"):
        lab.git("commit", "--quiet", "--allow-empty", "--message", message, cwd=origin)
    lab.git("clone", "--quiet", "--depth=1", f"file://{origin}", ".")
    report = r"""printf '\033]9999;{"state":"working"}\007'"""
    desk.fleet.run(["sh", "-c", f"echo a > a; {COMMIT}; {report}; sleep 99"], name="job")
    eventually(lambda: desk.fleet.job("job").state == "working")

    assert desk.refusal("merge", "job").code == desk.refusal("sync", "job").code == "job_running"
    assert desk.fleet.merge("job", force=True).outcome == "merged"
    assert lab.git("log", "--format=%s by %an").splitlines() == ["work by Lab User", "new by Lab User"]
