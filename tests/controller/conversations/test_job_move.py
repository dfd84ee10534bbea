"""Moving the real agents between `local` and an SSH host."""

import asyncio
import contextlib
import json
import signal
import sqlite3
from pathlib import Path
from unittest.mock import AsyncMock, Mock

import psutil
import pytest

from orca_controller.conversations.job_move import Mover
from orca_fleet import FleetError
from orca_proto import VERSION
from orca_relay.agents.status import spool
from tests.lab.agents import equip
from tests.lab.files import under
from tests.lab.sessions import ROW, last_turn, rest, turn
from tests.lab.tiers import cases
from tests.lab.waiting import eventually, is_running

pytestmark = pytest.mark.timeout(400)


@pytest.mark.parametrize("name", cases(["claude", "codex"], extended=["claude"]))
def test_a_terminal_agent_moves_there_and_back_with_its_files_and_its_turns(lab, start_agents, model, name):
    fleet = start_agents(name)
    big = lab.host("big")
    equip(big, model, name)
    base = lab.repository({"README": "hello\n", "gone": "x\n", ".gitignore": "cache\n"})
    options = {"yolo": True, "env": {"IS_SANDBOX": "1"}, "repo": lab.cwd}
    first = fleet.run(agent=name, host="local", name="fix", prompt="RUN echo pelican >new.txt", **options)
    first, here = rest(fleet, "fix"), Path(first.worktree.path)
    (here / "README").write_text("committed\n")
    lab.git("commit", "--quiet", "--all", "--message", "Work", cwd=here)
    (here / "gone").unlink()
    (here / "cache").write_text("ignored")
    head, changes = lab.git("rev-parse", "HEAD", cwd=here), lab.git("status", "--porcelain", cwd=here)

    done = lab.cli("--json", "move", "fix", "big", "--request-id", "once")
    moved, old = json.loads(done.out)["jobs"][0], fleet.job(first.id)
    there = Path(moved["worktree"]["path"])
    assert (moved["name"], moved["host"], moved["conversation"]) == ("fix", "big", first.conversation)
    assert not is_running(first.pid) and old.exited_at <= fleet.job("fix").started_at
    assert there.is_relative_to(big.home) and moved["worktree"]["base"] == base
    assert (lab.git("rev-parse", "HEAD", cwd=there), lab.git("status", "--porcelain", cwd=there)) == (
        head,
        changes,
    )
    assert (there / "new.txt").read_text() == "pelican\n" and not here.exists()
    assert [each.read_text() for each in under(lab.relay_paths().state / "trash", "cache")] == ["ignored"]
    assert lab.json("move", "fix", "big", "--request-id", "once")["jobs"][0]["id"] == moved["id"]
    assert turn(fleet, "fix", "RUN echo walrus >more.txt").state == "done"
    assert "pelican" in last_turn(model) and (there / "more.txt").exists()
    with pytest.raises(FleetError, match="has moved to big"):
        fleet.resume(first.id)
    assert [each.host for each in fleet.history("pelican").conversations] == ["big"]

    def messages():
        return [(each.key, each.messages) for each in fleet.usage(by="host").usage]

    eventually(lambda: messages() == [("big", 2), ("local", 2)], messages)  # the hook comes before the file

    fleet.prompt("fix", "HOLD")
    eventually(lambda: model.holding)
    assert fleet.prompt("fix", "And then this").delivery == "queued"
    back = fleet.move("fix", "local")
    assert rest(fleet, "fix").state == "done" and "moved with your files" in model.prompts[-2]
    assert model.prompts[-1] == "And then this"
    assert "pelican" in last_turn(model) and "walrus" in last_turn(model)
    assert [each["how"] for each in back.lease.chain] == ["started", "moved", "moved"]
    assert {each.path for each in fleet.diff("fix").files} == {"README", "gone", "new.txt", "more.txt"}
    assert [job.name for job in fleet.jobs()] == ["fix"]

    # A fork takes its earlier turns along, and leaves the worktree to the job that shares it.
    fleet.resume("fix", fork=True, name="branch", prefer="structured")
    turn(fleet, "branch", "A narwhal")
    fleet.stop("fix")
    assert "also stays here, for fix" in lab.cli("move", "branch", "big").err
    assert turn(fleet, "branch", "And now?").state == "done" and "walrus" in last_turn(model)
    assert Path(back.worktree.path, "more.txt").exists()


