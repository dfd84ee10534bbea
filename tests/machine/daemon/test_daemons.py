import asyncio
import errno
import gc
import json
import signal
import subprocess
import sys

import psutil
import pytest

from orca_machine.daemon import lifecycle, service
from orca_machine.daemon.paths import controller_paths, private_folder
from orca_proto.errors import FleetError
from tests.lab.waiting import eventually, is_running


def test_a_stop_runs_every_step_and_names_those_that_failed_or_timed_out():
    ran = []

    async def fails():
        raise OSError("no")

    async def last():
        ran.append("last")

    steps = [("hangs", asyncio.Event().wait), ("fails", fails), ("last", last)]

    assert asyncio.run(service.shut_down(steps, seconds=3)) == ["hangs", "fails"] and ran == ["last"]


def test_the_loser_of_a_race_may_fail_as_it_is_cancelled(caplog):
    async def loser():
        try:
            await asyncio.Event().wait()
        finally:
            raise OSError("the link has gone")

    async def run():
        await service.race(asyncio.sleep(0.01), loser())
        await asyncio.sleep(0.01)

    asyncio.run(run())
    gc.collect()

    assert "never retrieved" not in caplog.text


def test_failed_work_is_tried_again_and_named_while_it_goes_on_failing(monkeypatch, caplog):
    monkeypatch.setattr(service, "_FIRST_PAUSE_SECONDS", 0.001)
    tasks, heard, done = service.Tasks(), [], []
    disk = {"broken": True}

    def read():
        if disk["broken"]:
            raise OSError(errno.EIO, "no")
        done.append("read")

    async def loop():
        read()
        return "looped"

    async def run():
        looping = tasks.retry("a loop", loop, heard.append)
        for _ in range(3):
            tasks.call("a callback", read)
        while len(tasks.troubles()) < 2:
            await asyncio.sleep(0.001)
        assert tasks.troubles() == [
            f"a {each} keeps failing, and is tried again: [Errno 5] no" for each in ("callback", "loop")
        ]
        disk["broken"] = False
        assert await looping == "looped"
        while tasks.troubles():
            await asyncio.sleep(0.001)

    asyncio.run(run())

    assert done == ["read", "read"] and heard and not tasks.broken.is_set()
    assert caplog.text.count("a loop failed") == 1 and "Traceback" not in caplog.text


def test_a_daemon_whose_core_task_fails_stops_in_order_and_restarts_itself_once():
    script = """
import asyncio
from orca_machine.daemon import lifecycle, service

async def start(tasks, stopping):
    async def fail(what):
        print(what, flush=True)
        raise OSError("no")

    async def close():
        print("closed", flush=True)

    await asyncio.wait([tasks.optional("extra", fail("extra"))])
    assert not tasks.broken.is_set()
    tasks.start("core", fail("core"))
    return [("closing", close)]

service.run("daemon", start, restart=lifecycle.restart)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=60)

    assert done.stdout.split() == 2 * ["extra", "core", "closed"] and done.returncode == 1
    assert "core failed, so the daemon ends: no" in done.stderr


def test_a_record_that_cannot_be_read_costs_only_its_own_job_its_verdict(lab):
    jobs = {name: lab.run(name, "exec sleep 1000") for name in ("mended", "forgotten", "other")}
    records = [lab.relay_paths().jobs / jobs[name]["id"] / "record" for name in ("mended", "forgotten")]
    for record in records:
        record.rename(record.with_name("aside"))
        record.mkdir()
    for job in jobs.values():
        lab.kill(psutil.Process(job["pid"]).ppid())  # its holder, so the job gets SIGHUP

    lab.becomes("other", "exited")
    assert "Is a directory" in lab.becomes("mended", "unverifiable")["evidence"]
    eventually(lambda: "looking at mended keeps failing" in lab.cli("ps").err, "a notice")
    lab.becomes("forgotten", "unverifiable")
    lab.cli("rm", "--force", "forgotten")

    finished = lab.relay_paths().jobs / jobs["other"]["id"] / "record"
    finished.unlink()
    finished.mkdir()
    lab.kill(first := lab.relay_pid())
    second = eventually(lambda: lab.relay_pid() != first and lab.relay_pid(), "another relay")
    lab.contact("local", "connected")
    lab.cli("run", "--wait", "--", "true")
    assert lab.job("mended")["verdict"] == "unverifiable"
    for name in ("mended", "other"):
        lab.cli("logs", name, status=1)
    lab.cli("rm", "other")

    records[0].rmdir()
    records[0].with_name("aside").rename(records[0])
    lab.becomes("mended", "exited")
    eventually(lambda: "failing" not in lab.cli("ps").err, "the notice's end")
    assert lab.relay_pid() == second


def test_our_logs_rotate(tmp_path):
    script = f"""
