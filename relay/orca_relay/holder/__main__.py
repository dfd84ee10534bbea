"""The zygote: a small process with no threads, from which holders are forked.

Forking beside gRPC's threads breaks children, and a fresh interpreter for each holder costs several
times the memory. The relay sends one end of a socket pair; the holder then gets all else over that.
"""

import contextlib
import ctypes
import gc
import json
import marshal
import os
import signal
import socket
import sys
import time

from orca_machine import bundles, processes
from orca_relay.holder import memory, protocol
from orca_relay.holder.child import Spec, spawn
from orca_relay.holder.files import JobFiles, NotStarted, Resize, Started
from orca_relay.holder.holder import Holder
from orca_relay.holder.listener import Listener

_PR_SET_NAME = 15
_PR_SET_CHILD_SUBREAPER = 36
# Python rewrites a function in place once it has been called this often.
_WARM_UP_CALLS = 10
_prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None


def _receive(relay: socket.socket, count: int) -> bytes:
    """Reads exactly `count` bytes, as what follows is for the holder's loop."""
    data = b""
    while len(data) < count:
        if not (more := relay.recv(count - len(data))):
            raise EOFError
        data += more
    return data


def _read_spec(relay: socket.socket) -> Spec | None:
    try:
        _, length = protocol.HEADER.unpack(_receive(relay, protocol.HEADER.size))
        return Spec(*marshal.loads(_receive(relay, length)))
    except (EOFError, ConnectionError):
        return None


def _start(relay: socket.socket) -> tuple[Holder, Spec] | None:
    spec = _read_spec(relay)
    if spec is None:
        return None
    files = JobFiles(spec.folder)
    me = processes.identify(os.getpid())
    if not files.claim(me):
        return None
    try:
        listener = Listener(spec.socket)
        files.add_size(Resize(0, spec.columns, spec.rows))
        memory.prepare(spec.cgroup, spec.memory_limit)
        child = spawn(spec)
    except OSError as error:
        memory.release(spec.cgroup)
        files.write_start(NotStarted(error.strerror or str(error)))
        return None
    files.write_start(Started(me, processes.identify(child.pid), time.time()))
    return Holder(spec, child, listener, relay), spec


def _hold(relay: socket.socket) -> None:
    os.setsid()
    if _prctl:
        _prctl(_PR_SET_NAME, b"orca-holder", 0, 0, 0)
        _prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    if started := _start(relay):
        holder, spec = started
        holder.run()
        memory.release(spec.cgroup)
        with contextlib.suppress(OSError):
            os.unlink(spec.socket)


def _reap_holders(zygote: int) -> None:
    with contextlib.suppress(ChildProcessError):
        while os.getpid() == zygote and os.waitpid(-1, os.WNOHANG)[0]:
            pass


def _next_request(requests: socket.socket) -> list[int]:
    """The relay closes its copy of the socket once it has our byte."""
    try:
        descriptors = socket.recv_fds(requests, 1, 1)[1]
        if descriptors:
            requests.sendall(b".")
    except ConnectionError:
        return []
    return descriptors


def main() -> None:
    requests = socket.socket(fileno=os.dup(0))
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    # All that can be done for holders is done here, once: each page that a holder touches becomes its own.
    zygote = os.getpid()
    bundles.hold()
    signal.signal(signal.SIGCHLD, lambda *_: _reap_holders(zygote))
    # At a shutdown a job gets these too, and its holder stays to record how it ends.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    for _ in range(_WARM_UP_CALLS):
        json.dumps(processes.identify(zygote))
        memory.kills()
    gc.freeze()  # a collection would otherwise touch, and so copy, every shared page
    while descriptors := _next_request(requests):
        with socket.socket(fileno=descriptors[0]) as relay:
            relay.set_inheritable(False)
            relay.setblocking(True)
            if os.fork() == 0:
                try:
                    requests.close()
                    _hold(relay)
                except BaseException as error:
                    sys.excepthook(type(error), error, error.__traceback__)
                finally:
                    os._exit(0)
