"""What a rule with no `--on` tells of."""

import asyncio
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

from orca_controller.alerts.lost_hosts import LOST_SECONDS, LostHosts
from tests.lab.planner import night
from tests.lab.waiting import eventually


def hears(webhook, *titles):
    """These, and no others since the last call."""
    eventually(lambda: len(webhook.taken) >= len(titles), lambda: f"{titles} in {webhook.taken}")
    assert sorted(each["title"] for each in webhook.taken) == sorted(titles)
    webhook.posts.clear()


def test_it_tells_once_of_what_has_finished_has_failed_or_needs_a_person(lab, planner, webhook):
    fleet = planner.fleet
    fleet.add_alert_rule(webhook=webhook.url)

    planner.run("turns", f"RUN {planner.until('go')}")
    fleet.prompt("turns", "And this")
    planner.release("go")
    planner.run("fixes", "FIX touch fixed", check="test -e fixed")
    planner.run("hopeless", "Nothing", check="false", fixes=1)
    fleet.run(["false"], name="command")
    hears(
        webhook,
        "turns is done",
        "fixes is done, and its check has passed",
        "hopeless has failed its check",
        "command exited with code 1",
    )
    fleet.stop("turns", "fixes", "hopeless")

    planner.dispatch(
        "p",
        fixed=night("FIX touch fixed", check="test -e fixed"),
        given={"job": planner.run("own").name, "prompt": "RUN orca-fleet worker done --summary ok"},
        asks=night("RUN orca-fleet worker ask 'Which?'"),
        bad={"command": "false", "attempts": 2},
        after={"command": "true", "needs": ["bad"]},
        gated={"command": "true", "gate": "Now?", "needs": ["fixed", "given"]},
    )
    hears(webhook, "p.asks has a question", "p.bad has failed", "p.gated waits at its gate")
    fleet.reply(planner.message("question").id, "That")
    planner.becomes("asks", "completed")
    lab.cli("tasks", "approve", "p.gated")
    assert "4 tasks completed, 1 task failed, 1 task did not run" in webhook.gets(None, "plan-done")["text"]
    hears(webhook, "p has stopped")


def test_a_plan_on_two_hosts_has_one_alert_and_dispatch_says_what_would_wait(lab, planner, big, webhook):
    planner.fleet.add_alert_rule(webhook=webhook.url)
    plan = planner.write(
        "p", a={"command": "true", "host": "local"}, b={"command": "true", "host": "big", "needs": ["a"]}
    )

    assert "For results from another host: b." in lab.cli("dispatch", plan).err
    planner.end("p")
    planner.fleet.run(["true"], name="marker", host="big")
    hears(webhook, "p has completed", "marker exited with code 0")


def test_a_host_is_lost_once_it_has_had_work_and_been_away_for_longer_than_a_reboot():
    busy, idle = (SimpleNamespace(name=name, session=None, outage="no route") for name in ("busy", "idle"))
    alerts = Mock(withdraw=AsyncMock())
    lost = LostHosts([busy, idle], alerts, {"busy": ["train"], "idle": []}.get)

    def look(seconds, session=None):
        busy.session = session
        asyncio.run(lost.look(seconds))
        return alerts.add.call_count, alerts.withdraw.call_count

    assert [look(LOST_SECONDS - 1), look(1, "back"), look(LOST_SECONDS - 1)] == [(0, 0)] * 3
    assert [look(1), look(LOST_SECONDS), look(1, "back")] == [(1, 0), (1, 0), (1, 1)]
    alert = alerts.add.call_args.args[0]
    assert (alert.event, alert.host) == ("host-lost", "busy") and "running train" in alert.text
