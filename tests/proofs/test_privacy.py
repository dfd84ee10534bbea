"""What another user of either machine could reach, however careless the umask, and what a removal leaves."""

import contextlib
import os
import sqlite3
import stat
from pathlib import Path

import psutil

from orca_machine.daemon.paths import controller_paths
from orca_machine.sqlite import erasing
from tests.lab.files import contents, under
from tests.lab.waiting import eventually

SECRET = "pelican-in-the-env"


def is_shut(path, top):
    """Whether it, or a folder between it and `top`, lets nobody else in."""
    way = [each for each in (path, *path.parents) if each.is_relative_to(top) and each != top]
    try:
        return any(not stat.S_IMODE(each.lstat().st_mode) & 0o077 for each in reversed(way))
    except FileNotFoundError:  # it has gone since it was listed
        return True


def test_no_socket_file_or_argument_of_ours_is_open_to_others(lab):
    before = os.umask(0)
    try:
        lab.shortcuts = False
        lab.env.pop("ORCA_FLEET_STANDBY", None)
        big = lab.sshd("big")
        (big.home / ".bashrc").write_text("umask 0\n")
        lab.repository()
        theirs = {*under(lab.laptop), *under(big.home)}
        lab.add("big")
        for host in ("big", "local"):
            lab.run(f"on-{host}", "echo ready; exec cat", "--host", host, "--env", "KEY", env={"KEY": SECRET})
            lab.terminal("attach", f"on-{host}").sees("ready")
    finally:
        os.umask(before)

    runtimes = [controller_paths(lab.home).runtime, lab.relay_paths().runtime, lab.relay_paths(big).runtime]
    for top in (lab.laptop, big.home):
        made = {path for path in under(top) if not path.is_relative_to(lab.cwd)} - theirs
        assert len(made) > 20 and not [path for path in made if not is_shut(path, top)]
    assert all(is_shut(folder, folder.parent) for folder in runtimes)
    sockets = []
    for process in lab.processes():
        try:
            if process.name() != "sshd":
                assert SECRET not in " ".join(process.cmdline())
                assert not [each for each in process.net_connections("inet") if not each.raddr]
                sockets += [each.laddr for each in process.net_connections("unix") if each.laddr]
        except psutil.NoSuchProcess:
            continue
    assert len(sockets) > 5 and all(any(map(Path(each).is_relative_to, runtimes)) for each in sockets)


def test_a_removed_job_or_plan_leaves_no_prompt_variable_or_copied_file_in_a_database(lab, planner):
    fleet, states = planner.fleet, [lab.home / "controller", lab.relay_paths().state]
    lab.commit({"orca-fleet.toml": "copy = ['.env']", ".gitignore": ".env"})
    (lab.cwd / ".env").write_text("pelican-copied " * 1000)
    (lab.cwd / ".env").chmod(0o400)

    def found():
        files = [each for state in states for each in (*state.glob("*.db*"), *under(state / "spares"))]
        stored = contents(each for each in files if each.is_file())
        words = (b"pelican-copied", b"pelican-env", b"pelican-prompt")
        return {(path.name, word) for path, data in stored.items() for word in words if word in data}

    env = {"KEY": "pelican-env", "TOLD": str(lab.laptop / "told")}
    job = fleet.run(agent="fake", name="a", prompt="pelican-prompt", env=env)
    fleet.prompt("a", "LIMIT pelican-prompt")
    fleet.wait("a", timeout=60)
    assert Path(job.worktree.path, ".env").stat().st_mode & 0o777 == 0o400
    (lab.cwd / "orca-fleet.toml").write_text("setup = 'echo $KEY; false'")
    for _ in range(2):
        failed = lab.error(
            "run", "--dirty", "--request-id", "r", "--env", "KEY=pelican-env", "true", status=1
        )
        assert "pelican-env" in failed["message"]
    lab.git("checkout", "orca-fleet.toml")
    planner.dispatch(
        "p",
        agent={"prompt": "pelican-prompt\nRUN orca-fleet worker done --summary Done"},
        command={"command": "true", "env.KEY": "pelican-env"},
        queued={"prompt": "pelican-prompt", "needs": ["held"]},
        held=planner.until("never"),
    )
    planner.becomes("p.agent", "completed")
    assert {word for name, word in found() if name == "relay.db"} >= {b"pelican-copied", b"pelican-prompt"}

    fleet.cancel("p")
    eventually(lambda: [each.name for each in fleet.jobs() if each.verdict != "exited"] == ["a"])
    fleet.remove_plan("p", force=True)
    fleet.remove("a", stop=True)

    eventually(lambda: not found(), found)


def test_a_rewrite_takes_what_sqlite_has_left_behind(tmp_path):
    path = tmp_path / "old.db"
    eraser = erasing.Eraser(path)
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.executescript(
            "PRAGMA journal_mode = PERSIST; PRAGMA secure_delete = OFF; CREATE TABLE t (v)"
        )
        for _ in range(2):
            database.executescript(f"INSERT INTO t VALUES ('{SECRET * 9999}'); DELETE FROM t")
            assert SECRET.encode() in path.read_bytes()
            eraser.ask_for_rewrite()
            eraser.rewrite_if_asked(database)
            assert not any(SECRET.encode() in each.read_bytes() for each in tmp_path.iterdir())

        database.executescript(f"PRAGMA cache_size = 1; INSERT INTO t VALUES ('{SECRET * 9999}')")
        database.execute("UPDATE t SET v = upper(v)")  # which spills, so that the journal is needed
        eraser.zero_journal(whole=True)
        database.rollback()
        assert database.execute("SELECT v FROM t").fetchall() == [(SECRET * 9999,)]