@pytest.mark.extended
def test_a_move_that_fails_or_breaks_off_leaves_exactly_one_usable_copy(lab, start_agents, model):
    fleet = start_agents("claude")
    big = lab.host("big")
    # On `big` the setup command, which runs while the new owner is proving, does what this file says.
    gate = big.home / "gate"
    lab.repository({"orca-fleet.toml": "setup = 'if [ -e ~/gate ]; then touch ~/reached; . ~/gate; fi'\n"})
    fleet.run(agent="claude", host="local", name="fix", prefer="structured", prompt="pelican", repo=lab.cwd)
    first = rest(fleet, "fix")
    Path(first.worktree.path, "work").write_text("kept")

    def is_only_on(host):
        (job,) = [each for each in fleet.jobs(all=True) if each.verdict != "exited"]
        assert (job.name, job.host, job.lease.state, job.lease.handoff) == ("fix", host, "live", None)
        assert turn(fleet, "fix", "Still there?").state == "done" and "pelican" in last_turn(model)
        assert [each.host for each in fleet.history("pelican").conversations] == [host]
        assert [each.host for each in fleet.worktrees().worktrees] == [host]
        assert Path(job.worktree.path, "work").read_text() == "kept"
        return job

    def begin_move(then):
        for flag in ("go", "reached"):
            (big.home / flag).unlink(missing_ok=True)
        gate.write_text(f"until [ -e ~/go ]; do sleep 0.1; done; {then}")
        old, moving = fleet.job("fix"), lab.background("move", "fix", "big")
        eventually((big.home / "reached").exists)
        assert fleet.job(old.id).lease.handoff == "new_owner_proving" and not is_running(old.pid)
        return old, moving

    with pytest.raises(FleetError, match="not moved: big: claude is not installed"):
        fleet.move("fix", "big")
    assert is_only_on("local").id == first.id

    equip(big, model, "claude")
    for stage in ("preparing", "old_owner_stopped"):
        # A stopped relay holds the move at the first stage, and a stopped holder gives time to stop it again.
        old, target = fleet.job("fix"), lab.relay_pid(big)
        held = target if stage == "preparing" else psutil.Process(old.pid).ppid()
        lab.kill(held, signal.SIGSTOP)
        moving = lab.background("move", "fix", "big")
        if held != target:
            assert b"stopping fix" in moving.stderr.readline()
            lab.kill(target, signal.SIGSTOP)
            lab.kill(held, signal.SIGCONT)
        eventually(lambda: fleet.job(old.id).lease.handoff == stage)  # noqa: B023
        moving.kill()
        lab.kill(lab.controller_pid())
        lab.kill(target, signal.SIGCONT)
        lab.cli("controller", "start")
        eventually(
            lambda: any(
                job.lease and (job.lease.state, job.lease.handoff) == ("live", None) for job in fleet.jobs()
            )
        )
        assert (is_only_on("local").id == old.id) == (stage == "preparing")

    old, moving = begin_move("true")
    with pytest.raises(FleetError, match="has not broken off"):
        fleet.resume(old.id, force=True)
    lab.kill(lab.relay_pid(big))
    (big.home / "go").touch()
    eventually(lambda: fleet.job(old.id).successor)
    assert moving.wait(60) in (1, 3)
    is_only_on("local")

    old, moving = begin_move("exit 1")
    big.link.cut()
    assert moving.wait(60) == 3
    lab.kill(lab.relay_pid())
    eventually(lambda: fleet.host("local").relay and fleet.host("local").relay.pid == lab.relay_pid())
    held = fleet.job(old.id).lease
    assert (held.state, held.handoff, fleet.job("fix").verdict) == ("reserved", "recovering", "unverifiable")
    with pytest.raises(FleetError, match="may be running there"):
        fleet.resume(old.id)
    assert lab.error("resume", "fix", status=3)["code"] == "unreachable"
    assert fleet.history().uncovered == ["big"]
    (big.home / "go").touch()
    big.link.restore()
    eventually(lambda: fleet.job(old.id).successor)
    is_only_on("local")

    old, moving = begin_move("true")
    moving.kill()
    lab.kill(lab.controller_pid())
    (big.home / "go").touch()
    # With its index locked, the source is slow to put its copy away, and dies in the middle of that.
    with contextlib.closing(sqlite3.connect(lab.relay_paths().state / "history.db")) as index:
        index.execute("BEGIN EXCLUSIVE")
        lab.cli("controller", "start")
        eventually(lambda: fleet.job(old.id).successor)
        lab.kill(lab.relay_pid())
    eventually(lambda: not Path(old.worktree.path).exists())
    lab.contact("local", "connected")
    eventually(lambda: len(fleet.worktrees().worktrees) == 1)
    is_only_on("big")


