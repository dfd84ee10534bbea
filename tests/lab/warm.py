"""Runs `orca-fleet` commands as forks of one process that has imported the program already.

Importing is most of what a short command costs, and a run of the tests types thousands. Each command still
has a process, an environment, a folder and pipes of its own.
"""

import contextlib
import functools
import os
import pickle
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

LANG = "C.UTF-8"


def can_run(env):
    """An interpreter reads some variables once, as it starts."""
    return env.get("LANG") == LANG and not any(name.startswith(("PYTHON", "LC_", "TZ")) for name in env)


@functools.cache
def server():
    """It ends when this process does."""
    ours, theirs = socket.socketpair()
    with theirs:
        process = subprocess.Popen([sys.executable, "-P", __file__], stdin=theirs, env={"LANG": LANG})
    return ours, process


def run(argv, stdin, env, cwd, timeout):
    """As `subprocess.run` with `capture_output`."""
    (their_in, our_in), (our_out, their_out), (our_err, their_err) = os.pipe(), os.pipe(), os.pipe()
    line, theirs = socket.socketpair()
    passed = [their_in, their_out, their_err, theirs.detach()]
    socket.send_fds(server()[0], [b"."], passed)
    for descriptor in passed:
        os.close(descriptor)

    def feed():
        with contextlib.suppress(BrokenPipeError), open(our_in, "wb") as pipe:
            pipe.write(stdin)

    def read(descriptor):
        with open(descriptor, "rb") as pipe:
            return pipe.read()

    with ThreadPoolExecutor(3) as pool, line, line.makefile("rb") as answers:
        pool.submit(feed)
        out, err = pool.submit(read, our_out), pool.submit(read, our_err)
        line.sendall(pickle.dumps((list(map(os.fsdecode, argv)), env, cwd)))
        pid = int(answers.readline())
        line.settimeout(timeout)
        try:
            status = int(answers.readline())
        except BaseException as error:
            os.kill(pid, signal.SIGKILL)
            error.add_note(f"while running {argv}")
            raise
        return subprocess.CompletedProcess(argv, status, out.result(timeout), err.result(timeout))


def _attend(program, descriptors):
    """Starts the command, and reports its pid and then its status."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    *standard, line = descriptors
    with open(line, "rb", closefd=False) as request:
        sys.argv, env, cwd = pickle.load(request)
    if pid := os.fork():
        os.write(line, b"%d\n" % pid)
        os.write(line, b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        os._exit(0)
    for target, descriptor in enumerate(standard):
        os.dup2(descriptor, target)
    for descriptor in descriptors:
        os.close(descriptor)
    # The old ones remember whether what they first had was a terminal, or could seek.
    sys.stdin, sys.stdout = open(0, closefd=False), open(1, "w", closefd=False)  # noqa: SIM115
    sys.stderr = open(2, "w", buffering=1, closefd=False)  # noqa: SIM115
    os.environ.update({name: os.fsdecode(value) for name, value in env.items()})
    os.chdir(cwd)
    program()


def _serve():
    import gc

    import orca_fleet.client.client  # noqa: F401  # gRPC starts no thread before its first channel
    from orca_fleet.commands.main import main, warm_up

    warm_up()
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    requests = socket.socket(fileno=os.dup(0))
    while descriptors := socket.recv_fds(requests, 1, 4)[1]:
        if not os.fork():
            requests.close()
            _attend(main, descriptors)
        for descriptor in descriptors:
            os.close(descriptor)


if __name__ == "__main__":
    _serve()
