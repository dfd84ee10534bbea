"""A job's repository behaves as a worktree of the user's own would, from any kind of clone."""

import asyncio
import subprocess

from orca_machine import checks
from tests.lab.files import under
from tests.lab.repositories import hook
from tests.lab.waiting import eventually

COMMIT = "git add -A; git commit -qm work"


def origin_with_history(lab, desk):
    origin = lab.laptop / "origin"
    lab.git("init", "--quiet", "--initial-branch=main", origin)
    lab.git("config", "uploadpack.allowFilter", "true", cwd=origin)
    for number in range(3):
        desk.write({"version": f"{number}\n", f"part{number}/file": f"part {number}\n"}, origin)
        lab.git("add", "--all", cwd=origin)
        lab.git("commit", "--quiet", "--message", f"Version {number}", cwd=origin)
        lab.git("tag", "--annotate", "--message", "A release", f"v{number}", cwd=origin)
    return origin


def test_a_job_has_the_users_tags_remote_branches_rules_and_hooks_and_a_stash_of_its_own(lab, desk, big):
    lab.git("clone", "--quiet", origin_with_history(lab, desk), ".")
    lab.commit({".gitattributes": "*.key filter=vault\n"})
    lab.git("config", "filter.vault.clean", "base64")
    desk.write({".git/info/exclude": "\ufeff*.mine\r\n*.local", ".git/info/attributes": "*.x -text\n"})
    desk.write({".config/git/ignore": ".idea"}, lab.laptop)
    hook(lab.cwd / ".git/hooks", "pre-commit", "! git diff --cached | grep -q FIXME")
    hook(lab.cwd / ".git/hooks", "commit-msg", "#!/usr/bin/env no-such-interpreter\n")
    script = "git describe --abbrev=0; git rev-parse origin/HEAD; git check-attr text a.x; "
    script += "touch a.mine b.local .idea; git status --short; echo FIXME > new; git add new; "

    desk.work("job", script + "git commit -qm no || echo rejected", request_id="once")

    assert desk.output("job").splitlines() == [
        "v2",
        lab.git("rev-parse", "origin/main"),
        "a.x: text: unset",
        "rejected",
    ]
    assert "the filter vault is set up only here" in desk.notices[0]
    assert "commit-msg: no-such-interpreter is not installed" in desk.notices[-1]

    lab.git("tag", "--annotate", "--message", "New, on a commit that the host has", "v3")
    desk.work("job", script + "git commit -qm no || echo rejected", request_id="once")
    meet = "touch ../../$ORCA_FLEET_JOB_NAME; until [ -e ../../{} ]; do sleep 0.05; done"
    stash = (
        "git describe; echo $ORCA_FLEET_JOB_NAME > version; git stash -q; {}; git stash pop -q; cat version"
    )
    for name, other in (("one", "two"), ("two", "one")):
        desk.fleet.run(["sh", "-ec", stash.format(meet.format(other))], name=name, tty=False)
    desk.fleet.wait("one", "two")
    assert (desk.output("one"), desk.output("two")) == ("v3\none\n", "v3\ntwo\n")


def test_diff_shows_only_the_jobs_own_work_whatever_it_does_with_git(lab, desk):
    origin = origin_with_history(lab, desk)
    lab.git("clone", "--quiet", origin, ".")
    lab.commit({"unpushed": "mine"})
    desk.write({"upstream": "theirs"}, origin)
    lab.git("add", "--all", cwd=origin)
    lab.git("commit", "--quiet", "--message", "Upstream", cwd=origin)
    own = f"echo own > own; {COMMIT}"
    scripts = {
        "merged": f"{own}; git pull -q --no-rebase --no-edit origin main",
        "rebased": f"{own}; git fetch -q; git rebase -q origin/main",
        "elsewhere": f"git checkout -q v0; {own}",
        "amended": "echo own > own; git add own; git commit -q --amend --no-edit",
        "pushed": f"{own}; git push -q origin HEAD:refs/heads/other; git fetch -q",
        "orphan": "git checkout -q --orphan fresh; echo own > own",
        "hidden": "git config core.fileMode false; git config status.showUntrackedFiles no; echo own > own",
    }

    for name, script in scripts.items():
        desk.work(name, script)

    assert {name: desk.changed(name) for name in scripts} == {name: ["own"] for name in scripts}


