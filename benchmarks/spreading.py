"""Short tasks with no worktree over four hosts, beside GNU parallel."""

import shlex
from collections import defaultdict

import psutil

from benchmarks.plans import written
from benchmarks.rows import against, each_way, row
from benchmarks.sessions import masters, ssh, timed
from tests.lab.lab import PROGRAM

SLOTS = 4
PLAIN, SHARED = "parallel", "parallel with ControlMaster"


def _all_ran(marks, count):
    assert sorted(map(int, marks.read_text().split())) == list(range(count))
    marks.unlink()


def dispatched(lab, count):
    """Seconds, and the controller's memory before the plan is removed."""
    marks = lab.folder / "marks"
    tasks = [{"id": str(n), "cwd": "~", "command": f"echo {n} >>{marks}"} for n in range(count)]
    plan = written(lab, tasks)
    seconds = timed(lab, PROGRAM, "dispatch", plan, "--wait")
    held = psutil.Process(lab.controller_pid()).memory_info().rss / 1e6
    _all_ran(marks, count)
    timed(lab, PROGRAM, "tasks", "rm", plan.stem)
    return seconds, held


def by_parallel(lab, count, shared):
    marks, logins = lab.folder / "marks", ",".join(f"{SLOTS}/{host.name}" for host in lab.hosts)
    way = ["--will-cite", "--ssh", shlex.join(ssh(lab, shared=shared)), "--sshlogin", logins]
    seconds = timed(lab, "parallel", *way, f"echo {{}} >>{marks}", ":::", *map(str, range(count)))
    _all_ran(marks, count)
    return seconds


def rows(lab, quick):
    count, rounds, few, many = (4, 1, 2, 4) if quick else (500, 3, 1000, 10_000)
    names = [lab.host(f"h{number}", proxied=False).name for number in range(4)]
    for name in names:
        lab.cli("hosts", "set", name, "--slots", str(SLOTS))
    lab.cli("hosts", "set", "local", "--slots", "0")
    rates, work = defaultdict(list), f"{count} tasks over 4 hosts"
    with masters(lab, *names):
        for _ in range(rounds):
            rates["orca-fleet"].append(count / dispatched(lab, count)[0])
            rates[PLAIN].append(count / by_parallel(lab, count, shared=False))
            rates[SHARED].append(count / by_parallel(lab, count, shared=True))
    yield from each_way(work, "a second", rates)
    yield from (against(work, rates, way, at_least=3) for way in (PLAIN, SHARED))
    small, large = dispatched(lab, few), dispatched(lab, many)
    for what, unit, before, after in zip(
        ("time", "the controller's memory"), ("s", "MB"), small, large, strict=True
    ):
        yield row(f"{few} tasks, {what}", unit, [before])
        yield row(f"{many} tasks, {what}", unit, [after])
        yield row(f"from {few} to {many} tasks, {what}", "times", [after / before], at_most=many / few)
