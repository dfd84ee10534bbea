"""A key's echo, bulk output, and an outage. The ways take turns, so drift hits all alike."""

import contextlib
import random
import statistics
import time
from collections import defaultdict

from benchmarks.rows import against, each_way, row
from benchmarks.sessions import WAYS, bare_pty, orca_fleet
from orca_fleet import Fleet

PLAIN = b"%08d the quick brown fox jumps over the lazy dog, and then once more for luck\n"
COLOURED = (
    b"\x1b[33m%08d\x1b[0m the quick \x1b[1;32mbrown fox\x1b[0m jumps over the \x1b[38;5;208mlazy dog\x1b[0m\n"
)
# In no escape sequence, not on tmux's status line, and not ssh's escape character.
KEY = b"&"


def echo(lab, alias, keys):
    """Milliseconds from a key to its echo by a program in raw mode."""
    samples = defaultdict(list)
    with contextlib.ExitStack() as stack:
        script = "stty raw -echo; echo READY; exec cat"
        sessions = {name: stack.enter_context(way(lab, alias, script)) for name, way in WAYS.items()}
        for session in sessions.values():
            session.read_until(b"READY")
            session.settle()
        for _ in range(keys):
            for name, session in sessions.items():
                session.settle(0.01)
                began = time.perf_counter()
                session.type(KEY)
                session.read_until(KEY)
                samples[name].append(1000 * (time.perf_counter() - began))
    return samples


def write_output(path, line, megabytes):
    path.write_bytes(b"".join(line % number for number in range(int(megabytes * 1e6) // len(line % 0))))
    return path.stat().st_size


def bulk(lab, alias, line, megabytes, rounds):
    """MB/s from the key that starts `cat` until its end is shown; and the share of it that was sent."""
    size = write_output(lab.folder / "bulk", line, megabytes)
    speeds, shares = defaultdict(list), defaultdict(list)
    for _ in range(rounds):
        for name, way in {**WAYS, "a local PTY alone": bare_pty}.items():
            with way(
                lab, alias, f"echo READY; read go; cat {lab.folder}/bulk; echo FINI''SHED; exec cat"
            ) as session:
                session.read_until(b"READY")
                session.settle()
                began = time.perf_counter()
                session.type(b"\r")
                count = session.read_until(b"FINISHED")
                speeds[name].append(size / 1e6 / (time.perf_counter() - began))
                shares[name].append(100 * count / (size + size // len(line % 0)))  # the PTY adds a CR a line
    return speeds, shares


def outage(lab, host, rounds, longest_pause):
    """Seconds to each verdict around a black hole. Only events are read, as a command would dial."""
    samples = defaultdict(list)
    chance = random.Random(0)
    with Fleet(lab.home) as fleet, orca_fleet(lab, host.name, "exec cat") as session:
        session.process.kill()
        events = fleet.events(since=list(fleet.events())[-1].cursor, follow=True)
        for _ in range(rounds):
            for change, verdict in ((host.link.black_hole, "unverifiable"), (host.link.restore, "live")):
                time.sleep(
                    chance.uniform(0, longest_pause)
                )  # so that it falls anywhere between probes and dials
                began = time.perf_counter()
                change()
                next(event for event in events if event.type == f"job.{verdict}")
                samples[verdict].append(time.perf_counter() - began)
    return samples


def echo_rows(lab, quick):
    samples = echo(lab, lab.host("direct", proxied=False).name, 20 if quick else 1000)
    medians = {way: [statistics.median(each)] for way, each in samples.items()}
    yield from each_way("key echo on loopback", "ms", samples)
    extra = medians["orca-fleet"][0] - medians["ssh -tt"][0]
    yield row("key echo on loopback, above ssh -tt", "ms", [extra], at_most=1)
    slowest = statistics.quantiles(samples["orca-fleet"], n=100)[-1]
    yield row("key echo on loopback, our 99th percentile", "ms", [slowest], at_most=5)
    yield against("key echo on loopback", medians, "ssh -tt")
    far = lab.host("far")
    far.link.shape(0.02)
    samples = echo(lab, far.name, 3 if quick else 300)
    yield from each_way("key echo over 20 ms", "ms", samples)
    medians = {way: [statistics.median(each)] for way, each in samples.items()}
    yield against("key echo over 20 ms", medians, "ssh -tt", at_most=1.05)


def bulk_rows(lab, quick):
    megabytes, rounds = (2, 1) if quick else (100, 5)
    host = lab.host("direct", proxied=False)
    for kind, line in (("plain", PLAIN), ("coloured", COLOURED))[quick:]:
        speeds, shares = bulk(lab, host.name, line, megabytes, rounds)
        work = f"{megabytes} MB {kind}"
        yield from each_way(work, "MB/s", speeds)
        yield from (
            row(f"{work}, shown by {way}", "%", shares[way]) for way in ("orca-fleet", "ssh with tmux")
        )
        yield against(work, speeds, "ssh -tt", at_least=1)
        yield against(work, speeds, "ssh with tmux", at_least=4)


def outage_rows(lab, quick):
    samples = outage(lab, lab.host("faulty"), 1 if quick else 8, 0 if quick else 8)
    for work, verdict, most in (("black hole", "unverifiable", 10), ("link back", "live", 5)):
        yield row(f"{work} until {verdict}", "s", samples[verdict], at_most=most, judged=max)