def test_a_partial_clone_starts_a_job_without_its_old_files_and_with_its_remote_away(lab, desk, big):
    origin = origin_with_history(lab, desk)
    lab.git("clone", "--quiet", "--filter=blob:none", f"file://{origin}", ".")
    origin.rename(lab.laptop / "away")

    def missing():
        return lab.git("rev-list", "--objects", "--missing=print", "--all").count("?")

    desk.work("job", f"git describe; git rev-list --count HEAD; echo new > version; {COMMIT}")
    desk.fleet.merge("job", clean=True)

    assert desk.read("version") == "new\n" and missing() == 2
    assert "cannot fetch the files" in desk.refusal("run", ["true"], base="v1").message
    (lab.laptop / "away").rename(origin)
    desk.work("old", "git describe; cat version", base="v1")
    assert desk.output("old") == "v1\n1\n" and missing() == 1


def test_a_repository_with_a_missing_object_fails_the_start_at_both_ends(lab, desk):
    first = lab.repository({"file": "old"})
    lab.commit({"file": "new"})
    blob = lab.git("rev-parse", f"{first}:file")
    (lab.cwd / ".git/objects" / blob[:2] / blob[2:]).unlink()

    error = desk.refusal("run", ["true"])

    assert blob in error.message and "git fsck" in error.hint
    eventually(lambda: not under(lab.home, "tmp_*") + under(lab.cwd, "tmp_*"), "the removal of the drafts")


def test_a_layout_that_cannot_work_is_refused_by_name_and_nothing_runs_elsewhere(lab, desk):
    lab.repository()
    lab.git("clone", "--quiet", "--bare", lab.cwd, lab.laptop / "bare.git")
    (lab.laptop / "plain").mkdir()
    dotfiles = {"GIT_DIR": str(lab.laptop / "bare.git"), "GIT_WORK_TREE": str(lab.laptop / "plain")}

    for folder, env, cause in [
        (lab.laptop / "bare.git", None, "bare repository"),
        (lab.cwd / ".git/refs", None, "git's own folder"),
        (lab.laptop / "plain", dotfiles, "GIT_DIR"),
    ]:
        assert cause in lab.error("run", "--", "true", status=2, cwd=folder, env=env)["message"]
        lab.cli("run", "--cwd", ".", "--wait", "--", "true", cwd=folder, env=env)

    assert lab.cli("run", "--wait", "--no-tty", "--", "ls", env={"GIT_DIR": ".git"}).out == "README\n"


def test_a_branch_named_orca_and_another_default_hash_are_no_obstacle(lab, desk):
    lab.repository()
    lab.git("branch", "--move", "orca")
    (lab.laptop / ".profile").write_text("export GIT_DEFAULT_HASH=sha256\n")
    lab.cli("controller", "start", env={"GIT_DEFAULT_HASH": "sha256"})

    desk.work("job", f"echo new > new; {COMMIT}; git diff --name-only orca")

    assert desk.output("job") == "new\n"
    assert desk.fleet.merge("job").branch == "orca-fleet/job" and desk.read("new") == "new\n"


def test_a_job_in_a_clone_on_the_host_has_its_config_and_leaves_its_branch_there(lab, desk):
    lab.repository()
    lab.git("config", "alias.hello", "!echo from the clone")
    desk.write({"README": "stashed"})
    lab.git("stash", "--quiet")

    desk.work("job", f"git hello; git stash list; echo new > new; {COMMIT}", repo=f"local:{lab.cwd}")

    assert desk.output("job") == "from the clone\n"
    eventually(lambda: lab.git("log", "-1", "--format=%s", "orca/job") == "work", "the job's branch")
    assert subprocess.run(["git", "fsck", "--no-dangling"], cwd=lab.cwd).returncode == 0


def test_the_doctor_fails_a_git_that_is_too_old(tmp_path):
    hook(tmp_path, "git", "echo git version 2.25.1")

    assert "too old" in asyncio.run(checks.git({"PATH": str(tmp_path)})).detail
