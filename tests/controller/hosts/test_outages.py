"""Links that fail, at the worst moments."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from orca_fleet import Fleet, FleetError
from tests.lab.files import under
from tests.lab.waiting import eventually, is_running

COUNT_STARTS = ("--", "sh", "-c", "echo $$ >> starts; sleep 1000")


@pytest.mark.parametrize(
    "options", [[], ["DisableForwarding yes", "MaxSessions 1"]], ids=["socket", "bridge"]
)
def test_a_black_hole_is_unverifiable_and_what_follows_a_job_rides_through_it(lab, options):
    big = lab.host(options=options)
    assert lab.json("hosts", "show", "big")["relay"]["route"] == ("bridge" if options else "socket")
    job = lab.run(
        "count", "i=0; until [ -e stop ]; do i=$((i+1)); echo $i; sleep 0.01; done; echo $i > last; exit 6"
    )
    following, waiting = lab.background("logs", "count", "--follow"), lab.background("wait", "count")
    first = following.stdout.readline()

    big.link.black_hole()
    assert "stopped answering" in lab.becomes("count", "unverifiable")["evidence"]
    big.link.restore()
    assert lab.becomes("count", "live")["pid"] == job["pid"]
    lab.kill(lab.controller_pid())
    big.link.cut()
    (big.home / "stop").touch()
    eventually(lambda: not is_running(job["pid"]))
    assert lab.job("count")["verdict"] == "unverifiable" and waiting.poll() is None
    big.link.restore()

    assert (waiting.wait(60), lab.job("count")["exit_code"]) == (1, 6)
    numbers = (first + following.stdout.read()).split()
    assert numbers == [b"%d" % number for number in range(1, int((big.home / "last").read_text()) + 1)]


@pytest.mark.parametrize("controller_dies", [False, True])
def test_a_start_whose_answer_is_lost_runs_once_however_it_is_repeated(lab, big, controller_dies):
    run = ("run", "--host", "big", "--name", "once", "--request-id", "the-one", *COUNT_STARTS)
    lab.cli("run", "--host", "big", "--wait", "--", "true")
    big.link.black_hole("down")
    starting = lab.background("--json", *run)
    eventually((big.home / "starts").exists, "the start on the host")
    big.link.cut()
    if controller_dies:
        lab.kill(lab.controller_pid())

    assert starting.wait(60) == 3 and b"outcome_unknown" in starting.stdout.read()
    assert lab.job("once")["verdict"] == "unverifiable"
    assert (
        lab.error("run", "--host", "local", "--name", "once", "--replace", "--", "true", status=2)["code"]
        == "name_taken"
    )
    assert lab.error(*run, status=3)["code"] == "outcome_unknown"
    big.link.restore()
    repeats = [lab.json(*run)["jobs"][0] for _ in range(2)]

    assert [(job["verdict"], job["pid"]) for job in repeats] == [
        ("live", int((big.home / "starts").read_text()))
    ] * 2
    assert lab.error(*run, "different", status=2)["code"] == "request_conflict"


def test_a_start_that_never_arrived_frees_its_name_and_runs_when_repeated(lab, big):
    run = ("run", "--host", "big", "--name", "late", "--request-id", "the-one", *COUNT_STARTS)
    big.link.black_hole()
    starting = lab.background(*run)
    eventually(lambda: lab.json("ps")["jobs"], "our note of the start")
    big.link.cut()
    assert starting.wait(60) == 3

    big.link.restore()
    eventually(lambda: lab.json("ps")["jobs"] == [], "the snapshot that settles it")
    assert not (big.home / "starts").exists()

    assert lab.json(*run)["jobs"][0]["verdict"] == "live"


def test_a_repeated_send_is_typed_once_and_a_repeated_stop_spares_a_successor(lab):
    lab.run("reader", "cat > typed", "--no-tty")
    for _ in range(2):
        lab.cli("send", "reader", "once", "--request-id", "typing")
    lab.cli("send", "reader", "--eof")
    lab.cli("wait", "reader")
    lab.cli("stop", "reader", "--request-id", "stopping")
    successor = lab.run("reader", "sleep 1000", "--replace")

    lab.cli("stop", "reader", "--request-id", "stopping")

    assert (lab.cwd / "typed").read_text() == "once" and is_running(successor["pid"])


def test_work_for_a_host_that_is_down_never_runs_elsewhere(lab, big):
    big.link.cut()
    lab.contact("big", "unreachable")

    for flags in (["--host", "big"], []):
        assert lab.error("run", *flags, "--", "touch", "ran", status=3)["code"] == "unreachable"
    assert lab.json("ps", "--all")["jobs"] == [] and not under(lab.folder, "ran")


def test_a_pending_stop_outlasts_the_controller_and_is_for_that_job_alone(lab, big):
    doomed, replaced = lab.run("doomed", "sleep 1000"), lab.run("replaced", "sleep 1000")
    other = lab.second_controller()
    lab.known_hosts.write_text(lab.known_hosts.read_text() + f"[127.0.0.1]:{big.port} {big.public_key}")
    lab.add("big", f"big:{big.port}", env=other)
    big.link.cut()

    pending = lab.json("stop", "doomed", "replaced", status=3)
    assert "pending" in pending["error"]["message"] and [job["stop_pending"] for job in pending["jobs"]] == [
        True,
        True,
    ]
    lab.kill(lab.controller_pid())
    assert lab.cli("ps").out.count("stop pending") == 2 and is_running(doomed["pid"])
    lab.cli("rm", "--stop", "replaced", env=other)
    successor = lab.run("replaced", "sleep 1000", env=other)
    big.link.restore()

    assert not lab.becomes("doomed", "exited")["stop_pending"]
    assert lab.job("replaced")["id"] == successor["id"] != replaced["id"] and is_running(successor["pid"])


@pytest.mark.extended
def test_terminals_closed_while_offline_leave_no_process_or_descriptor_behind(lab, big):
    def cycle(fleet, count):
        jobs = [fleet.run(["cat"], host="big", cwd="~").id for _ in range(count)]
        terminal = lab.terminal("attach", jobs[0])
        eventually(lambda: b"2026l" in terminal.received, "the first repaint")
        big.link.cut()
        with pytest.raises(FleetError, match="pending"):
            fleet.stop(*jobs)
        big.link.restore()
        fleet.wait(*jobs)
        assert terminal.finish() == 0
        fleet.remove(*jobs)

    def held():
        daemons = [psutil.Process(pid) for pid in (lab.controller_pid(), lab.relay_pid(big))]
        return [len(lab.processes()), *(daemon.num_fds() for daemon in daemons)]

    with Fleet(lab.home) as fleet:
        cycle(fleet, 1)
        baseline = held()
        for _ in range(12):
            cycle(fleet, 5)

        eventually(
            lambda: all(now <= before for now, before in zip(held(), baseline, strict=True)),
            lambda: (held(), baseline),
        )


def test_a_host_that_is_down_gets_one_patient_loop_and_delays_no_other(lab, big):
    with Fleet(lab.home) as fleet:
        for _ in range(20):
            fleet.run(["cat"], host="big", cwd="~")
        dials, began = big.link.dials, time.monotonic()
        big.stop()
        big.link.cut()
        while big.link.dials < dials + 6:
            assert len(fleet.jobs(host="big")) == 20  # each asks for a dial
            assert fleet.wait(fleet.run(["true"], host="local", cwd="~").id)[0].exit_code == 0

    assert big.link.dials - dials <= 4 + 2 * (time.monotonic() - began)


def test_a_silent_stream_keeps_its_link(lab, big):
    lab.run("quiet", "sleep 1000")
    following = lab.background("logs", "quiet", "--follow")
    dials, since = big.link.dials, lab.job("quiet")["observed_at"]
    probes = {since}

    # Longer than either end waits in silence.
    eventually(
        lambda: probes.add(lab.job("quiet")["observed_at"]) or len(probes) > 8, "eight more probes", 90
    )

    assert (
        big.link.dials == dials and following.poll() is None and "unverifiable" not in lab.cli("events").out
    )


def test_a_controller_that_slept_trusts_nothing_from_before(lab, big):
    job = lab.run("work", "sleep 1000")
    lab.kill(controller := lab.controller_pid(), signal.SIGSTOP)
    eventually(
        lambda: (big.state / "relay.log").read_text().count("closed") >= 2, "the relay giving the link up"
    )
    lab.kill(job["pid"])
    big.link.black_hole()
    lab.kill(controller, signal.SIGCONT)

    assert lab.job("work")["verdict"] == "unverifiable"
    big.link.restore()
    assert lab.becomes("work", "exited")["signal"] == 9


@pytest.mark.extended
def test_hundreds_of_starts_and_git_commands_beside_streams_neither_hang_nor_abort(lab):
    lab.repository()
    lab.run("stream", "while :; do echo more; sleep 0.005; done")
    following = lab.background("events", "--follow")
    terminal = lab.terminal("attach", "stream")
    daemons = lab.controller_pid(), lab.relay_pid()

    with Fleet(lab.home) as fleet, ThreadPoolExecutor(8) as pool:
        where = [{"repo": lab.cwd} if number % 10 == 0 else {"cwd": lab.cwd} for number in range(500)]
        jobs = list(pool.map(lambda place: fleet.run(["true"], **place).id, where))
        assert [job.exit_code for job in fleet.wait(*jobs)] == [0] * 500

    assert (lab.controller_pid(), lab.relay_pid()) == daemons
    assert following.poll() is None and terminal.process.poll() is None
