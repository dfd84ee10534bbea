"""A key's echo in a pane of `top` against that in `attach`, alone and beside a pane that floods."""

import shlex
import statistics
import sys
import time
from collections import defaultdict

from benchmarks.rows import each_way, row
from benchmarks.sessions import Session, orca_fleet
from benchmarks.terminals import COLOURED, KEY
from tests.lab.lab import PROGRAM

_ECHO = "stty raw -echo; echo READY; exec cat"
# Each line of its input is the number of lines to print every 10 ms; -1 is as many as it can.
_PRINTER = f"""
import itertools, select, sys
print("PRINTER", flush=True)
pace, numbers = 0, itertools.count()
while True:
    if select.select([0], [], [], None if not pace else 0.01 if pace > 0 else 0)[0]:
        pace = int(input())
    lines = range(pace if pace >= 0 else 1000)
    sys.stdout.buffer.write(b"".join({COLOURED!r} % next(numbers) for _ in lines))
    sys.stdout.flush()
"""
_PACES = {"beside a quiet pane": 0, "beside 1 MB/s": 10_000 // len(COLOURED % 0), "beside a full flood": -1}


def _echo(session):
    began = time.perf_counter()
    session.type(KEY)
    session.read_until(KEY)
    return 1000 * (time.perf_counter() - began)


def rows(lab, quick):
    host = lab.host("direct", proxied=False).name
    lab.run("printer", f"exec {shlex.join([sys.executable, '-c', _PRINTER])}")
    lab.run("typed", _ECHO)
    with orca_fleet(lab, host, _ECHO) as attached, Session(lab, [PROGRAM, "top"], size=(200, 50)) as top:
        attached.read_until(b"READY")
        top.read_until(b"3 live")
        top.type(b"/printer\r\r\x1c/typed\rv")
        top.read_until(b"READY")
        for work, pace in _PACES.items():
            lab.cli("send", "printer", "--enter", "--", str(pace))
            top.drain(1)
            if pace:
                top.read_until(b"lazy dog")
            samples = defaultdict(list)
            for _ in range(10 if quick else 500):
                for way, session in (("attach", attached), ("a pane", top)):
                    top.drain(0.013)
                    samples[way].append(_echo(session))
            yield from each_way(f"key echo {work}", "ms", samples)
            later = statistics.median(samples["a pane"]) - statistics.median(samples["attach"])
            yield row(f"key echo {work}, a pane after attach", "ms", [later], at_most=5)
