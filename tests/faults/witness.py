"""A job that keeps its own record of what happened to it, for the checker.

    witness.py FILE KEY LINES CODE     prints that many numbered lines, one a tick, and exits with the code
    witness.py FILE                    is the stand-in agent, with its key in WITNESS

With an empty KEY, the job's name is the key.
"""

import fcntl
import json
import os
import sys
import time
import tty
from pathlib import Path

TICK = 0.1


def line(key, number):
    return f"{key} {number:05}\n".encode()


def note(kind, **facts):
    entry = {"kind": kind, "key": KEY, "pid": os.getpid(), "at": time.monotonic(), **facts}
    os.write(RECORD, json.dumps(entry).encode() + b"\n")


def begin():
    alone = os.open(f"{sys.argv[1]}.{KEY}", os.O_CREAT | os.O_WRONLY)
    try:
        fcntl.flock(alone, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        note("twin")
    note("start", job=os.environ["ORCA_FLEET_JOB"], holder=os.getppid())
    try:
        if os.path.exists(".git"):
            Path(f"work-{KEY}").write_text(KEY)
            note("wrote")
    except OSError:  # the disk is full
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