import logging, pathlib
from orca_machine.daemon import lifecycle, service
service.start_log(pathlib.Path({str(tmp_path)!r}, "x.log"))
for _ in range(200): logging.info("x" * 50_000)
"""
    subprocess.run([sys.executable, "-c", script], check=True)

    sizes = [path.stat().st_size for path in tmp_path.iterdir()]
    assert len(sizes) == service.OLD_LOGS + 1 and max(sizes) <= service.LOG_BYTES


def test_a_folder_that_is_a_link_is_not_taken_for_ours(tmp_path):
    (tmp_path / "bait").symlink_to(tmp_path)

    with pytest.raises(FleetError, match="is a link"):
        private_folder(tmp_path / "bait")


def test_commands_that_race_get_one_controller_and_its_files_are_private(lab):
    assert lab.json("controller", "status") == {
        "running": False,
        "pid": None,
        "version": None,
        "host": "local",
        "database": "sqlite",
    }
    assert not lab.processes()

    starts = [lab.background("controller", "start", "--json") for _ in range(5)]

    assert {json.loads(start.communicate()[0])["pid"] for start in starts} == {lab.controller_pid()}
    lab.contact("local", "connected")
    for paths in (controller_paths(lab.home), lab.relay_paths()):
        assert [folder.stat().st_mode & 0o777 for folder in (paths.state, paths.runtime)] == [0o700, 0o700]


def test_stopping_the_controller_leaves_jobs_running_and_otherwise_nothing(lab):
    job = lab.run("kept", "sleep 1000")
    lab.cli("controller", "stop")
    assert not lab.json("controller", "status")["running"] and is_running(job["pid"])

    lab.cli("stop", "kept")
    lab.cli("controller", "stop")

    eventually(lambda: not lab.processes(), lab.processes)
    assert lab.cli("controller", "logs").out.count("the controller stopped\n") == 2


def test_a_controller_that_hangs_is_named_and_can_be_stopped(lab):
    lab.cli("controller", "start")
    lab.kill(pid := lab.controller_pid(), signal.SIGSTOP)

    assert "controller stop" in lab.error("ps", status=1)["hint"]
    lab.cli("controller", "stop")
    assert not lab.controller_pid()
    eventually(lambda: not is_running(pid), "its end, which follows its lock's")


def test_a_controller_that_cannot_start_says_why_and_keeps_the_file(lab):
    database = lab.home / "controller/controller.db"
    (database / "somebody's").mkdir(parents=True)

    assert "Is a directory" in lab.error("ps", status=1)["message"]
    assert (database / "somebody's").exists()


def test_a_supervisor_that_is_stopped_as_it_leaves_prints_no_crash(lab):
    paths = lab.relay_paths()
    paths.make()
    script = f"""
import atexit, pathlib, signal
from orca_relay import paths, supervisor
atexit.register(signal.raise_signal, signal.SIGTERM)
supervisor.RelaySupervisor(paths.RelayPaths(pathlib.Path({str(paths.root)!r}))).run()
"""
    supervisor = lab.background(argv=[sys.executable, "-c", script])
    eventually(lambda: lifecycle.answers(paths.socket), "the relay's start")

    lifecycle.stop(paths.serving_lock)

    assert supervisor.communicate() == (b"", b"") and supervisor.returncode == 0
