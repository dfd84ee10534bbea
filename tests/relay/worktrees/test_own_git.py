"""pygit2 gives git's answers, and is asked only where it can."""

import asyncio
import os
import subprocess
import sys

import psutil
import pytest

from orca_machine.git.run import Git
from orca_proto.errors import FleetError
from orca_relay.worktrees.own_git import OwnGit

ENV = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}


def git(folder, *arguments, stdin=""):
    command = ["git", "-C", folder, "-c", "user.name=A", "-c", "user.email=a@example.com", *arguments]
    done = subprocess.run(command, input=stdin.encode(), env=ENV, check=True, stdout=subprocess.PIPE)
    return done.stdout.decode().strip()


def repository(folder, *options):
    git(folder, "init", "--quiet", "--initial-branch=main", *options)
    for message in ("one", "two"):
        git(folder, "commit", "--quiet", "--allow-empty", "-m", message)
    return git(folder, "rev-parse", "HEAD")


def answers(reader, revisions, ids):
    async def commit(revision):
        try:
            return await reader.commit(revision), await reader.tree_of(revision)
        except FleetError:
            return None

    async def ask():
        found = {each: await reader.commit_of(each) for each in revisions}
        commits = [await commit(each) for each in revisions if found[each] or each == "HEAD"]
        return found, commits, await reader.present(ids), await reader.branch()

    return asyncio.run(ask())


def same_without_git(folder, revisions, ids=()):
    expected = answers(Git(folder, ENV), revisions, ids)
    assert answers(OwnGit(folder, {"PATH": "/nowhere"}), revisions, ids) == expected
    return expected


@pytest.mark.parametrize("is_packed", [False, True])
def test_refs_tags_and_objects_are_read_as_git_reads_them(tmp_path, is_packed):
    head = repository(tmp_path)
    blob = git(tmp_path, "hash-object", "-w", "--stdin", stdin="text")
    git(tmp_path, "tag", "-m", "Inner", "inner")
    git(tmp_path, "-c", "advice.nestedTag=false", "tag", "-m", "Outer", "outer", "inner")
    git(tmp_path, "tag", "file", blob)
    git(tmp_path, "checkout", "--quiet", "-b", "caf\udce9")
    if is_packed:
        git(tmp_path, "gc", "--quiet")
    (tmp_path / ".git/MERGE_HEAD").write_text(f"{head}\n{head}\n")
    (tmp_path / ".git/shallow").write_text(f"{head}\n")
    refs = ["HEAD", "MERGE_HEAD", "refs/tags/outer", "refs/tags/file", "refs/heads/main/x", "refs/heads"]
    ids = [head, "1" * 40, blob, "1" * 64, head]

    found, _, present, branch = same_without_git(tmp_path, [*refs, *ids], ids)

    assert (found["refs/tags/outer"], present, branch) == (head, [head, blob], "caf\udce9")


@pytest.mark.parametrize("options", [["--detach"], ["--orphan", "new"]])
def test_a_head_without_a_branch_or_a_commit_is_read_as_git_reads_it(tmp_path, options):
    repository(tmp_path)
    git(tmp_path, "checkout", "--quiet", *options)

    same_without_git(tmp_path, ["HEAD"])


def test_damage_is_read_as_git_reads_it(tmp_path):
    repository(tmp_path)
    text = f"tree {git(tmp_path, 'write-tree')}\nauthor nobody\ncommitter nobody\n\nMalformed\n"
    malformed = git(tmp_path, "hash-object", "-t", "commit", "-w", "--literally", "--stdin", stdin=text)
    (tmp_path / ".git/refs/heads/empty").touch()
    (tmp_path / ".git/objects/11").mkdir(exist_ok=True)
    (tmp_path / ".git/objects/11" / ("1" * 38)).touch()

    found, *_ = same_without_git(tmp_path, [malformed, "refs/heads/empty"], ["1" * 40])

    assert found == {malformed: malformed, "refs/heads/empty": None}


@pytest.mark.parametrize("kind", [Git, OwnGit])
def test_refs_that_cannot_be_read_are_an_error_and_not_absent(tmp_path, kind):
    repository(tmp_path)
    git(tmp_path, "pack-refs", "--all")
    (tmp_path / ".git/packed-refs").write_text("damaged\n")

    with pytest.raises(FleetError):
        asyncio.run(kind(tmp_path, ENV).commit_of("refs/heads/main"))


def test_a_lookup_leaves_no_pack_open(tmp_path):
    head = repository(tmp_path)
    git(tmp_path, "gc", "--quiet")

    assert asyncio.run(OwnGit(tmp_path, ENV).commit_of("HEAD")) == head
    assert not [file for file in psutil.Process().open_files() if file.path.startswith(str(tmp_path))]


def test_git_reads_a_sha256_repository(tmp_path):
    head = repository(tmp_path, "--object-format=sha256")

    assert answers(OwnGit(tmp_path, ENV), ["HEAD"], [head]) == answers(Git(tmp_path, ENV), ["HEAD"], [head])


def test_git_reads_a_repository_that_includes_the_config_of_a_reftable_clone(tmp_path):
    head = repository(tmp_path)
    (tmp_path / "other").write_text(
        "[core]\nrepositoryformatversion = 1\n[extensions]\nrefstorage = reftable\n"
    )
    git(tmp_path, "config", "include.path", tmp_path / "other")

    assert asyncio.run(OwnGit(tmp_path, ENV).commit_of("HEAD")) == head


def test_pygit2_works_without_certificates_and_whatever_the_users_config_is(tmp_path):
    repository(tmp_path)
    (tmp_path / ".gitconfig").write_text("[broken")
    env = os.environ | {"HOME": str(tmp_path), "SSL_CERT_FILE": "/nowhere", "SSL_CERT_DIR": "/nowhere"}
    script = (
        "from orca_relay.worktrees.libgit2 import opened\nwith opened('.git') as own: print(own.branch())"
    )

    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=env) == b"main\n"
