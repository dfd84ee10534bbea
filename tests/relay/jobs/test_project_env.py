"""A job has what direnv and mise would give a shell in its folder, and runs no file that was not allowed."""

import asyncio
import os
import subprocess
from pathlib import Path

import pytest

from orca_machine import env_files
from orca_relay.worktrees import project_env

# As mise 2026.4 answers.
MISE = """#!/bin/sh
[ "$1" = trust ] && { echo "~/${PWD##*/}: $TRUST"; exit; }
[ "$MISE_TRUSTED_CONFIG_PATHS" = "$PWD/mise.toml" ] || { echo "mise ERROR not trusted" >&2; exit 1; }
echo '{"FROM_MISE": "yes"}'
"""


def allow(folder, env):
    subprocess.run(["direnv", "allow"], cwd=folder, env=env, check=True)


def load(folder, env, trusted=(), fixed=()):
    notices = []
    loader = project_env.Loader(folder, trusted, asyncio.Event(), notices.append, fixed)
    return asyncio.run(loader.applied(env)), notices


def test_a_worktree_loads_the_envrc_that_you_allowed_and_no_other_version(lab, big):
    lab.repository()
    (lab.cwd / ".envrc").write_text("touch ~/ran\nexport WHO=envrc KEPT=envrc\nPATH_add bin\n")
    (lab.cwd / "bin").mkdir()
    (lab.cwd / "bin/own").write_text("#!/bin/sh\necho $WHO $KEPT $(cat set-up)\n")
    (lab.cwd / "bin/own").chmod(0o755)
    (lab.cwd / "orca-fleet.toml").write_text('setup = "echo setup-$WHO >set-up"\n')
    lab.git("add", "-A")
    lab.git("commit", "-qm", "Use direnv")

    blocked = lab.cli("run", "--wait", "--", "bin/own")
    assert blocked.out == "setup-\n" and ".envrc is not loaded: you have not allowed" in blocked.err
    assert not (big.home / "ran").exists()

    allow(lab.cwd, lab.env)
    loaded = lab.cli("run", "--name", "j", "--env", "KEPT=flag", "--wait", "--", "own")
    assert loaded.out == "envrc flag setup-envrc\n" and "not loaded" not in loaded.err

    (Path(lab.job("j")["worktree"]["path"]) / ".envrc").write_text("export WHO=job\n")
    changed = lab.cli("run", "--worktree", "j", "--wait", "--", "bin/own")
    assert changed.out == "setup-envrc\n" and "not allowed this version" in changed.err


@pytest.mark.slow
def test_an_envrc_may_unset_a_variable_but_not_choose_the_account_and_its_absent_tool_is_named(tmp_path):
    env = {"HOME": str(tmp_path), "PATH": os.defpath, "GONE": "here"}
    (tmp_path / "inner").mkdir()
    (tmp_path / ".envrc").write_text("unset GONE\nexport CODEX_HOME=/other\n")
    allow(tmp_path, env)

    loaded, notices = load(tmp_path / "inner", env, fixed=["HOME", "CODEX_HOME"])

    assert not loaded.keys() & {"GONE", "CODEX_HOME"} and [each.split()[0] for each in notices] == [
        "CODEX_HOME"
    ]
    assert load(tmp_path, env | {"PATH": "/nowhere"})[1] == [
        f"{tmp_path}/.envrc is not loaded: the host has no direnv"
    ]


def test_mise_is_told_to_trust_a_worktrees_file_only_while_it_is_yours(tmp_path):
    (tmp_path / "mise").write_text(MISE)
    (tmp_path / "mise").chmod(0o755)
    env = {"HOME": str(tmp_path), "PATH": str(tmp_path)}
    for name in ("mine", "job"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "mise.toml").write_text("[env]\n")
    (tmp_path / "mine/mise.local.toml").touch()
    mine, job, notices = tmp_path / "mine", tmp_path / "job", []

    assert asyncio.run(env_files.allowed(mine, ".", env | {"TRUST": "untrusted"})) == []
    files = asyncio.run(env_files.allowed(mine, ".", env | {"TRUST": "trusted"}))
    asyncio.run(project_env.take_over_consent(job, tmp_path, files, env, notices.append))

    assert len(notices) == 1 and "lacks your mise.local.toml" in notices[0]
    assert load(job, env, project_env.trusted_by_us(job, tmp_path))[0]["FROM_MISE"] == "yes"
    (job / "mise.toml").write_text("[env]\nBY = 'the job'\n")
    loaded, notices = load(job, env, project_env.trusted_by_us(job, tmp_path))
    assert "FROM_MISE" not in loaded and "not trusted" in notices[0]
