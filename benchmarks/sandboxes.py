"""What a sandbox adds to a job's start, to its memory, to a build and to a download."""

import contextlib
import os
import select
import shutil
import sys
import time
from collections import defaultdict
from pathlib import Path

import psutil

from benchmarks.rows import each_way, row
from orca_fleet import Fleet
from tests.lab.internet import Internet

WAYS = {"outside": False, "sandboxed": True}
# It starts a process for each file, as make does, and so is mostly system calls.
BUILD = """
import subprocess, sys, time, pathlib
began = time.perf_counter()
for file in sorted(pathlib.Path("source").rglob("*.py"))[: int(sys.argv[1])]:
    subprocess.run([sys.executable, "-IS", "-m", "py_compile", file])
print(time.perf_counter() - began)
"""


def _in_turns(rounds):
    """Each way goes first in every other round."""
    for number in range(rounds):
        yield from list(WAYS.items())[:: 1 if number % 2 else -1]


def _starts(lab, fleet, rounds, **place):
    folder, samples = lab.folder / "pipes", defaultdict(list)
    if not folder.exists():
        folder.mkdir()
        os.mkfifo(folder / "started")
    with open(folder / "started", "r+b", buffering=0) as started:
        for way, sandbox in _in_turns(rounds + 1):
            time.sleep(0.2)
            allowed = {"allow_write": [str(folder)]} if sandbox else {}
            began = time.perf_counter()
            job = fleet.run(
                ["sh", "-c", f"echo >{folder}/started; exec cat"], sandbox=sandbox, **allowed, **place
            )
            assert select.select([started], [], [], 60)[0]
            samples[way].append(1000 * (time.perf_counter() - began))
            started.read(1)
            fleet.remove(job.id, stop=True, worktree=True)
    return {way: each[1:] for way, each in samples.items()}


def _megabytes(lab, fleet, count, sandbox):
    """For each job, of its holder and all below it."""
    jobs = fleet.fan_out(["cat"], count=count, hosts=["direct"], sandbox=sandbox, cwd=lab.folder / "plain")
    holders = [each for each in lab.processes() if each.name() == "orca-holder"]
    below = [each for holder in holders for each in (holder, *holder.children(recursive=True))]
    size = sum(psutil.Process(each.pid).memory_full_info().pss for each in below) / 1e6
    fleet.remove(*(job.id for job in jobs), stop=True)
    return size / count


def _printed(lab, rounds, *arguments, allowed=()):
    samples = defaultdict(list)
    for way, sandbox in _in_turns(rounds):
        flags = ["--sandbox", *allowed] if sandbox else []
        samples[way].append(float(lab.cli("run", "--wait", "--no-tty", *flags, "--", *arguments).out))
    return samples


def _ratios(samples):
    return [
        inside / outside for inside, outside in zip(samples["sandboxed"], samples["outside"], strict=True)
    ]


def rows(lab, quick):
    lab.host("direct", proxied=False)
    (lab.folder / "plain").mkdir()
    for package in ("asyncio", "email", "json", "unittest"):
        source = Path(sys.modules["os"].__file__).with_name(package)
        shutil.copytree(source, lab.cwd / "source" / package, ignore=shutil.ignore_patterns("__pycache__"))
    lab.repository()
    with Fleet(lab.home) as fleet:
        places = {"in a folder": {"cwd": lab.folder / "plain"}, "in a new worktree": {"repo": lab.cwd}}
        for where, place in places.items():
            samples = _starts(lab, fleet, 1 if quick else 21, **place)
            yield from each_way(f"a start {where}", "ms", samples)
            added = [one - other for one, other in zip(samples["sandboxed"], samples["outside"], strict=True)]
            yield row(f"a start {where}, added by the sandbox", "ms", added, at_most=50)
        sizes = {way: _megabytes(lab, fleet, 2 if quick else 20, sandbox) for way, sandbox in WAYS.items()}
        yield row(
            "a job's memory, added by the sandbox", "MB", [sizes["sandboxed"] - sizes["outside"]], at_most=5
        )

    samples = _printed(lab, 1 if quick else 15, "python3", "-c", BUILD, "3" if quick else "1000")
    yield from each_way("a build", "s", samples)
    yield row("a build, sandboxed against outside", "times", _ratios(samples), at_most=1.03)

    # This address is not the sandbox's own loopback, so the request goes to its proxy.
    with contextlib.closing(Internet("127.0.0.2")) as server:
        server.files["/large"] = bytes(1 << (20 if quick else 30))
        curl = [
            "curl",
            "-sSf",
            "-o",
            os.devnull,
            "-w",
            "%{speed_download}",
            "-p",
            f"http://{server.address}/large",
        ]
        samples = _printed(lab, 1 if quick else 9, *curl, allowed=("--allow-host", server.address))
    yield from each_way("a download", "MB/s", {way: [n / 1e6 for n in each] for way, each in samples.items()})
    yield row("a download, sandboxed against outside", "times", _ratios(samples), at_least=0.5)