def test_turns_that_no_hook_has_named_are_not_left_behind_in_silence(lab, start_agents, model):
    fleet = start_agents("codex")
    equip(lab.host("big"), model, "codex")
    lab.repository()
    first = fleet.run(agent="codex", host="local", name="fix", repo=lab.cwd)
    rest(fleet, "fix")
    spool.command_path(lab.relay_paths()).write_text("#!/bin/sh\n")
    fleet.prompt("fix", "HOLD")
    eventually(lambda: model.holding and fleet.job("fix").state == "working")
    model.release()
    assert not rest(fleet, "fix").conversation

    with pytest.raises(FleetError, match="never said which conversation"):
        fleet.move("fix", "big")
    assert is_running(first.pid)
    fleet.stop("fix")
    with pytest.raises(FleetError, match="never said which conversation"):
        fleet.resume("fix")


def test_another_agent_moves_its_files_and_says_that_its_conversation_stays(lab, big, fakes):
    lab.repository({"inner/README": "hello\n"})
    fakes.define("plain", 'ready = "cursor"')
    lab.cli("run", "--host", "local", "--agent", "plain", "--name", "a", cwd=lab.cwd / "inner")
    Path(fakes.fleet.job("a").cwd, "work").write_text("kept")
    assert "is on local already" in lab.error("move", "a", "local", status=2)["message"]
    assert "its conversation cannot move, and stays on local" in lab.cli("move", "a", "big").err
    moved = fakes.fleet.job("a")
    assert (moved.host, moved.verdict, Path(moved.cwd).name) == ("big", "live", "inner")
    assert Path(moved.cwd, "work").read_text() == "kept"

    # What it left is no longer a mere copy, so a move back does not replace that.
    (left,) = [each for each in fakes.fleet.worktrees().worktrees if each.host == "local"]
    Path(left.path, "later").write_text("only here")
    assert "work that is nowhere else" in lab.error("move", "a", "local", status=2)["message"]
    Path(left.path, "later").unlink()
    assert fakes.fleet.job("a").id == moved.id and fakes.fleet.move("a", "local").verdict == "live"


def test_a_move_whose_target_has_been_removed_is_taken_back_only_on_a_persons_word(lab, big, fakes):
    fleet = fakes.fleet
    lab.repository({"orca-fleet.toml": "setup = 'if [ -e ~/gate ]; then touch ~/reached; sleep 600; fi'\n"})
    (big.home / "gate").touch()
    (lab.home / "agents.toml").write_text(f"[acp]\n{ROW}")
    old = fleet.run(agent="acp", host="local", name="a", prefer="structured", prompt="Hello", repo=lab.cwd)
    moving = lab.background("move", "a", "big")
    eventually((big.home / "reached").exists)
    lab.cli("hosts", "remove", "big")
    assert moving.wait(60) == 3
    eventually(lambda: fleet.job("a").lease.handoff == "manual_recovery")
    assert "resume --force" in lab.error("resume", "a", status=1)["hint"]
    again = fleet.resume("a", force=True)
    assert (again.name, again.host, again.conversation, again.worktree) == ("a", "local", "one", old.worktree)
    assert b"it goes on from one" in b"".join(fleet.logs("a"))


@pytest.mark.parametrize("old", ["here", "there"])
def test_a_move_with_a_relay_that_would_lose_prompts_is_refused_before_it_begins(old):
    def host(name):
        session = Mock(host=name, welcome=Mock(version="0.1.0" if name == old else VERSION))
        return Mock(reach=AsyncMock(return_value=session))

    mover = Mover(Mock(), Mock(), Mock(), Mock(), Mock(), "c")
    with pytest.raises(FleetError, match=f"the relay of {old} is version 0.1.0"):
        asyncio.run(mover._transfer(Mock(host=host("here")), host("there"), Mock(), Mock(), Mock()))
