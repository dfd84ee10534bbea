"""Copied into a build of the product beside the saboteur, where it makes calls raise as a bad disk would.

    error    JSON: the `role`, the `errno`, and the `nth` call to fail of those whose place matches
             `within` and has not been `tried`. `place` and `until` are added once one has failed

A call opens, lists, makes, moves or removes one of the daemon's files, reads /proc, starts a program or runs
SQL. Its place is the stack of our own functions, across threads. That place then fails for a second, which
outlasts the retries that follow at once.
"""

import concurrent.futures
import contextlib
import errno
import fcntl
import json
import os
import re
import sqlite3
import sys
import threading
import time

FAILING_SECONDS = 1.0
_ON_FILES = {"open", "os.listdir", "os.scandir", "os.mkdir", "os.rename", "os.symlink", "os.remove"}
_SQLITE_CODES = {
    errno.EIO: sqlite3.SQLITE_IOERR_READ,
    errno.ENOSPC: sqlite3.SQLITE_FULL,
    errno.EACCES: sqlite3.SQLITE_READONLY,
}
_thread = threading.local()


def _stack():
    """Outermost first. All calls of a store's that come from one place count as that place."""
    frame, found = sys._getframe(), []
    while frame:
        module = frame.f_globals.get("__name__", "")
        if module.startswith(("orca_relay.", "orca_controller.")) and not module.endswith(
            (".store", ".supervisor", "main__")
        ):
            found.insert(0, f"{frame.f_code.co_qualname}:{frame.f_lineno}")
        frame = frame.f_back
    return [*getattr(_thread, "submitted_by", []), *(each for each in found if not each.startswith("run:"))]


def _due(folder, role, what):
    """The errno with which this call has to fail, if it has to."""
    with contextlib.suppress(FileNotFoundError), open(f"{folder}/error", "r+") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        order = json.loads(file.readline())
        if order["role"] != role:
            return None
        place = " > ".join(_stack() or [what])
        if "place" not in order and re.search(order["within"], place) and place not in order["tried"]:
            order["nth"] -= 1
            if not order["nth"]:
                order |= {"place": place, "call": what, "until": time.monotonic() + FAILING_SECONDS}
            file.seek(0)
            file.write(json.dumps(order) + "\n")
        if order.get("place") == place and time.monotonic() < order["until"]:
            return order["errno"]
    return None


def arm(folder, role):
    lab = os.path.dirname(folder)

    def is_ours(path):
        in_state = path.startswith(lab) and ("/machine-" in path or "/fleet/controller/" in path)
        return (in_state or path.startswith(("/proc/", "/tmp/orca-fleet-"))) and not path.endswith(".log")

    def audit(event, arguments):
        if event in _ON_FILES:
            path = str(arguments[1 if event == "os.symlink" else 0])
            if is_ours(path) and (number := _due(folder, role, event)):
                raise OSError(number, os.strerror(number), path)
        elif event == "subprocess.Popen" and (number := _due(folder, role, event)):
            raise OSError(number, os.strerror(number), str(arguments[0]))

    def before(sql):
        if number := _due(folder, role, sql[:40]):
            error = sqlite3.OperationalError(os.strerror(number))
            error.sqlite_errorcode = _SQLITE_CODES[number]
            raise error

    class Cursor(sqlite3.Cursor):
        def execute(self, sql, *values):
            before(sql)
            return super().execute(sql, *values)

    class Connection(sqlite3.Connection):
        def cursor(self):
            return super().cursor(Cursor)

        def execute(self, sql, *values):
            return self.cursor().execute(sql, *values)

    connect, submit = sqlite3.connect, concurrent.futures.ThreadPoolExecutor.submit

    def submit_with_stack(pool, function, *arguments):
        def run():
            _thread.submitted_by = stack
            return function(*arguments)

        stack = _stack()
        return submit(pool, run)

    sqlite3.connect = sqlite3.dbapi2.connect = lambda *given, **more: connect(
        *given, **more, factory=Connection
    )
    concurrent.futures.ThreadPoolExecutor.submit = submit_with_stack
    sys.addaudithook(audit)
