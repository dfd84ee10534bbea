"""A job that keeps its own record of what happened to it, for the checker.

    witness.py FILE KEY LINES CODE     prints that many numbered lines, one a tick, and exits with the code
    witness.py FILE                    is the stand-in agent, with its key in WITNESS

With an empty KEY, the job's name is the key. In a worktree it writes one file, and with WITNESS_BUSY=yes
work of every kind.
"""

import fcntl
import json
import os
import subprocess
import sys
import time
import tty
from pathlib import Path

TICK = 0.1
# Git handles a pack of 100 objects or more in another way than a smaller one.
MANY_FILES = 120


def line(key, number):
    return f"{key} {number:05}\n".encode()


def note(kind, **facts):
    entry = {"kind": kind, "key": KEY, "pid": os.getpid(), "at": time.monotonic(), **facts}
    os.write(RECORD, json.dumps(entry).encode() + b"\n")


def git(*arguments):
    subprocess.run(["git", *arguments], stdin=subprocess.DEVNULL, capture_output=True, check=True)


def write(*endings):
    names = [f"work-{KEY}{ending}" for ending in endings]
    for name in names:
        Path(name).write_text(name)
    return names


def commit(names):
    git("add", *names)
    git("commit", "--message", f"Work of {KEY}")


def work_busily():
    """Each part is noted only once it is in its place, as the job may be stopped at any moment."""
    note("wrote", names=write(".ignored"))
    many = write(*(f"-file{number}" for number in range(MANY_FILES)))
    note("wrote", names=many)
    commit(many[: MANY_FILES // 2])

    git("checkout", "-b", f"side-{KEY}")
    commit(aside := write("-side"))
    note("wrote", names=aside)
    git("checkout", "-")

    git("add", *(stashed := write("-stashed")))
    git("stash")
    note("wrote", names=stashed)


def begin():
    lock = f"{sys.argv[1]}.{KEY}"
    is_first = not os.path.exists(lock)
    alone = os.open(lock, os.O_CREAT | os.O_WRONLY)
    try:
        fcntl.flock(alone, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        note("twin")
    note("start", job=os.environ["ORCA_FLEET_JOB"], holder=os.getppid())
    try:
        # After a move, a second writing would hide a loss.
        if is_first and os.path.exists(".git"):
            note("wrote", names=write(""))
            if os.environ.get("WITNESS_BUSY") == "yes":
                work_busily()
    except (OSError, subprocess.CalledProcessError):  # the disk is full
        pass


def count(lines, code):
    if os.isatty(1):
        tty.setraw(1)
    for number in range(lines):
        os.write(1, line(KEY, number))
        time.sleep(TICK)
    note("end", code=code, lines=lines)
    os._exit(code)


def converse():
    sys.path.insert(0, str(Path(__file__).parent.parent / "lab"))
    import fake_agent

    fake_agent.tell = lambda said: isinstance(said, str) and note("heard", text=said)
    fake_agent.main()


if __name__ == "__main__":
    RECORD = os.open(sys.argv[1], os.O_WRONLY | os.O_APPEND)
    KEY = os.environ.get("WITNESS") or sys.argv[2] or os.environ["ORCA_FLEET_JOB_NAME"]
    begin()
    converse() if "WITNESS" in os.environ else count(*map(int, sys.argv[3:]))
