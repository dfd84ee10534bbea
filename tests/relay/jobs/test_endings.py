"""What ended a job: our stop, a crash or a reboot."""

import contextlib
import signal

import psutil
import pytest

from orca_fleet.views import rows
from orca_proto.v1.model_pb2 import ENDED_BY_STOP, ENDED_BY_UNKNOWN, EndedBy
from orca_relay.holder.files import Exit, JobFiles
from orca_relay.jobs import evidence
from tests.lab.sshd import with_mounts
from tests.lab.waiting import eventually, is_running

POLITE = "trap 'exit {}' TERM; echo ready; sleep 1000 & wait"


def ended(code=None, number=None, **more):
    return Exit(code, number, 1.0, 0, **more)


@pytest.mark.parametrize(
    ("exit", "as_it_is", "after_our_stop", "first_seen_in_a_later_boot"),
    [
        (ended(0), "itself", "stop", "itself"),
        (ended(139), "itself", "stop", "itself"),
        (ended(143), "itself", "stop", "reboot"),
        (ended(0, holder_signalled=True), "itself", "stop", "reboot"),
        (ended(number=signal.SIGTERM), "signal", "stop", "reboot"),
        (ended(number=signal.SIGKILL), "signal", "stop", "signal"),
        (ended(number=signal.SIGKILL, holder_signalled=True), "signal", "stop", "reboot"),
        (ended(number=signal.SIGSEGV, holder_signalled=True), "signal", "signal", "signal"),
        (ended(number=signal.SIGKILL, exceeded=1 << 20), "memory", "stop", "memory"),
        (ended(137, starved=True), "memory", "stop", "memory"),
        (ended(0, exceeded=1 << 20), "itself", "stop", "itself"),
        (None, "unknown", "stop", "reboot"),
    ],
)
def test_the_cause_follows_from_the_evidence(exit, as_it_is, after_our_stop, first_seen_in_a_later_boot):
    def cause(stop=ENDED_BY_UNKNOWN, rebooted=False):
        found = evidence.cause(exit, stop, rebooted=rebooted)
        return EndedBy.Name(found).removeprefix("ENDED_BY_").lower()

    assert cause() == as_it_is
    assert cause(ENDED_BY_STOP) == cause(ENDED_BY_STOP, rebooted=True) == after_our_stop
    assert cause(rebooted=True) == first_seen_in_a_later_boot


def test_a_stop_is_noted_in_the_shorter_record_of_an_older_holder(tmp_path):
    files = JobFiles(str(tmp_path))
    (tmp_path / "record").write_bytes(bytes(3 * 2048))
    assert files.read_stop() is None
    files.write_stop(ENDED_BY_STOP)
    files.write_exit(ended(143))
    assert (files.read_stop(), files.read_exit()) == (ENDED_BY_STOP, ended(143))


def shown(fleet):
    return {
        job.name: (job.ended_by, rows.job_row(job).category)
        for job in fleet.jobs()
        if job.verdict == "exited"
    }


def test_our_stops_are_no_failures_and_a_crash_is_one(lab, planner, webhook):
    fleet = planner.fleet
    fleet.add_alert_rule(webhook=webhook.url, on=["exited"])
    planner.dispatch("p", t={"prompt": "RUN orca-fleet worker done --summary fine"})
    scripts = {"polite": POLITE.format(143), "crash": "ulimit -c 0; kill -SEGV $$", "fails": "exit 143"}
    scripts["slow"] = f"trap 'echo told' TERM; trap '' HUP; echo ready; {planner.until('go')}"
    jobs = {
        name: fleet.run(["sh", "-c", script], name=name, cwd=lab.laptop) for name, script in scripts.items()
    }
    for name in ("polite", "slow"):
        lab.prints(name, "ready")
    fleet.wait("crash", "fails")
    fleet.stop("polite", "crash", "fails")
    planner.end("p")

    # The relay that began this stop is gone before it ends, and no controller is there to send it again.
    lab.background("stop", "slow", "--grace", "600")
    lab.prints("slow", "told")
    lab.kill(lab.controller_pid(), signal.SIGSTOP)
    lab.kill(relay := lab.relay_pid(), signal.SIGSTOP)
    planner.release("go")
    eventually(lambda: not is_running(jobs["slow"].pid), "its end")
    lab.kill(relay)
    lab.kill(lab.controller_pid(), signal.SIGCONT)
    fleet.wait("slow")

    assert shown(fleet) == {
        "polite": ("stop", "exited"),
        "slow": ("stop", "exited"),
        "p.t": ("task", "exited"),
        "crash": ("signal", "failed"),
        "fails": ("itself", "failed"),
    }
    alerts = {name: webhook.gets(name, "exited") for name in ("polite", "p.t", "crash")}
    assert [(each["ended_by"], each["title"]) for each in alerts.values()] == [
        ("stop", "polite was stopped"),
        ("task", "p.t was stopped, as its attempt at the task was over"),
        ("signal", "crash was ended by signal 11 (Segmentation fault)"),
    ]
    listed = lab.cli("ps").out
    assert "stopped: sh" in listed and "stopped by its task" in listed and listed.count("code 143") == 1
    assert "polite on local: it was stopped" in lab.cli("events").out


