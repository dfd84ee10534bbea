"""Plans: how soon a dependant starts, and how cost grows with their size."""

import itertools
import json

from benchmarks.rows import row
from benchmarks.sessions import timed
from orca_fleet import Fleet
from tests.lab.lab import PROGRAM

_names = (f"plan{number}" for number in itertools.count())


def written(lab, tasks):
    path = lab.laptop / f"{next(_names)}.toml"
    tables = ("".join(f"{key} = {json.dumps(value)}\n" for key, value in task.items()) for task in tasks)
    path.write_text("".join(f"[[task]]\n{table}" for table in tables))
    return path


def gaps(lab, repository, hosts, length):
    """The hosts are on this machine, so the times that the tasks themselves print can be compared."""
    script = "date +%s.%N; echo {0} > file-{0}; date +%s.%N"
    chain = [
        {
            "id": str(n),
            "needs": [str(n - 1)] if n else [],
            "command": script.format(n),
            "host": hosts[n % len(hosts)],
        }
        for n in range(length + 2)
    ]
    tasks = lab.json("dispatch", written(lab, chain), "--wait", cwd=repository)["tasks"]
    lab.cli("tasks", "rm", "--force", tasks[0]["plan"])
    times = [[float(each) for each in task["summary"].split()] for task in tasks]
    return [1000 * (after[0] - before[1]) for before, after in itertools.pairwise(times[1:])]


def accepting(lab, repository, count):
    """Each needs two others. One slot's worth can start, and the rest wait in the hosts' queues."""
    tasks = [
        {"id": str(n), "needs": [str(n // 2), str(n - 1)] if n else [], "command": "sleep 600"}
        for n in range(count)
    ]
    plan = written(lab, tasks)
    seconds = timed(lab, PROGRAM, "dispatch", plan, "--repo", repository)
    with Fleet(lab.home) as fleet:
        fleet.cancel(plan.stem)
        fleet.remove_plan(plan.stem)
    return seconds


def per_task(lab, repository, count):
    plan = written(lab, [{"id": str(n), "command": f"echo {n} > file-{n}"} for n in range(count)])
    seconds = timed(lab, PROGRAM, "dispatch", plan, "--wait", "--repo", repository)
    timed(lab, PROGRAM, "tasks", "rm", "--force", plan.stem)
    return 1000 * seconds / count


def rows(lab, quick):
    repository = lab.laptop / "small"
    repository.mkdir()
    for number in range(50):
        (repository / f"source-{number}").write_text(f"{number}\n" * 200)
    for arguments in (["init", "--quiet"], ["add", "--all"], ["commit", "--quiet", "--message", "Begin"]):
        lab.git(*arguments, cwd=repository)
    first, second = (lab.host(name, proxied=False).name for name in ("first", "second"))
    for where, hosts, most in (("on one host", [first], 150), ("across two hosts", [first, second], 400)):
        samples = gaps(lab, repository, hosts, 1 if quick else 30)
        work = f"a task's end to its dependant's start, {where}"
        yield row(work, "ms", samples, at_most=most)
    count = 100 if quick else 10_000
    seconds = [accepting(lab, repository, count) for _ in range(1 if quick else 3)]
    yield row(f"dispatch of {count} tasks", "s", seconds, at_most=5, judged=max)
    few, many = (2, 4) if quick else (100, 1000)
    costs = {count: per_task(lab, repository, count) for count in (few, many)}
    yield from (row(f"a task, in a plan of {count}", "ms", [cost]) for count, cost in costs.items())
    growth = costs[many] / costs[few]
    yield row(f"a task among {many}, over one among {few}", "times", [growth], at_most=1.2)
