"""Many hosts and many jobs: listing them, getting them back, and what they cost while nothing happens."""

import random
import statistics
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import psutil

from benchmarks.commands import COLD, NO_STANDBY, SHARED, SSH, compared
from benchmarks.rows import row
from benchmarks.sessions import masters, ssh, timed, tmux_server, warm
from orca_fleet import Fleet
from tests.lab.lab import PROGRAM

# Longer than it takes to give a silent link up.
OUTAGE_SECONDS = 10


def _cpu(processes):
    """Seconds, from the scheduler's own count, which has no ticks to miss a short wake."""
    paths = (
        f"/proc/{each.pid}/task/{thread.id}/schedstat" for each in processes for thread in each.threads()
    )
    total = 0
    for path in paths:
        with open(path) as file:
            total += int(file.read().split()[0])
    return total / 1e9


def _idle(groups, seconds):
    """Each group's percent of a core."""
    before, began = [_cpu(each) for each in groups], time.perf_counter()
    time.sleep(seconds)
    took = time.perf_counter() - began
    return [100 * (_cpu(each) - then) / took for each, then in zip(groups, before, strict=True)]


def _megabytes(processes):
    """Their proportional share of what they map."""
    return sum(each.memory_full_info().pss for each in processes) / 1e6


def _listing(lab, tmux, rounds):
    first, samples = lab.hosts[0].name, defaultdict(list)
    ways = {
        "orca-fleet": [PROGRAM, "ps"],
        COLD: [*NO_STANDBY, PROGRAM, "ps"],
        SSH: [*ssh(lab, first), *tmux, "ls"],
        SHARED: [*ssh(lab, first, shared=True), *tmux, "ls"],
    }
    for _ in range(rounds):
        for name, argv in ways.items():
            samples[name].append(1000 * timed(lab, *argv))
    return samples


def _return(lab, fleet, fault, jobs, seconds):
    """Seconds until the last job is live again. Only events are read, as a command would dial."""
    events = fleet.events(since=list(fleet.events())[-1].cursor, follow=True)

    def until_all(verdict):
        seen = set()
        while len(seen) < jobs:
            if (event := next(events)).type == f"job.{verdict}":
                seen.add(event.job_id)

    began = time.perf_counter()
    for host in lab.hosts:
        getattr(host.link, fault)()
    until_all("unverifiable")
    time.sleep(max(0, began + seconds - time.perf_counter()))
    began = time.perf_counter()
    for host in lab.hosts:
        host.link.restore()
    until_all("live")
    return time.perf_counter() - began


def rows(lab, quick):
    sizes, each, rounds = ((1, 2), 2, 1) if quick else ((5, 50), 20, 15)
    costs = defaultdict(list)
    with Fleet(lab.home) as fleet, tmux_server(lab) as tmux:
        timed(lab, *tmux, "new", "-d", "cat")
        for size in sizes:
            added = [lab.host(f"h{number}").name for number in range(len(lab.hosts), size)]
            controller = [psutil.Process(lab.controller_pid())]
            began, spent = time.perf_counter(), _cpu(controller)
            with ThreadPoolExecutor(4) as pool:
                list(pool.map(lambda name: fleet.run(["cat"], host=name, cwd="~"), added * each))
            costs["a start", "ms"].append(1000 * (time.perf_counter() - began) / len(added) / each)
            costs["the controller's CPU for a start", "ms"].append(
                1000 * (_cpu(controller) - spent) / len(added) / each
            )
            warm(lab)
            time.sleep(0 if quick else 20)  # until the relays have put their screens away
            costs["the controller, idle", "% of a core"] += _idle([controller], 0.5 if quick else 20)
            costs["the controller's memory", "MB"].append(controller[0].memory_info().rss / 1e6)
            with masters(lab, lab.hosts[0].name):
                samples = _listing(lab, tmux, rounds)
            costs["ps", "ms"].append(statistics.median(samples["orca-fleet"]))
        jobs = size * each
        yield from compared(f"ps of {size} hosts and {jobs} jobs", samples)
        chance = random.Random(0)
        for fault in ("cut",) if quick else ("cut", "black_hole"):
            lengths = [0] if quick else [OUTAGE_SECONDS + chance.uniform(0, 3) for _ in range(3)]
            samples = []
            for length in lengths:
                samples.append(_return(lab, fleet, fault, jobs, length))
                time.sleep(0 if quick else 6)  # a link that lasts has its back-off forgotten
            yield row(f"{size} hosts live again after a {fault.replace('_', ' ')}", "s", samples, at_most=5)
    for (what, unit), figures in costs.items():
        for size, figure in zip(sizes, figures, strict=True):
            yield row(f"{size} hosts and {size * each} jobs, {what}", unit, [figure])
        if "start" not in what:
            work = f"from {sizes[0]} to {sizes[1]} hosts, {what}"
            yield row(work, "times", [figures[1] / figures[0]], at_most=sizes[1] / sizes[0])


def idle_rows(lab, quick):
    host, jobs = lab.host("direct", proxied=False), 3 if quick else 100
    script = "seq 150000; echo READY; exec cat"
    with Fleet(lab.home) as fleet, tmux_server(lab) as tmux:
        started = [fleet.run(["sh", "-c", script], host=host.name, cwd="~") for _ in range(jobs)]
        fleet.wait(*(job.id for job in started), match="READY")
        for number in range(jobs):
            timed(lab, *tmux, "new-window" if number else "new", "-d", script)
        timed(lab, *tmux, "run-shell", f"echo #{{pid}} >{lab.folder}/pid")
        theirs = [psutil.Process(int((lab.folder / "pid").read_text()))]
        holders = [psutil.Process(job.pid).parent() for job in started]
        relay = psutil.Process(lab.relay_pid(host))
        daemons = [relay, relay.parent(), *relay.children()]
        time.sleep(0 if quick else 45)  # until the relay has put its screens away
        ours, other = _idle([{*daemons, *holders}, theirs], 0.5 if quick else 60)
        work = f"idle with {jobs} jobs"
        yield row(f"{work}, the relay and its holders", "% of a core", [ours], at_most=0.5)
        yield row(f"{work}, tmux", "% of a core", [other])
        yield row(
            f"{work}, the relay with its helpers",
            "MB",
            [_megabytes(set(daemons) - set(holders))],
            at_most=120,
        )
        yield row(f"{work}, a holder", "MB", [_megabytes([each]) for each in holders], at_most=2)
        yield row(f"{work}, tmux", "MB", [_megabytes(theirs)])
