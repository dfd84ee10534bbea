"""A night's work, from `dispatch` to the morning's `report`, with no controller in between."""

import pytest

from tests.lab.planner import night
from tests.lab.reboots import Machine
from tests.lab.waiting import eventually


@pytest.mark.extended
def test_twelve_tasks_get_through_a_failing_check_a_conflict_and_a_reboot(lab, planner, webhook):
    fleet, machine = planner.fleet, Machine(lab)
    lab.host("other")
    for host in ("big", "other"):
        fleet.set_host(host, slots=6)
    fleet.add_alert_rule(webhook=webhook.url)

    def waits(word):
        return f"{planner.note(word)}; {planner.until('go')}"

    def touches(name, *needs):
        return {"command": f"echo {name} >{name}", "needs": needs}

    plan = planner.write(
        "night",
        left=night("RUN echo left >README"),
        right=night("RUN echo right >README"),
        both=night(needs=["left", "right"], resolve=True, check="grep left README && grep right README"),
        turn=night(f"RUN {waits('turn')}; echo turn >turn"),
        checked=night("FIX echo fixed >fixed", check=f"{waits('check')}; test -e fixed"),
        **{name: touches(name, "both") for name in ("a", "b")},
        **{name: touches(name, "turn") for name in ("c", "d")},
        e=touches("e", "checked"),
        review=night("RUN echo review >review", needs=["a", "b", "c", "d", "e"], resolve=True),
        last=touches("last", "review"),
    )
    assert "would wait" not in lab.cli("dispatch", plan).err
    planner.has_noted("turn", "check")
    planner.becomes("a", "completed")
    planner.becomes("b", "completed")
    assert {task.host for task in fleet.tasks()} == {"big"}
    fleet.prompt("night.turn", "RUN echo queued >>queued")
    lab.cli("controller", "stop")

    machine.reboot()
    eventually(lambda: sorted(planner.notes()) == ["check", "check", "turn", "turn"], planner.notes)
    planner.release("go")
    alert = webhook.gets(None, "plan-done")
    assert (alert["title"], alert["host"], lab.controller_pid()) == ("night has completed", "big", None)
    assert "12 tasks completed" in alert["text"]

    screen = lab.cli("report", env={"COLUMNS": "80"}).out.splitlines()
    assert len(screen) <= 24 and max(map(len, screen)) <= 80 and screen[0].startswith("12 finished")
    assert "merge night" in next(line for line in screen if line.startswith("night "))
    report = lab.json("report", "night")
    assert not any(report[key] for key in ("failed", "waiting", "running", "uncovered"))
    lines = {each["name"]: (each["added"], each["removed"]) for each in report["finished"]}
    assert len(lines) == 12 and (lines["night.left"], lines["night.turn"]) == ((1, 1), (2, 0))
    assert {task.attempts for task in fleet.tasks()} == {1}
    assert len(lab.cli("tasks", "list").out.splitlines()) == 13

    lab.cli(*report["plans"][0]["next"].split()[1:])
    assert sorted((lab.cwd / "README").read_text().split()) == ["left", "right"]
    assert (lab.cwd / "queued").read_text() == "queued\n"
    assert len(lab.git("ls-files").split()) == 11
    assert len(webhook.taken) == 1 and not any(each.pending for each in fleet.alert_rules()[0].tallies)
