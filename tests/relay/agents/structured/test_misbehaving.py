"""Structured sessions with a stand-in that refuses, stalls, babbles and dies."""

import signal
import sqlite3
from pathlib import Path

import pytest

from orca_fleet import FleetError
from tests.lab.files import contents
from tests.lab.sessions import COMMAND, ROW, rest, turn
from tests.lab.waiting import eventually


def test_only_a_definite_reason_downgrades_to_a_terminal(lab, fakes, run_session):
    def starts(name):
        return (lab.cwd / name / "starts").read_text().splitlines()

    for job, reason, tries in (
        (run_session("a", "old"), "unknown option --acp", 2),
        (run_session("b", "later"), "it speaks version 2", 2),
        (run_session("c", row=f"command = {COMMAND}"), "speaks no protocol", 1),
        (run_session("d", row=f'command = {COMMAND}\nhooks = "none"', agent="gemini"), "a custom command", 1),
    ):
        assert (job.mode, job.verdict, job.downgrades[0]["to"]) == ("terminal", "live", "terminal")
        assert reason in job.downgrades[0]["reason"]
        eventually(lambda: len(starts(job.name)) == tries)  # noqa: B023

    silent = run_session("e", "silent", ROW + "ready_seconds = 1", prompt="Hello")
    assert (silent.mode, silent.verdict, silent.delivery, silent.state) == (
        "structured",
        "live",
        "queued",
        None,
    )
    with pytest.raises(FleetError, match=r"ended as it started .it was ended by SIGABRT"):
        run_session("f", "crashes")
    assert starts("e") == starts("f") == ["['--acp']"]
    assert sorted(job.name for job in fakes.fleet.jobs(all=True)) == list("abcde")

    lab.repository({"orca-fleet.toml": "setup = 'touch made'"})
    job = fakes.fleet.run(agent="acp", prefer="structured", env={"FAKE": "old"}, repo=lab.cwd)
    assert job.mode == "terminal" and Path(job.worktree.path, "made").exists()


def test_nothing_is_lost_while_the_relay_is_away_and_strange_output_and_a_death_are_reported(
    lab, fakes, run_session
):
    fleet = fakes.fleet
    job = run_session("a", prompt="STRANGE", log_limit=64 << 10)
    assert rest(fleet, "a").last_message == "? refused with -32601. Whole. Got 7: STRANGE"
    log = b"".join(fleet.logs("a")).decode()
    assert all(each in log for each in ("[A warning]", "skipped: hologram", "skipped: future/request"))
    assert turn(fleet, "a", "\x01" * (1 << 20)).last_message.startswith(f"Got {1 << 20}")

    fleet.prompt("a", "FLOOD")
    fleet.prompt("a", "Queued")
    relay, folder = lab.relay_pid(), lab.relay_paths().jobs / job.id
    lab.kill(relay, signal.SIGSTOP)
    (lab.cwd / "a/go").touch()
    eventually(lambda: b"Got 5: FLOOD" in b"".join(contents((folder / "log").iterdir()).values()))
    with (folder / "journal").open("ab") as journal:
        journal.write(b'{"offset": 99999999, "events": [{"ki')
    lab.kill(relay)
    eventually(lambda: fleet.job("a").last_message == "Got 6: Queued")
    text = "".join(each.text for each in fleet.transcript("a"))
    assert all(text.count(f"{number:04}.") == 1 for number in range(300)) and text.count("Queued") == 2

    died = turn(fleet, "a", "DIE")
    assert (died.exit_code, died.state, died.last_message) == (9, None, "I was about to")
    log = lab.cli("logs", "a").out
    assert log.endswith("I was about to\n[Out of memory]\n[in the middle of a turn, it exited with code 9]\n")
    assert log.count("[In between]") == 1

    lab.cli("controller", "stop")
    eventually(lambda: not lab.relay_pid())
    with sqlite3.connect(lab.relay_paths().database) as database:
        database.execute("DELETE FROM statuses")
    eventually(lambda: fleet.job("a").verdict == "exited" and fleet.host("local").contact == "connected")
    assert fleet.job("a").state_history == died.state_history


def test_a_resume_that_comes_back_in_another_conversation_is_an_error_and_changes_nothing(fakes, run_session):
    fleet = fakes.fleet
    first = run_session("a", "forgets", prompt="Hello")
    fleet.stop("a")
    with pytest.raises(FleetError, match="it was to resume one, and came back with another"):
        fleet.resume("a")
    (job,) = fleet.jobs(all=True)
    assert (job.id, job.name, job.conversation, job.lease.state) == (first.id, "a", "one", "released")


def test_two_jobs_in_one_conversation_are_in_conflict_until_one_has_exited(fakes, run_session):
    def states():
        return [job.lease.state for job in fakes.fleet.jobs()]

    run_session("a")
    run_session("b")
    eventually(lambda: states() == ["conflicted", "conflicted"])
    fakes.fleet.stop("a")
    eventually(lambda: states() == ["released", "live"])
    with pytest.raises(FleetError, match="b has the conversation"):
        fakes.fleet.resume("a")


def test_a_usage_limit_blocks_until_its_reset_and_only_an_agent_that_was_asked_to_goes_on(fakes, run_session):
    fleet = fakes.fleet
    run_session("stays", prompt="LIMIT")
    blocked = rest(fleet, "stays")
    assert (blocked.state, blocked.limited) == ("blocked", True)
    assert round((blocked.resets_at - blocked.state_since).total_seconds()) == 1
    run_session("goes", prompt="LIMIT", resume_at_reset=True)
    assert "The usage limit has reset" in fleet.wait("goes", until=["done"], timeout=60)[0].last_message
    assert fleet.job("stays").state == "blocked"
