"""`report`, held against git and against what the scripted model was asked."""

import os
import sys
import time
from dataclasses import replace
from datetime import UTC, datetime

from orca_fleet import Report, ReportEntry
from orca_fleet.client.report_entries import one_line
from orca_fleet.render import report_text
from tests.lab.planner import night
from tests.lab.sessions import rest
from tests.lab.waiting import eventually


def by_name(report, section):
    return {each["name"]: each for each in report[section]}


def test_each_thing_is_in_one_section_with_its_reason_and_a_command_that_works(lab, planner, big):
    fleet = planner.fleet
    assert lab.cli("report").out == "Nothing to report\n"
    fleet.set_host("local", slots=9)
    fleet.run(["sleep", "1000"], name="far", host="big")
    lab.cli("hosts", "set", "big", "--slots", "0")
    here = {"host": "local"}
    fleet.run(["sh", "-c", "seq 3 >new; : >README"], name="edits", **here)
    fleet.run(["sh", "-c", r"echo one; printf '\033[31mout of luck\033[0m\n'; exit 3"], name="fails", **here)
    fleet.run(["sleep", "1000"], name="runs", **here)
    fleet.stop(fleet.run(["sleep", "1000"], name="stopped", **here).id)
    planner.run("red", "Nothing", check="seq 300; echo 2 tests failed; false", fixes=0, **here)
    planner.dispatch(
        "p",
        good={"command": "seq 5 >five", **here},
        bad={"command": "true", "check": "seq 300; echo no good; false", **here},
        after={"command": "true", "needs": ["bad"], **here},
        gated={"command": "true", "gate": "Ship it?", **here},
        asks=night("RUN orca-fleet worker ask 'Which colour?'", **here),
    )
    fleet.wait("edits", "fails", "red")
    planner.becomes("good", "completed")
    planner.becomes("after", "blocked")
    planner.message("question")
    big.link.cut()
    lab.contact("big", "unreachable")

    report = lab.json("report")
    finished, failed, waiting, running = (
        by_name(report, each) for each in ("finished", "failed", "waiting", "running")
    )
    assert {name: (each["added"], each["removed"]) for name, each in finished.items()} == {
        "edits": (3, 1),
        "p.good": (5, 0),
    }
    assert failed.keys() == {"fails", "red", "p.bad"} and waiting.keys() == {"p.gated", "p.asks"}
    for name, said in {
        "fails": "code 3 ... out of luck",
        "red": "2 tests failed",
        "p.bad": "no good",
    }.items():
        assert failed[name]["detail"].endswith(said) and "\n" not in failed[name]["detail"]
    assert running.keys() == {"runs", "far"} and report["uncovered"] == ["big"]
    assert running["far"]["detail"].startswith("unverifiable")
    assert len(lab.cli("tasks", "list").out.splitlines()) == 6
    text = lab.cli("report").out
    assert text.index("Ship it?") < text.index("no good") < text.index("+5 -0") and "big is not known" in text

    recent = lab.json("report", "--since", "0.001")
    assert not recent["finished"] and not recent["failed"] and len(recent["waiting"]) == 2
    assert by_name(lab.json("report", "p"), "failed").keys() == {"p.bad"}
    assert lab.error("report", "nothing", status=2)["code"] == "not_found"
    for entry in (*finished.values(), *failed.values(), *waiting.values()):
        lab.cli(*entry["next"].split()[1:])
    planner.becomes("asks", "completed")
    planner.becomes("gated", "completed")

    big.link.restore()
    assert lab.json("report")["uncovered"] == []


