"""Reconnects and short jobs by the thousand, and what the daemons hold meanwhile."""

import contextlib
import os
from concurrent.futures import ThreadPoolExecutor

import psutil

from tests.lab.waiting import eventually

_PARTS = 10
# asyncio's pool starts its threads as it first needs them, and keeps them. This is its size, less one.
_POOL = min(32, os.cpu_count() + 4) - 1


def _held(pids):
    held = {}
    for name, pid in pids.items():
        process = psutil.Process(pid)
        family = process.children(recursive=True) if name == "relay" else process.children()
        held[name] = {
            "descriptors": process.num_fds(),
            "threads": process.num_threads(),
            "zombies": sum(each.status() == psutil.STATUS_ZOMBIE for each in family),
            "memory": process.memory_info().rss,
        }
    return held


def _grown(before, now):
    return [
        f"the {name}'s {what} went from {before[name][what]} to {level}"
        for name, levels in now.items()
        for what, level in levels.items()
        if level > before[name][what] * (1.1 if what == "memory" else 1) + _POOL * (what == "threads")
    ]


def run(lab, fleet, host, reconnects, jobs):
    """Returns what was held after the first tenth, what at the end, and what has grown."""

    def job(_):
        (ended,) = fleet.wait(fleet.run(["echo", "hello"], host=host.name, cwd="~").id)
        assert b"".join(fleet.logs(ended.id)) == b"hello\r\n"
        fleet.remove(ended.id)

    def reconnect():
        dials = host.link.dials
        host.link.cut()
        host.link.restore()
        eventually(
            lambda: fleet.host(host.name).contact == "connected" and host.link.dials > dials, "a new link"
        )

    pids = {"controller": lab.controller_pid(), "relay": lab.relay_pid(host)}
    for part in range(_PARTS):
        for _ in range(reconnects // _PARTS):
            reconnect()
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(job, range(jobs // _PARTS)))
        if part == 0:
            baseline = _held(pids)
    with contextlib.suppress(AssertionError):
        eventually(lambda: not _grown(baseline, _held(pids)), seconds=20)
    return baseline, (last := _held(pids)), _grown(baseline, last)
