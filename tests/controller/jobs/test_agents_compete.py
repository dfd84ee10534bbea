"""The real Claude Code and Codex on two SSH hosts, with only the model scripted."""

import contextlib
import sys
from pathlib import Path

import pytest

from tests.lab.agents import equip
from tests.lab.model import ScriptedModel

CHECK = "def test_it_is_fast():\n    assert open('cache.txt').read() == 'fast\\n'\n"


@pytest.mark.timeout(600)
@pytest.mark.extended
def test_one_prompt_goes_to_four_agents_and_the_winner_comes_home(lab, desk):
    head = lab.repository({"cache.txt": "slow\n", "README": "old\n"})
    desk.write({"README": "edited\n", "test_cache.py": CHECK})
    with contextlib.closing(ScriptedModel()) as model:
        model.script["Speed up the cache"] = "RUN sh -c 'echo fast > cache.txt; pwd > made-in'"
        for name in "ab":
            host = lab.host(name)
            equip(host, model, "claude", "codex")
            host.tool("pytest", f'PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 exec {sys.executable} -m pytest "$@"')

        run = "run --name cache --agent claude --agent codex --count 2 --host a --host b --dirty --prompt"
        lab.cli(*run.split(), "Speed up the cache")
        jobs = [desk.fleet.job(f"cache-{number}") for number in (1, 2, 3, 4)]
        assert [(job.agent, job.host) for job in jobs] == [(x, y) for x in ("claude", "codex") for y in "ab"]
        while asking := [job for job in desk.fleet.wait("cache", timeout=180) if job.state == "waiting"]:
            for job in asking:
                desk.fleet.answer(job.name, allow=True)
        desk.write({"cache.txt": "broken\n"}, Path(jobs[0].worktree.path))

        rows = lab.json("compare", "cache", "--check", "pytest -q")["jobs"]
        assert [(row["state"], row["files"], row["check_exit_code"]) for row in rows] == [
            ("done", 2, code) for code in (1, 0, 0, 0)
        ]
        assert "-slow\n+fast\n" in lab.cli("diff", "cache-2").out
        lab.cli("merge", "cache-2", "--clean")

    assert (desk.read("cache.txt"), desk.read("made-in")) == ("fast\n", f"{jobs[1].worktree.path}\n")
    assert lab.git("status", "--short").split("\n") == [
        "M README",
        " M cache.txt",
        "?? made-in",
        "?? test_cache.py",
    ]
    assert lab.git("rev-parse", "HEAD") == head and lab.git("show", "orca/cache-1:cache.txt") == "broken"
    assert desk.fleet.jobs() == [] and desk.fleet.worktrees().worktrees == []
