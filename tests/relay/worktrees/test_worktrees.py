"""Code reaches the host with no origin, and a worktree is made whole or not at all."""

import os
import random

from tests.lab.repositories import leftovers
from tests.lab.waiting import eventually

COMMIT = "echo work > new; git add new; git commit -qm work"


def test_a_job_runs_in_a_worktree_of_head_at_the_callers_subfolder(lab, big):
    head = lab.repository({"src/app.py": "committed\n"})
    (lab.cwd / "src/app.py").write_text("not committed\n")
    script = "cat app.py; git rev-parse HEAD main; git branch --show-current; git status --short"

    done = lab.cli(
        "run", "--name", "build", "--wait", "--no-tty", "--", "sh", "-c", script, cwd=lab.cwd / "src"
    )

    assert done.out.split() == ["committed", head, head, "orca/build"]
    assert done.err.count("\n") == 1 and "uncommitted changes" in done.err
    assert lab.job("build")["cwd"] == f"{big.state}/worktrees/build/src"
    assert lab.git("for-each-ref", "--format=%(refname)") == "refs/heads/main"


def test_diff_and_push_work_on_the_host_and_credentials_stay_here(lab, big):
    lab.repository()
    origin = lab.folder / "origin.git"
    lab.git("init", "--quiet", "--bare", origin)
    lab.git("remote", "add", "origin", origin)
    lab.git("remote", "add", "web", "https://me:s3cret@git.example.invalid/x.git?token=s3cret")

    job = lab.run(
        "change",
        f"{COMMIT}; git diff --name-only main; git push -q; git remote get-url web",
        "--wait",
        "--no-tty",
    )

    assert lab.cli("logs", "change").out.split() == ["new", "https://git.example.invalid/x.git"]
    assert lab.git("log", "-1", "--format=%s by %an", "orca/change", cwd=origin) == "work by Lab User"
    for config in [*big.state.glob("repos/*/config"), lab.home / "controller/controller.db"]:
        assert b"s3cret" not in config.read_bytes()
    assert job["worktree"]["branch"] == "orca/change"


def test_only_what_the_host_lacks_crosses_the_link(lab, big):
    lab.repository({"large": random.Random(1).randbytes(3_000_000)})
    lab.run("first", "true", "--wait")
    head = lab.commit({"small": "one line\n"})
    before = big.link.carried["up"]

    lab.run("second", "git rev-parse main; wc -c < large", "--wait", "--no-tty")

    assert big.link.carried["up"] - before < 50_000
    assert lab.cli("logs", "second").out.split() == [head, "3000000"]


def test_what_a_job_does_to_the_base_branch_reaches_no_other_job_and_is_not_lost(lab):
    head = lab.repository()
    lab.run("first", f"git checkout -q main; {COMMIT}; git checkout -q -", "--wait")

    lab.run("second", "git rev-parse main", "--wait", "--no-tty")

    assert lab.cli("logs", "second").out.split() == [head]
    assert "branch main" in lab.error("rm", "first", "--worktree", status=1)["message"]


def test_other_bases_and_kinds_of_repository_work(lab):
    first = lab.repository({"README": "one"}, "--object-format=sha256")
    lab.commit({"README": "two"})
    assert (
        lab.cli("run", "--wait", "--no-tty", "--base", first, "--branch", "try/it", "--", "cat", "README").out
        == "one"
    )

    plain = lab.laptop / "plain"
    lab.git("init", "--quiet", plain)
    for message in ("old", "new"):
        lab.git("commit", "--quiet", "--allow-empty", "--message", message, cwd=plain)
    lab.git("clone", "--quiet", "--depth=1", f"file://{plain}", lab.laptop / "shallow")
    assert (
        lab.cli(
            "run", "--wait", "--no-tty", "--repo", lab.laptop / "shallow", "--", "git", "log", "--format=%s"
        ).out
        == "new\n"
    )


def test_many_jobs_start_from_one_repository_at_once(lab):
    lab.repository()
    starts = [
        lab.background("run", "--name", f"job{number}", "--wait", "--", "cat", "README")
        for number in range(6)
    ]

    assert [start.communicate() for start in starts] == [(b"hello\n", b"")] * 6


