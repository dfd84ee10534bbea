"""A key and Ctrl-C, while a job prints far more than its link can carry."""

import asyncio
import contextlib
import itertools
import random
import re
import shlex
import shutil
import subprocess
import sys
import threading
import time

from benchmarks.rows import against, row
from benchmarks.sessions import Session, orca_fleet, plain_ssh
from orca_fleet import Fleet

ROUND_TRIP, BITS_A_SECOND = 0.15, 1e6
# It prints 1 MB/s. Each line ends in the last key, as an echo by itself would scroll away unseen.
PRINTER = r"""
import itertools, os, select, signal, sys, termios, tty
tty.setcbreak(0)
settings = termios.tcgetattr(0)
settings[3] |= termios.NOFLSH  # or the kernel would drop some lines at Ctrl-C
termios.tcsetattr(0, termios.TCSANOW, settings)
mark, pauses = b"-" * 12, ["READY"]
signal.signal(signal.SIGINT, lambda *_: pauses.append("INTERRUPTED"))
for n in itertools.count(0, 100):
    if pauses:
        print(pauses.pop(), flush=True)
        os.read(0, 1)
    if select.select([0], [], [], 0.008)[0]:
        mark = os.read(0, 1) * 12
    line = b"%08d the quick brown fox jumps over the lazy dog, again and again %s\n"
    sys.stdout.buffer.write(b"".join(line % (n + more, mark) for more in range(100)))
    sys.stdout.flush()
"""


class _Datagrams(asyncio.DatagramProtocol):
    """The lab's narrow link, for UDP."""

    def __init__(self, server, bits_a_second):
        self._server, self._client, self._free_at = server, None, {}
        self._bits_a_second = bits_a_second

    def connection_made(self, transport):
        self._transport = transport

    def datagram_received(self, data, sender):
        self._client = self._client if sender == self._server else sender
        loop, target = asyncio.get_running_loop(), self._client if sender == self._server else self._server
        sent = max(self._free_at.get(target, 0), loop.time()) + 8 * len(data) / self._bits_a_second
        self._free_at[target] = sent
        loop.call_at(sent + ROUND_TRIP / 2, self._transport.sendto, data, target)


@contextlib.contextmanager
def mosh(lab, _, script, predict="never", bits_a_second=BITS_A_SECOND):
    """By default its guesses at an echo are turned off, so that what is timed is the job's own answer."""
    argv = ["mosh-server", "new", "-i", "127.0.0.1", "--", "sh", "-c", script]
    said = subprocess.run(argv, env=lab.env, input="", capture_output=True, text=True, check=True)
    port, key = re.search(r"MOSH CONNECT (\d+) (\S+)", said.stdout).groups()
    server = int(re.search(r"pid = (\d+)", said.stderr)[1])
    loop = asyncio.new_event_loop()
    opening = loop.create_datagram_endpoint(
        lambda: _Datagrams(("127.0.0.1", int(port)), bits_a_second), ("127.0.0.1", 0)
    )
    transport, _ = loop.run_until_complete(opening)
    (thread := threading.Thread(target=loop.run_forever)).start()
    client = ["mosh-client", *map(str, transport.get_extra_info("sockname"))]
    try:
        with Session(lab, client, env={"MOSH_KEY": key, "MOSH_PREDICTION_DISPLAY": predict}) as session:
            yield session
    finally:
        lab.kill(server)
        loop.call_soon_threadsafe(loop.stop)
        thread.join()


def _round_trips(session, key, answer):
    began = time.perf_counter()
    session.type(key)
    session.read_until(answer)
    return (time.perf_counter() - began) / ROUND_TRIP


def _is_whole(lab):
    with Fleet(lab.home) as fleet:
        log = b"".join(fleet.logs(fleet.jobs()[0].id))
    numbers = list(map(int, re.findall(rb"(\d{8}) the quick", log)))
    return numbers and numbers == list(range(len(numbers)))


def rows(lab, quick):
    host, chance = lab.host("narrow"), random.Random(0)
    ways = {"orca-fleet": orca_fleet, "ssh -tt": plain_ssh} | ({"mosh": mosh} if shutil.which("mosh") else {})
    keys, stops = {}, {}
    for name, way in ways.items():
        # ssh's queue takes a quarter of a minute to drain.
        rounds, pause = (1, 0.1) if quick else (3, 3.0) if way is plain_ssh else (15, 1.0)
        host.link.shape(ROUND_TRIP, BITS_A_SECOND)
        with way(lab, host.name, f"exec {shlex.join([sys.executable, '-IS', '-c', PRINTER])}") as session:
            session.read_until(b"READY")
            keys[name], stops[name] = [], []
            for letter in itertools.islice(itertools.cycle(b"ABCFGH"), rounds):
                session.type(b"\r")
                session.drain(pause * chance.uniform(1, 1.2))
                keys[name].append(_round_trips(session, bytes([letter]), bytes([letter]) * 8))
                session.drain(pause * chance.uniform(0.5, 0.6))
                stops[name].append(_round_trips(session, b"\x03", b"INTERRUPTED"))
                session.settle()
            host.link.shape()
            assert way is not orca_fleet or _is_whole(lab), "the log lacks some lines"
    for work, samples in (("key echo in a flood", keys), ("Ctrl-C in a flood", stops)):
        for name, each in samples.items():
            yield row(f"{work}, {name}", "round trips", each, at_most=2 if name == "orca-fleet" else None)
        medians = {name: [sorted(each)[len(each) // 2]] for name, each in samples.items()}
        yield from (against(work, medians, name) for name in list(ways)[1:])
