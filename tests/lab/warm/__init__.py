"""Runs commands, controllers and relays as forks of a process that has imported them already.

Importing is most of what a start costs, and a run of the tests makes thousands of starts. A fork has its own
arguments, environment, folder, limits and descriptors, and runs the program's own `main`. Where it could
differ from a new process, as in another namespace or locale, the program starts in the ordinary way.

A fork takes these over by the standby's `inherit`. The standby itself cannot serve here: it runs only quick
commands, needs a controller, and its forks die with the process that asked for them.

Each of the three kinds has a server of its own, so that one's imports do not hide one that another lacks.
"""

import atexit
import contextlib
import functools
import os
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.lab.warm import front

_CHECKOUT = Path(__file__).parents[3]


def _start_server(folder, kind):
    """Returns its process, and the socket whose closing ends it."""
    path = [str(_CHECKOUT), *(entry for entry in sys.path if os.path.isabs(entry))]
    boot = (
        f"import sys; bare = sys.path; sys.path = {path!a}; "
        "from tests.lab.warm import server; server.serve(bare)"
    )
    # A fork writes its own arguments and environment over these, for `ps` to show.
    argument_space, environment_space = " " * 1500, " " * 8000
    flags = ["-P"] if kind == "commands" else ["-I", "-S", "-X", "utf8"]
    ours, theirs = socket.socketpair()
    with theirs:
        process = subprocess.Popen(
            [sys.executable, *flags, "-c", boot, folder, kind, argument_space],
            stdin=theirs,
            env={"LANG": front.LANG, "SPACE": environment_space},
        )
    return process, ours


@functools.cache
def servers():
    """The folder of the servers' sockets. The first call starts them, and they end with this process."""
    folder = tempfile.mkdtemp(prefix="orca-lab-warm-", dir="/tmp")
    started = [_start_server(folder, kind) for kind in ("commands", "controllers", "relays")]

    @atexit.register
    def stop():
        for process, lifeline in started:
            lifeline.close()
            process.wait()
        shutil.rmtree(folder)

    # Importing asyncssh runs ldconfig, gcc and ld, which a lab would count among its processes.
    assert all(lifeline.recv(1) for _, lifeline in started), "a server ended before it was ready"
    return folder


def run(argv, stdin, env, cwd, timeout):
    """Runs an `orca-fleet` command, as `subprocess.run` would with `capture_output`."""
    (their_in, our_in), (our_out, their_out), (our_err, their_err) = os.pipe(), os.pipe(), os.pipe()
    descriptors = [their_in, their_out, their_err]
    connection = front.request(servers(), "commands", argv, env, cwd, descriptors)
    for descriptor in descriptors:
        os.close(descriptor)

    def feed():
        with contextlib.suppress(BrokenPipeError), open(our_in, "wb") as pipe:
            pipe.write(stdin)

    def read(descriptor):
        with open(descriptor, "rb") as pipe:
            return pipe.read()

    with ThreadPoolExecutor(3) as pool, contextlib.closing(connection):
        pool.submit(feed)
        out, err = pool.submit(read, our_out), pool.submit(read, our_err)
        connection.settimeout(timeout)
        try:
            status = front.exit_status(connection)
        except BaseException as error:
            error.add_note(f"while running {argv}")
            raise
        return subprocess.CompletedProcess(argv, status, out.result(timeout), err.result(timeout))


def intercept(python):
    """Replaces a host's Python by a script that has its relays forked, and passes all else on."""
    real = python.resolve()
    to_front = shlex.join(front.prefix(servers()))
    python.unlink()
    python.write_text(
        "#!/bin/bash\n"
        f'case $7 in {"|".join(front.RELAY_VERBS)}) exec {to_front} "$0" "$@";; esac\n'
        f'exec -a "$0" {shlex.quote(str(real))} "$@"\n'
    )
    python.chmod(0o755)