def test_an_agent_s_entry_stays_as_it_is_through_a_restart_and_a_stop(lab, planner):
    fleet = planner.fleet
    planner.run("good", "RUN touch work")
    planner.run("red", "Nothing", check="false", fixes=0)
    planner.run("cut", f"RUN {planner.note('cut')}; {planner.until('never')}")
    fleet.wait("good", "red")
    planner.has_noted("cut")
    fleet.stop("cut")

    def entries():
        report = fleet.report()
        return [
            [(each.name, each.at, each.seconds) for each in part] for part in (report.finished, report.failed)
        ]

    before = entries()
    assert list(map(len, before)) == [1, 1]
    lab.cli("restart", "good", "red")
    fleet.wait("good", "red")
    assert entries() == before
    fleet.stop("good", "red")
    assert entries() == before


def test_tokens_and_cost_are_those_of_usage_also_across_a_resume(lab, start_agents):
    fleet = start_agents("claude")
    fleet.run(agent="claude", name="fix", prefer="structured", prompt="One", cwd=lab.cwd)
    rest(fleet, "fix")
    fleet.stop("fix")
    fleet.resume("fix")
    lab.cli("prompt", "fix", "Two", "--wait")

    (entry,), (total,) = fleet.report().finished, lab.json("usage", "--by", "agent")["usage"]
    kinds = ("input", "output", "cache_read", "cache_write")
    assert entry.tokens == sum(total[f"{each}_tokens"] for each in kinds) > 0
    assert entry.cost_usd == total["cost_usd"]


def test_top_opens_on_the_report_after_an_absence_and_not_otherwise(lab, fakes):
    top = lab.terminal("top")
    top.sees("No jobs")
    fakes.fleet.wait(fakes.fleet.run(["sh", "-c", "echo no luck; exit 3"], name="fails", cwd=lab.cwd).id)
    top.sees("1 exited")
    assert "While you were away" not in top.text()
    top.type("r")
    top.sees("next: logs fails")
    top.type("q")
    eventually(lambda: "next: logs" not in top.text(), top.text)
    top.type("q")
    assert top.finish() == 0

    os.utime(lab.home / "controller/top-seen", (time.time() - 8 * 3600,) * 2)
    top = lab.terminal("top")
    top.sees("While you were away")
    top.sees("code 3 ... no luck")


def test_a_long_night_is_folded_to_fit_a_screen():
    now = datetime.now(UTC)
    task = ReportEntry(name="", kind="task", plan="p", at=now, seconds=4000, next="orca-fleet diff p.x")
    tasks = [replace(task, name=f"p.t{number}") for number in range(500)]
    plan = replace(task, name="p", kind="plan", tokens=1_234_567, cost_usd=3.5, cost_complete=False)
    failed = [replace(each, detail="long " * 40) for each in tasks[:50]]
    report = Report(
        since=now, finished=tasks, failed=failed, waiting=[], running=[], plans=[plan], uncovered=[]
    )

    lines = report_text.text(report, 80, 24).splitlines()
    assert 22 <= len(lines) <= 24 and max(map(len, lines)) <= 80 and "  and 42 more" in "\n".join(lines)
    assert lines[-1].split()[3:7] == ["67m", "-", "1.2M", ">$3.50"]
    assert "p.t499" in report_text.text(report, 80, sys.maxsize)


def test_a_narrow_screen_keeps_a_failure_s_cause_and_its_whole_command():
    name, now = "a-long-night.a-long-task", datetime.now(UTC)
    detail = one_line(
        f"3 attempts failed; the last: the check `{'x' * 300}` failed\nnoise\nNo module named y"
    )
    command = f"tasks retry {name} --keep-work"
    failed = ReportEntry(name=name, kind="task", plan="p", at=now, detail=detail, next=command)
    plan = ReportEntry(name="p", kind="plan", next="")
    report = Report(
        since=now, finished=[], failed=[failed], waiting=[], running=[], plans=[plan], uncovered=[]
    )

    *_, why, last = lines = report_text.text(report, 80, 24).splitlines()
    assert max(map(len, lines)) <= 80 and last == f"    next: {command}"
    assert why.startswith("    3 attempts failed") and why.endswith(" ... No module named y")
