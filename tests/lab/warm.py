"""Runs `orca-fleet` commands, and the controllers that they start, as forks of a process that is ready.

Importing is most of what a start costs, and a run of the tests makes thousands. Each still has a process,
an environment, a folder and pipes of its own. The two kinds are forked from different servers, so that
neither's imports hide one that the other lacks.
"""

import contextlib
import functools
import gc
import os
import pickle
import select
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from orca_machine.daemon import lifecycle

LANG = "C.UTF-8"
cold_spawn, _our_path = lifecycle.spawn, lifecycle.module_path


def can_run(env):
    """An interpreter reads some variables once, as it starts."""
    return env.get("LANG") == LANG and not any(name.startswith(("PYTHON", "LC_", "TZ")) for name in env)


def _start(*arguments, **options):
    ours, theirs = socket.socketpair()
    with theirs:
        argv = [sys.executable, "-P", __file__, *arguments]
        process = subprocess.Popen(argv, stdin=theirs, env={"LANG": LANG}, **options)
    return ours, process


@functools.cache
def servers():
    """Of commands and of controllers. They end when this process does."""
    controllers = _start("controllers")
    shared = controllers[0].fileno()
    both = _start("commands", str(shared), pass_fds=[shared]), controllers
    # Importing asyncssh runs ldconfig, gcc and ld, which a lab would count among its processes.
    assert all(line.recv(1) for line, _ in both), "a server ended before it was ready"
    return both


def _ask(server, standard, argv, env, cwd):
    """Returns the line on which the fork answers."""
    line, theirs = socket.socketpair()
    with theirs:
        socket.send_fds(server, [b"."], [*standard, theirs.fileno()])
    line.sendall(pickle.dumps((list(map(os.fsdecode, argv)), dict(env), cwd)))
    return line


def _wait_for_end(pid, timeout):
    with contextlib.suppress(ProcessLookupError), open(os.pidfd_open(pid), "rb", buffering=0) as process:
        poll = select.poll()
        poll.register(process, select.POLLIN)
        assert poll.poll(timeout * 1000), f"{pid} did not end"


def run(argv, stdin, env, cwd, timeout):
    """As `subprocess.run` with `capture_output`. No process of ours outlasts it: tests count them."""
    (their_in, our_in), (our_out, their_out), (our_err, their_err) = os.pipe(), os.pipe(), os.pipe()
    line = _ask(servers()[0][0], [their_in, their_out, their_err], argv, env, cwd)
    for descriptor in (their_in, their_out, their_err):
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
        pid, reporter = map(int, answers.readline().split())
        line.settimeout(timeout)
        try:
            status = int(answers.readline())
        except BaseException as error:
            os.kill(pid, signal.SIGKILL)
            error.add_note(f"while running {argv}")
            raise
        _wait_for_end(reporter, timeout)
        return subprocess.CompletedProcess(argv, status, out.result(timeout), err.result(timeout))


def spawn(command, paths, env, pass_fds=(), server=None):
    """As `daemon.spawn`. A controller from other files than ours, as the fault rig's is, starts cold."""
    if "orca_controller" not in command or command[-1] != ":".join(_our_path()) or not can_run(env):
        cold_spawn(command, paths, env, pass_fds)
        return
    argv = command[command.index("orca_controller") : -1]
    with open(os.devnull) as nothing, paths.crash_log.open("ab") as log:
        standard = [nothing.fileno(), log.fileno(), log.fileno()]
        with _ask(server or servers()[1][0], standard, argv, env, "/") as line:
            line.recv(1)  # until the fork has read it


def _read_request(line):
    with open(line, "rb", closefd=False) as request:
        sys.argv, env, cwd = pickle.load(request)
    return env, cwd


def _enter(descriptors, env, cwd):
    for target, descriptor in enumerate(descriptors[:3]):
        os.dup2(descriptor, target)
    for descriptor in descriptors:
        os.close(descriptor)
    # The old ones remember whether what they first had was a terminal, or could seek.
    sys.stdin, sys.stdout = open(0, closefd=False), open(1, "w", closefd=False)  # noqa: SIM115
    sys.stderr = open(2, "w", buffering=1, closefd=False)  # noqa: SIM115
    os.environ.update({name: os.fsdecode(value) for name, value in env.items()})
    os.chdir(cwd)


def _next_fork():
    """Returns only in a fork, with the descriptors of its request."""
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with socket.socket(fileno=os.dup(0)) as requests:
        requests.sendall(b".")
        while descriptors := socket.recv_fds(requests, 1, 4)[1]:
            if not os.fork():
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                return descriptors
            for descriptor in descriptors:
                os.close(descriptor)
    sys.exit()


def _serve_commands(controllers):
    """A fork reports each command's pid and its own, and then the command's status."""
    import orca_fleet.client.fleet  # noqa: F401  # gRPC starts no thread before its first channel
    from orca_fleet.commands.main import main, warm_up

    warm_up()
    os.set_inheritable(int(controllers), False)
    lifecycle.spawn = functools.partial(spawn, server=socket.socket(fileno=int(controllers)))
    descriptors = _next_fork()
    env, cwd = _read_request(line := descriptors[-1])
    if pid := os.fork():
        os.write(line, b"%d %d\n" % (pid, os.getpid()))
        os.write(line, b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        os._exit(0)
    _enter(descriptors, env, cwd)
    main()


def _serve_controllers():
    import alembic.command
    import alembic.config  # noqa: F401
    import sqlalchemy.dialects.sqlite  # noqa: F401

    import orca_controller.app
    import orca_controller.links.ssh  # noqa: F401
    from orca_controller.__main__ import main

    descriptors = _next_fork()
    os.setsid()
    _enter(descriptors, *_read_request(descriptors[-1]))
    main()


if __name__ == "__main__":
    {"commands": _serve_commands, "controllers": _serve_controllers}[sys.argv[1]](*sys.argv[2:])
