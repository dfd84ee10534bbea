"""Whether a branch has a job's work, after each way in which plain git brings it there."""

import asyncio
import subprocess

import pytest

from orca_machine.git import merges
from orca_machine.git.run import Git

START = """
put() { printf '%s\\n' "$2" > $1; git add $1; git commit -qm $1; }
git init -qb main .; put a one; git tag base
git switch -qc job; put a two; put b two; git switch -q main; put c c
"""
SQUASH = "git merge -q --squash job; git commit -qm squash"
CASES = {
    "true": False,
    "git merge -q --no-edit job": True,
    SQUASH: True,
    f"{SQUASH}; put a later": True,
    "git cherry-pick base..job; put a later": True,
    "git cherry-pick job": False,
    "git cherry-pick job^": False,
    f"{SQUASH}; git switch -q job; put d more": False,
    f"{SQUASH}; git switch -q job; put a '  two'": False,
}


@pytest.mark.parametrize("script", CASES)
def test_work_is_merged_only_if_all_of_it_is(tmp_path, script):
    env = {"PATH": "/usr/local/bin:/usr/bin:/bin", "HOME": str(tmp_path)}
    (tmp_path / ".gitconfig").write_text("[user]\nname = Me\nemail = me@localhost\n")
    subprocess.run(["sh", "-ec", START + script], cwd=tmp_path, env=env, check=True, capture_output=True)

    assert asyncio.run(merges.has_work(Git(tmp_path, env), "main", "base", "job")) == CASES[script]
