"""What reaches the user's branch has passed the user's rules."""

import subprocess

import pytest

from orca_proto.commit_messages import snapshot_message
from tests.lab.repositories import commit, hook, subjects
from tests.lab.sshd import new_key


def test_files_that_the_user_ignores_never_reach_their_branch(lab, desk):
    base = lab.repository({"orca-fleet.toml": 'setup = "echo secret > .env.local"'})
    desk.write({".git/info/exclude": ".env.local\n"})
    desk.work("forced", f"{commit('.env.local', flags='-f')}; {commit('code')}")
    desk.work("late", "echo work > work; echo token > late.key")
    desk.write({".git/info/exclude": ".env.local\n*.key\n"})

    error = desk.refusal("merge", "forced")
    assert ".env.local" in error.message and "--squash" in error.hint and subjects(lab, base) == []
    desk.fleet.merge("forced", squash=True, message="Add the code")
    desk.fleet.merge("late")

    assert lab.git("ls-tree", "--name-only", "HEAD").split() == ["code", "orca-fleet.toml", "work"]
    assert not {".env.local", "late.key"} & set(lab.git("rev-list", "--objects", "HEAD").split())
    assert sum("so they are left out" in notice for notice in desk.notices) == 2


def test_what_a_job_adds_under_git_crypt_is_encrypted_in_every_commit(lab, desk):
    lab.repository()
    subprocess.run(["git-crypt", "init"], check=True, capture_output=True)
    base = lab.commit({".gitattributes": "*.key filter=git-crypt\n", "old.key": "old secret\n"})
    hook(lab.cwd / ".git/hooks", "pre-commit", "grep -q 'old secret' old.key")
    tree = desk.work("job", f"{commit('new.key', 'hunter2')}; cp old.key copy.key; {commit('code')}")
    desk.work("damaged", "echo more >> old.key")

    assert "has damaged old.key" in desk.refusal("merge", "damaged").message
    desk.fleet.merge("job")
    desk.write({"later.key": "later\n"}, tree)
    desk.fleet.merge("job")

    assert [desk.read(name) for name in ("new.key", "copy.key", "later.key")] == [
        "hunter2\n",
        "old secret\n",
        "later\n",
    ]
    history = subprocess.run(["git", "log", "--patch", "--text", f"{base}.."], capture_output=True).stdout
    assert b"GITCRYPT" in history and b"hunter2" not in history and b"+later" not in history
    assert lab.git("status", "--short") == "" and subjects(lab, base).count("Add new.key") == 1


def test_each_commit_passes_the_checkouts_hooks_and_never_those_that_the_job_changed(lab, desk):
    lab.repository({".gitignore": "tools/\n"})
    hook(lab.cwd / ".githooks", "pre-commit", "./check.sh")
    hook(lab.cwd / ".githooks", "commit-msg", 'echo "Checked: yes" >> "$1"')
    hook(lab.cwd / ".githooks", "post-commit", f"touch {lab.laptop}/announced")
    hook(lab.cwd, "check.sh", "tools/lint")
    hook(lab.cwd / "tools", "lint", "! git diff --cached | grep '^+FIX[M]E'")
    base = lab.commit({})
    lab.git("config", "core.hooksPath", ".githooks")
    disarm = f"for f in check.sh .githooks/pre-commit; do echo 'touch {lab.laptop}/theirs' > $f; done"
    desk.work("bad", f"{disarm}; echo FIXME > code")
    desk.work("mended", f"{commit('code', 'FIXME')}; {commit('code', 'good')}")
    desk.work("good", commit("other"))
    (lab.laptop / "announced").unlink(missing_ok=True)
    before = desk.state()

    for squash in (False, True):
        assert "+FIXME" in desk.refusal("merge", "bad", squash=squash).message
    error = desk.refusal("merge", "mended")
    assert "(Add code)" in error.message and "--squash" in error.hint and desk.state() == before
    lab.cli("merge", "mended", "--squash", "-m", "Add good code")
    desk.fleet.merge("good")

    assert lab.git("log", "-1", "--format=%B", "HEAD^") == "Add good code\nChecked: yes"
    assert "Checked: yes" in lab.git("log", "-1", "--format=%B") and len(subjects(lab, base)) == 3
    assert not (lab.laptop / "theirs").exists() and not (lab.laptop / "announced").exists()
    assert lab.git("worktree", "list").count("\n") == 0
    lab.cli("merge", "bad", "--no-verify", status=1)  # it conflicts, and no hook has a say
    assert "AA code" in lab.git("status", "--short")


