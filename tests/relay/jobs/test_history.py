"""What a relay keeps of exited jobs: a start reads none of their files, and each is whole when asked for."""

import contextlib
import sqlite3

from tests.lab.fakes import SCREEN_RULES
from tests.lab.sessions import turn
from tests.lab.waiting import eventually


def column(lab, query):
    with contextlib.closing(sqlite3.connect(lab.relay_paths().database)) as database:
        return [value for (value,) in database.execute(query)]


def restart_relay(lab):
    old = lab.relay_pid()
    lab.kill(old)
    eventually(lambda: lab.relay_pid() not in (None, old), "another relay")
    eventually(lambda: lab.cli("logs", "live", status=None).returncode == 0, "its link")


def test_exited_jobs_are_listed_from_their_records_and_loaded_when_asked_for(lab, fakes, run_session):
    fleet = fakes.fleet
    session = run_session("session")
    turn(fleet, "session", "Hello")
    fakes.run("terminal", SCREEN_RULES)
    fleet.prompt("terminal", "Hello")
    fakes.rest("terminal")
    fleet.run(["echo", "printed"], name="plain", cwd=lab.cwd)
    fleet.run(["cat"], name="live", cwd=lab.cwd)
    fleet.stop("session", "terminal")
    names = ("session", "terminal", "plain")

    def answers():
        return [(lab.job(name), lab.cli("logs", name).out, lab.cli("screen", name).out) for name in names]

    def costs():
        return [(each.key, each.cost_usd) for each in fleet.usage(by="job").usage]

    eventually(lambda: column(lab, "SELECT archived FROM jobs") == [1, 1, 1, 0], "their archiving")
    before, folder = answers(), lab.relay_paths().jobs / session.id
    written = (folder / "chat/log" / ("0" * 16)).stat().st_mtime_ns

    with (folder / "journal").open("a") as journal:  # as Claude Code reports its cost
        journal.write('{"offset": 0, "events": [{"kind": "total", "at": 1, "cost": 0.25}]}\n')

    restart_relay(lab)

    assert answers() == before
    assert (folder / "chat/log" / ("0" * 16)).stat().st_mtime_ns == written  # a replay writes it again
    assert costs() == [("session", 0.25)]
    assert fleet.resume("session").verdict == "live" and len(column(lab, "SELECT id FROM leases")) == 2

    fleet.remove("terminal")
    assert len(column(lab, "SELECT id FROM leases")) == 1
    fleet.remove("session", session.id, stop=True)
    assert column(lab, "SELECT id FROM leases") == [] and costs() == [("session", 0.25)]
