"""Adding and upgrading hosts. Each measure makes hosts of its own."""

import contextlib
import itertools
import subprocess
import threading
import time

from benchmarks.rows import row
from benchmarks.sessions import orca_fleet, ssh
from orca_fleet import Fleet

# Slow enough for round trips to stand out, and so narrow that the upload takes as long with them as without.
ROUND_TRIP, BITS_A_SECOND = 0.3, 40e6
_names = (f"fresh{number}" for number in itertools.count())


def _timed(work, *arguments, **options):
    began = time.perf_counter()
    work(*arguments, **options)
    return time.perf_counter() - began


@contextlib.contextmanager
def _fresh_host(lab, **settings):
    host = lab.sshd(next(_names), **settings)
    yield host
    host.link.shape()
    lab.cli("hosts", "remove", host.name, "--uninstall")


def first_add(lab, rounds):
    """Seconds for the whole command, on loopback. An earlier host has put the bundle in the cache."""
    samples = []
    for _ in range(rounds):
        with _fresh_host(lab, proxied=False) as host:
            samples.append(_timed(lab.add, host.name))
    return samples


def round_trips(lab, rounds):
    """How many round trips each takes: the time that the link's delay adds, over that delay."""
    samples = {"hosts add": [], "ssh true": []}
    for _ in range(rounds):
        seconds = {}
        for delay in (0, ROUND_TRIP):
            with _fresh_host(lab) as host:
                host.link.shape(delay, BITS_A_SECOND)
                plain = [*ssh(lab, host.name), "true"]
                seconds["ssh true", delay] = _timed(subprocess.run, plain, env=lab.env, check=True)
                seconds["hosts add", delay] = _timed(lab.add, host.name)
        for way, each in samples.items():
            each.append((seconds[way, ROUND_TRIP] - seconds[way, 0]) / ROUND_TRIP)
    return samples


def upgrade_pause(lab, alias, jobs, rounds):
    """The longest that an attached terminal goes without a job's steady output, in seconds."""
    samples = []
    ticking = "i=0; while :; do i=$((i+1)); printf '\\r@%d' $i; sleep 0.02; done"
    with Fleet(lab.home) as fleet, orca_fleet(lab, alias, ticking) as session:
        others = [fleet.run(["cat"], host=alias, cwd="~").id for _ in range(jobs - 1)]
        for _ in range(rounds):
            session.read_until(b"@")
            upgrading = threading.Thread(target=lab.cli, args=("hosts", "upgrade", alias, "--force"))
            upgrading.start()
            gaps = []
            while upgrading.is_alive() or not gaps:
                gaps.append(_timed(session.read_until, b"@"))
            samples.append(max(gaps))
        fleet.remove(*others, stop=True)
    return samples


def rows(lab, quick):
    lab.host("direct", proxied=False)
    lab.unpacked = None
    adds = first_add(lab, 1 if quick else 5)
    yield row("a first hosts add", "s", adds, at_most=8, judged=max)
    if not quick:  # it needs two uploads over a narrow link
        trips = round_trips(lab, 3)
        yield from (row(f"{way}, on a slow link", "round trips", each) for way, each in trips.items())
        more = [ours - theirs for ours, theirs in zip(*trips.values(), strict=True)]
        yield row("hosts add, above ssh true", "round trips", more, at_most=15)
    jobs = 2 if quick else 10
    pauses = upgrade_pause(lab, "direct", jobs, 1 if quick else 5)
    yield row(f"a terminal's pause in an upgrade under {jobs} jobs", "s", pauses, at_most=2, judged=max)