def test_what_a_hook_reformats_is_what_lands(lab, desk):
    lab.repository()
    desk.work("job", f"{commit('a.txt', 'lower')}; {commit('b')}")
    upper = (
        "for f in $(git diff --cached --name-only -- '*.txt'); do sed -i 's/.*/\\U&/' $f; git add $f; done"
    )
    hook(lab.cwd / ".git/hooks", "pre-commit", upper)

    desk.fleet.merge("job")

    assert (
        lab.git("show", "HEAD^:a.txt", "HEAD:a.txt").split()
        == ["LOWER"] * 2
        == [desk.read("a.txt").strip()] * 2
    )


def test_every_commit_is_signed_once_and_keeps_its_author(lab, desk):
    base = lab.repository()
    (lab.laptop / "signers").write_text(f"lab@example.invalid {new_key(lab.laptop / 'signing')}")
    settings = {"gpg.format": "ssh", "user.signingKey": lab.laptop / "absent", "commit.gpgSign": "true"}
    for key, value in {**settings, "gpg.ssh.allowedSignersFile": lab.laptop / "signers"}.items():
        lab.git("config", key, value)
    tree = desk.work("job", f"export GIT_AUTHOR_NAME=Agent; {commit('a')}; echo draft > b")

    assert "could not be signed" in desk.refusal("merge", "job").message and subjects(lab, base) == []
    lab.git("config", "user.signingKey", lab.laptop / "signing")
    desk.fleet.merge("job")
    assert lab.git("log", "--format=%G? %an", f"{base}..").splitlines() == ["G Lab User", "G Agent"]
    assert lab.git("rev-parse", "orca/job") == lab.git("rev-parse", "HEAD")
    assert desk.fleet.merge("job").outcome == "unchanged"
    desk.write({"b": "final\n"}, tree)
    desk.fleet.merge("job", message="Finish b")

    assert set(lab.git("log", "--format=%G?", f"{base}..").split()) == {"G"} and desk.read("b") == "final\n"
    assert subjects(lab, base).count("Add a") == 1 and subjects(lab, base)[-1] == "Finish b"
    lab.git("branch", "--delete", "orca/job")
    assert [each.work for each in desk.fleet.worktrees().worktrees] == ["merged"]


@pytest.mark.parametrize(
    ("summary", "message"),
    [
        ("", "Add the work of job"),
        ("## Cache the index\nIt was read twice.", "Cache the index\n\nIt was read twice."),
        ("Done now. " + "word " * 20, "Done now.\n\n" + ("Done now. " + "word " * 20).strip()),
        ("word " * 20, "word " * 13 + "word...\n\n" + ("word " * 20).strip()),
    ],
)
def test_a_summary_becomes_a_message_with_a_short_subject(summary, message):
    assert snapshot_message("job", summary) == message


def test_a_tag_or_a_push_of_the_jobs_commits_turns_off_no_rule(lab, desk):
    lab.repository()
    lab.git("init", "--quiet", "--bare", lab.laptop / "origin")
    lab.git("remote", "add", "origin", lab.laptop / "origin")
    desk.work("job", commit("code", "FIXME"))
    hook(lab.cwd / ".git/hooks", "pre-commit", "! git diff --cached | grep FIXME")
    desk.fleet.pull("job")
    lab.git("tag", "before-review", "orca/job")
    lab.git("push", "--quiet", "origin", "orca/job:review")

    assert "a commit hook rejected" in desk.refusal("merge", "job").message


def test_what_setup_made_stays_ignored_when_the_job_overwrites_the_rules(lab, desk):
    lab.repository({".gitignore": ".env\n", "orca-fleet.toml": "setup = 'echo secret > .env'"})
    desk.work("job", f"echo node_modules > .gitignore; touch app; git add -A; {commit('more')}")

    desk.fleet.merge("job")

    assert lab.git("ls-files").split() == [".gitignore", "app", "more", "orca-fleet.toml"]


def test_merge_ff_only_makes_no_merge_commit(lab, desk):
    lab.repository()
    desk.work("job", commit("theirs"))
    head = lab.commit({"mine": ""})
    lab.git("config", "merge.ff", "only")

    assert "merge.ff" in desk.refusal("merge", "job").message
    desk.fleet.sync("job", rebase=True)
    desk.fleet.merge("job")

    assert subjects(lab, head) == ["Add theirs"]