def test_a_shutdown_reads_as_a_reboot_and_what_ended_before_it_does_not(lab, planner, webhook):
    fleet, boot = planner.fleet, lab.folder / "boot"
    boot.write_text("first")
    big = lab.host("big", prefix=with_mounts(("--bind", boot, "/proc/sys/kernel/random/boot_id")))
    fleet.add_alert_rule(webhook=webhook.url, on=["exited"])
    planner.dispatch("p", t={"command": POLITE.format(0), "attempts": 1})
    scripts = dict.fromkeys(("killed", "early", "late", "cut"), "echo ready; exec sleep 1000")
    scripts["finished"] = f"echo ready; {planner.until('go')}"
    for name, script in scripts.items():
        fleet.run(["sh", "-c", script], name=name, host="big", cwd="~")
    planner.becomes("p.t", "dispatched")
    eventually(lambda: "p.t" in [job.name for job in fleet.jobs() if job.pid], "the task's job")
    for name in (*scripts, "p.t"):
        eventually(lambda: b"ready" in b"".join(fleet.logs(name)), name)  # noqa: B023
    holders = {job.name: psutil.Process(job.pid).parent() for job in fleet.jobs()}

    def end(name, number):
        for process in [holders[name], *holders[name].children(recursive=True)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.send_signal(number)
        eventually(lambda: not is_running(holders[name].pid), f"the end of {name}")

    lab.kill(fleet.job("killed").pid, signal.SIGTERM)
    end("early", signal.SIGTERM)  # the shutdown has begun, and is slow to reach the relay
    assert [job.ended_by for job in fleet.wait("killed", "early")] == ["signal", "signal"]
    webhook.gets("killed", "exited")
    big.link.cut()
    relay = psutil.Process(lab.relay_pid(big))
    lab.kill(relay.ppid(), signal.SIGTERM)
    eventually(lambda: not is_running(relay.pid), "the relay's end")
    planner.release("go")
    eventually(lambda: not is_running(holders["finished"].pid), "an end of its own")
    end("late", signal.SIGTERM)
    end("p.t", signal.SIGTERM)
    end("cut", signal.SIGKILL)
    boot.write_text("second")
    big.link.restore()

    task = planner.end("p")["t"]
    assert shown(fleet) == {
        **dict.fromkeys(("early", "late", "cut", "p.t"), ("reboot", "failed")),
        "killed": ("signal", "failed"),
        "finished": ("itself", "exited"),
    }
    assert (task.state, fleet.job("p.t").exit_code) == ("failed", 0) and "reboot" in task.reason
    assert task.dispatches[0].ended_at == fleet.job("p.t").exited_at
    assert fleet.job("cut").exited_at is None and "at some time before" in lab.cli("show", "cut").out
    for name in ("early", "late"):
        assert webhook.gets(name, "exited")["title"] == f"{name} was ended by a reboot"
    told = {event.job: event.type for event in fleet.events() if "reboot" in event.detail}
    assert (told["early"], told["late"]) == ("job.exit_explained", "job.exited")
