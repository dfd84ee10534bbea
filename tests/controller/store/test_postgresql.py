"""`controller start --database`."""

import asyncio
import signal

import pytest

from orca_controller.store import databases, store, tables
from orca_controller.store.store import Store
from orca_machine.daemon.controller_location import ControllerLocation
from orca_proto.errors import FleetError
from tests.lab.waiting import eventually, is_running

LOCKS = "SELECT pid FROM pg_locks WHERE locktype = 'advisory'"
CUT = f"SELECT pg_terminate_backend(pid, 30000) FROM ({LOCKS}) AS holders"


@pytest.mark.extended
def test_a_fleet_moves_to_postgresql_in_the_middle_of_a_plan_and_back(lab, planner, postgres):
    url, said = postgres.database(), []

    def start(database, status=0, **options):
        done = lab.cli("controller", "start", "--database", database, status=status, **options)
        said.append(done.out + done.err)
        return said[-1]

    lab.cli("notify", "add", "--command", "true")
    gated = {"command": "touch two", "needs": ["one"], "gate": "Go on?"}
    planner.dispatch("p", one=f"{planner.until('go')}; touch one", two=gated)
    events, first = list(planner.fleet.events()), lab.controller_pid()

    assert "password authentication failed" in start(url.replace("%2F", ""), 1)
    assert lab.controller_pid() == first
    assert "the fleet has moved" in start(url)
    assert (
        lab.json("controller", "status")["database"]
        == f"postgresql://lab@127.0.0.1:{postgres.port}/fleet" + url.rpartition("fleet")[2]
    )
    assert list(planner.fleet.events())[: len(events)] == events
    other = lab.second_controller()
    assert "another controller is using" in start(url, 1, env=other)

    # It outlasts the server's restart, and a controller that starts on demand finds the database again.
    controller = lab.controller_pid()
    postgres.stop()
    postgres.start(same_port=True)
    eventually(lambda: postgres.ask(url, LOCKS), "the lock being taken again")
    planner.release("go")
    planner.becomes("one", "completed")
    assert lab.controller_pid() == controller
    lab.kill(controller)
    eventually(lambda: not postgres.ask(url, LOCKS), "the lock's release")
    lab.cli("tasks", "approve", "two")
    assert planner.end("p")["two"].state == "completed" and planner.files("two") == ["README", "one", "two"]
    assert postgres.ask(url, "SELECT count(*) FROM events WHERE type = 'task.completed'") == [(2,)]

    # One that has been asleep while another had the database gives way.
    lab.kill(controller := lab.controller_pid(), signal.SIGSTOP)
    postgres.ask(url, CUT)
    assert "holds a fleet already" in start(url, env=other)
    lab.kill(controller, signal.SIGCONT)
    eventually(lambda: not is_running(controller), "the first controller's end")
    assert "another controller has taken over" in lab.cli("controller", "logs").out
    lab.cli("controller", "stop", env=other)
    eventually(lambda: not postgres.ask(url, LOCKS), "the lock's release")

    assert "the fleet has moved to sqlite" in start("sqlite")
    assert planner.fleet.task("two").state == "completed" and len(planner.fleet.alert_rules()) == 1
    assert postgres.ask(url, "SELECT * FROM controller") == []

    said += [path.read_text() for path in lab.laptop.glob("*/controller/controller.[ls]*")]
    said.append(lab.cli("controller", "start", url, status=2).err)
    assert "hush" not in "".join(said)
    assert ControllerLocation(lab.homes[1]).database.stat().st_mode & 0o777 == 0o600


def test_a_long_outage_fails_calls_and_the_store_then_goes_on(postgres, tmp_path, monkeypatch):
    monkeypatch.setattr(store, "OUTAGE_SECONDS", 0.3)
    location = databases.parse(postgres.database(), ControllerLocation(tmp_path))

    async def scenario():
        opened = Store(location)
        postgres.stop()
        with pytest.raises(FleetError, match=r"the database postgresql://lab@.*refused"):
            await opened.write(tables.requests.insert().values(id="lost", at=1))
        postgres.start(same_port=True)
        await opened.write(tables.requests.insert().values(id="kept", at=1))
        with pytest.raises(FleetError, match="another controller is using"):
            Store(location)
        rows = await opened.read(tables.requests.select())
        await opened.close()
        return [row.id for row in rows]

    assert asyncio.run(scenario()) == ["kept"]


def test_a_database_with_other_tables_is_left_alone(lab, postgres):
    url = postgres.database()
    postgres.ask(url, "CREATE TABLE jobs (id int)")

    assert "not ours" in lab.error("controller", "start", "--database", url, status=2)["message"]
    assert postgres.ask(url, "SELECT tablename FROM pg_tables WHERE schemaname = 'public'") == [("jobs",)]
    assert lab.json("controller", "status")["database"] == "sqlite"


@pytest.mark.parametrize(
    "text",
    [
        "mysql://u:hush@h/d",
        "hush",
        "postgresql://u:a@hush@h/d",
        "postgresql://u:hush/d",
        "postgresql://u:hush@h/d\n",
    ],
)
def test_a_bad_url_is_refused_without_being_repeated(text, tmp_path):
    with pytest.raises(FleetError) as refusal:
        databases.parse(text, ControllerLocation(tmp_path))
    assert refusal.value.code == "bad_input" and "hush" not in refusal.value.message


def test_a_password_among_the_parameters_is_not_shown(tmp_path):
    location = databases.parse(
        "postgres://u@/d?host=h&password=hush&sslpassword=hush", ControllerLocation(tmp_path)
    )
    assert databases.shown(location) == "postgresql://u@/d?host=h"