def test_an_unnamed_commands_worktree_goes_only_if_nothing_in_it_changed(lab):
    lab.repository()
    changed, committed, untouched = (
        lab.json("run", "--wait", "--", "sh", "-c", script)["jobs"][0]
        for script in ("touch new", COMMIT, "true")
    )

    eventually(lambda: lab.job(untouched["id"])["worktree"] is None, "the removal")
    eventually(lambda: lab.cli("hosts", "logs", "local").out.count("keeps its worktree") == 2)
    assert sorted(path.name for path in lab.relay_paths().worktrees.iterdir()) == sorted(
        [changed["name"], committed["name"]]
    )


def test_commits_outlast_their_worktree_and_keep_the_name_taken(lab):
    lab.repository()
    lab.run("work", COMMIT, "--wait")
    assert "commits (" in lab.error("run", "--name", "work", "--replace", "--", "true", status=1)["message"]

    assert "orca/work is not merged" in lab.cli("rm", "work", "--worktree", "--force").err

    (bare,) = lab.relay_paths().repositories.glob("*.git")
    assert lab.git("log", "-1", "--format=%s", "orca/work", cwd=bare) == "work"
    assert lab.error("run", "--name", "work", "--", "true", status=2)["code"] == "name_taken"
    assert lab.git("log", "-1", "--format=%s", "orca/work", cwd=bare) == "work"


def test_replace_reuses_the_name_of_a_job_or_of_a_worktree_that_it_left(lab):
    lab.repository()
    first = lab.run("build", "true", "--wait")
    second = lab.run("build", "true", "--wait", "--replace")
    assert "stays at" in lab.cli("rm", "build").err
    assert "--replace" in lab.error("run", "--name", "build", "--", "true", status=2)["hint"]

    third = lab.run("build", "sleep 1000", "--replace")

    assert len({first["id"], second["id"], third["id"]}) == 3
    assert lab.error("run", "--name", "build", "--replace", "--", "true", status=2)["code"] == "name_taken"


def test_a_failed_start_leaves_nothing(lab):
    lab.repository({"broken": b"\x7fELF not really"})
    os.chmod(lab.cwd / "broken", 0o755)
    lab.commit({})
    (lab.cwd / "uncommitted").mkdir()

    assert "was not found" in lab.error("run", "--name", "a", "--", "no-such-command", status=2)["message"]
    assert "Exec format error" in lab.error("run", "--name", "a", "--", "./broken", status=1)["message"]
    assert (
        "not in the commit"
        in lab.error("run", "--name", "a", "--", "true", status=2, cwd=lab.cwd / "uncommitted")["hint"]
    )
    assert leftovers(lab) == [] and lab.json("ps", "--all")["jobs"] == []


def shim_git(lab, script):
    """Runs `script` on the host after each of the relay's git commands."""
    (lab.laptop / "bin").mkdir()
    shim = lab.laptop / "bin/git"
    shim.write_text(f'#!/bin/sh\nPATH=${{PATH#*:}} git "$@"; status=$?\n{script}\nexit $status\n')
    shim.chmod(0o755)
    (lab.laptop / ".profile").write_text("PATH=$HOME/bin:$PATH\n")


def test_a_crash_at_any_step_of_making_a_worktree_is_repaired_at_the_next_start(lab):
    steps = lab.laptop / "steps"
    shim_git(
        lab,
        f"[ -s {steps} ] && n=$(($(cat {steps}) - 1)) && echo $n > {steps} && [ $n = 0 ] && kill -9 $PPID",
    )
    lab.repository()
    lab.run("warm", "true", "--wait")
    lab.cli("rm", "warm", "--worktree")

    for step in range(1, 20):
        lab.commit({"README": str(step)})
        steps.write_text("")
        lab.cli("run", "--", "no-such-command", status=2)  # sends the commit
        lab.git("branch", "--move", f"base{step}")
        relay = lab.relay_pid()
        steps.write_text(str(step))
        done = lab.cli("run", "--name", "job", "--", "sleep", "1000", status=None)
        if lab.relay_pid() == relay:
            break
        assert done.returncode in (1, 3), done.err
        lab.contact("local", "connected")
        eventually(lambda: lab.json("ps")["jobs"] == [] and leftovers(lab) == [], lambda: leftovers(lab))

    assert step > 3 and done.returncode == 0
