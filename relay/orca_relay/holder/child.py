"""Starting a job's process, on a PTY or on pipes."""

import os
import resource
import signal
import sys
import termios
from typing import Any, NamedTuple

from ptyprocess import PtyProcess

from orca_relay.holder import memory
from orca_relay.holder.sandbox.start import Confinement, Init, complaint

# Makes the terminal erase a whole UTF-8 character. Python names it only from 3.13 on.
_IUTF8 = 0x4000


class Spec(NamedTuple):
    folder: str
    socket: str
    program: str
    argv: list[str]
    cwd: str
    env: dict[str, str]
    tty: bool
    columns: int
    rows: int
    log_limit: int
    descriptor_limit: int
    memory_limit: int = 0
    # The cgroup to make for that limit.
    cgroup: str = ""
    umask: int = 0o022
    # The fields of a Confinement, for a job in a sandbox.
    sandbox: tuple[Any, ...] = ()


class Child(NamedTuple):
    pid: int
    output: int
    input: int
    # In a sandbox, the command is a child of this, and not ours.
    init: Init | None = None


def _become(spec: Spec, init: Init | None) -> None:
    """Runs in the child. An ignored signal would stay ignored across exec."""
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    os.umask(spec.umask)
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (spec.descriptor_limit, hard))
    if spec.tty:
        attributes = termios.tcgetattr(0)
        attributes[0] |= _IUTF8
        termios.tcsetattr(0, termios.TCSANOW, attributes)
    try:
        memory.enter(spec.cgroup)
        if init:
            init.become_bubblewrap(spec.env, tty=spec.tty)
        os.chdir(spec.cwd)
        os.execve(spec.program, spec.argv, spec.env)
    except OSError as error:
        # ptyprocess rebuilds the exception in the parent from its name and text alone.
        raise ChildProcessError(error.strerror) from None


def _on_terminal(spec: Spec, init: Init | None) -> Child:
    # The exec is ours because ptyprocess would replace argv[0] with the program's path.
    process = PtyProcess.spawn(
        [sys.executable],
        preexec_fn=lambda: _become(spec, init),
        dimensions=(spec.rows, spec.columns),
        pass_fds=[init.descriptor] if init else [],
    )
    terminal = os.dup(process.fd)
    process.fileobj.close()
    process.closed = True  # or its finaliser would end the child
    return Child(process.pid, terminal, os.dup(terminal))


def _on_pipes(spec: Spec, init: Init | None) -> Child:
    """Standard output and standard error share one pipe, which keeps their order."""
    stdin, to_child = os.pipe()
    from_child, stdout = os.pipe()
    failure, report = os.pipe()
    pid = os.fork()
    if pid == 0:
        try:
            os.setsid()
            for source, target in ((stdin, 0), (stdout, 1), (stdout, 2)):
                os.dup2(source, target)
            _become(spec, init)
        except Exception as error:
            os.write(report, str(error).encode())
        finally:
            os._exit(127)
    for descriptor in (stdin, stdout, report):
        os.close(descriptor)
    with open(failure, "rb") as pipe:
        if reason := pipe.read():
            raise ChildProcessError(reason.decode())
    return Child(pid, from_child, to_child)


def spawn(spec: Spec) -> Child:
    init = Init(Confinement(*spec.sandbox)) if spec.sandbox else None
    child = _on_terminal(spec, init) if spec.tty else _on_pipes(spec, init)
    os.set_blocking(child.output, False)
    os.set_blocking(child.input, False)
    if not init:
        return child
    try:
        pid = init.start(spec.program, spec.argv, spec.cwd, spec.env, tty=spec.tty)
    except EOFError:
        os.waitpid(child.pid, 0)
        raise ChildProcessError(complaint(child.output)) from None
    return child._replace(pid=pid, init=init)
