"""Copied into a build of the product, where it does what nothing outside a process can. Files steer it.

    clock-ROLE    seconds to add to the wall clock
    slept         seconds to add to the controller's clock that counts sleep
    crash         "ROLE N": the process dies at its Nth step from now, which `crashed` then names.
                  With "ROLE N WORD", only steps with that in their name count

A step is a commit to a database, the start of a program or a holder, input to a job, or a file's
move, link or removal.
"""

import contextlib
import fcntl
import functools
import os
import signal
import sys
import time

_STEPS = {"subprocess.Popen", "os.rename", "os.symlink", "os.link", "shutil.rmtree"}


def _seconds(path):
    try:
        with open(path) as file:
            return float(file.read())
    except (OSError, ValueError):
        return 0.0


def _step(folder, role, what):
    with contextlib.suppress(FileNotFoundError), open(f"{folder}/crash", "r+") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        wanted, left, word = [*file.read().split(), ""][:3]
        if wanted == role and word in what:
            file.seek(0)
            file.write(f"{role} {int(left) - 1} {word}".ljust(60))
            file.flush()
            if int(left) == 1:
                with open(f"{folder}/crashed", "w") as note:
                    note.write(what)
                os.kill(os.getpid(), signal.SIGKILL)


def arm(folder, role):
    step = functools.partial(_step, folder, role)

    def audit(event, arguments):
        if event in _STEPS and "__pycache__" not in (text := str(arguments[:2])):
            step(f"before {event} {text[:300]}")

    sys.addaudithook(audit)
    wall = time.time
    time.time = lambda: wall() + _seconds(f"{folder}/clock-{role}")
    return step


def after(step, owner, name):
    plain = getattr(owner, name)

    def noted(*arguments):
        plain(*arguments)
        step(f"after {owner.__name__}.{name}")

    async def awaited(*arguments):
        result = await plain(*arguments)
        step(f"after {owner.__name__}.{name}")
        return result

    import inspect

    setattr(owner, name, awaited if inspect.iscoroutinefunction(plain) else noted)


def arm_relay(folder, flaw):
    from orca_machine import raiser
    from orca_machine.daemon.service import Tasks
    from orca_relay.jobs.holders import HolderLink, Zygote
    from orca_relay.jobs.table import Jobs
    from orca_relay.store.store import Store

    step = arm(folder, "relay")
    after(step, Store, "_write")
    after(step, Zygote, "fork")
    after(step, HolderLink, "deliver")
    raiser.arm(folder, "relay")
    if flaw == "failures are only logged":
        Tasks.start = Tasks.optional
        Tasks.keep_trying = lambda _, name, work, failed=None: work()
        Jobs._try_refresh = lambda _, job, refresh: refresh()


def arm_controller(folder, flaw):
    from orca_controller.replicas import verdict
    from orca_controller.store.requests import Requests
    from orca_controller.store.store import Store
    from orca_machine import clock, raiser

    after(arm(folder, "controller"), Store, "_commit")
    raiser.arm(folder, "controller")
    now, judge, once = clock.now, verdict.judge, Requests.once
    clock.now = lambda: now() + _seconds(f"{folder}/slept")

    def hasty(record, confirmed, *facts):
        found, evidence = judge(record, confirmed, *facts)
        return verdict.VERDICT_EXITED if found == verdict.VERDICT_UNVERIFIABLE else found, evidence

    if flaw == "silence is death":
        verdict.judge = hasty
    elif flaw == "no request ids":
        Requests.derive = lambda *_: os.urandom(8).hex()
        Requests.once = lambda self, _, *rest, **more: once(self, os.urandom(8).hex(), *rest, **more)
