"""Starting a command under bubblewrap, with its proxy, and learning how it ended.

bubblewrap runs outside the sandbox, so it gets none of the job's variables and none of its arguments. Those
go to init.py, over a socket:

    to init     a byte, with the socket on which it lends sockets; then a length, and the command
    from init   L with the listeners for the proxy; P from the command itself; S, or F and why it failed
    from init   at the command's end: whether it exited, its code or signal, and whether it was the last
    to init     a byte, once that is recorded. Only then is the command reaped
"""

import contextlib
import fcntl
import marshal
import os
import signal
import socket
import struct
import termios
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from orca_relay.holder.protocol import JOB_VARIABLE
from orca_relay.holder.sandbox import proxy

# Above the one digit that a shell can name in a redirection.
_LOWEST_DESCRIPTOR = 20
_CREDENTIALS = struct.Struct("iII")
_MOST_LISTENERS = 253
_ERROR_BYTES = 2000


class Confinement(NamedTuple):
    # bubblewrap's command, up to init.py.
    argv: list[str]
    # The fields of proxy.Settings.
    proxy: dict[str, Any]
    # Where init lends sockets, if anywhere.
    door: str = ""


class Ending(NamedTuple):
    exited: bool
    # Its exit code, or its signal.
    status: int
    # Nothing else runs in the sandbox, so bubblewrap and the proxy are about to exit.
    is_last: bool


class Init:
    """Our end of the socket to a sandbox's init."""

    def __init__(self, confinement: Confinement) -> None:
        self._confinement = confinement
        self.socket, theirs = socket.socketpair()
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        with theirs:
            self.descriptor = fcntl.fcntl(theirs, fcntl.F_DUPFD, _LOWEST_DESCRIPTOR)

    def become_bubblewrap(self, env: Mapping[str, str], *, tty: bool) -> None:
        """Runs in the child. A signal is for the command, so bubblewrap ignores all that it can."""
        for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP, signal.SIGCHLD}:
            signal.signal(number, signal.SIG_IGN)
        if tty:  # the command takes the terminal for its own session
            fcntl.ioctl(0, termios.TIOCNOTTY)
        argv = [*self._confinement.argv, str(self.descriptor)]
        os.chdir("/")
        os.execve(argv[0], argv, {JOB_VARIABLE: env.get(JOB_VARIABLE, "")})

    def start(self, program: str, argv: Sequence[str], cwd: str, env: Mapping[str, str], *, tty: bool) -> int:
        """Returns the command's pid. Raises EOFError if the sandbox did not come up, and else OSError."""
        os.close(self.descriptor)
        settings = proxy.Settings(**self._confinement.proxy)
        variables = {os.fsencode(name): os.fsencode(value) for name, value in env.items()}
        words = list(map(os.fsencode, argv))
        ports = [settings.port, *settings.loopback]
        command = marshal.dumps((ports, os.fsencode(program), words, os.fsencode(cwd), variables, tty))
        try:
            self._send_door()
            self.socket.sendall(len(command).to_bytes(4) + command)
            listeners = self._receive(socket.SCM_RIGHTS)
            pid: int = _CREDENTIALS.unpack(self._receive(socket.SCM_CREDENTIALS))[0]
        except ConnectionError:
            raise EOFError from None
        descriptors = list(memoryview(listeners).cast("i"))
        if self.socket.recv(1) != b"S":
            raise ChildProcessError(self.socket.recv(_ERROR_BYTES).decode(errors="replace"))
        proxy.fork(settings, dict(zip(ports, descriptors, strict=True)), self.socket.fileno())
        return pid

    def ending(self) -> Ending:
        """Waits for it. If init has been killed, the kernel has killed everything else in there too."""
        with contextlib.suppress(OSError):
            if len(said := self.socket.recv(3)) == 3:
                return Ending(bool(said[0]), said[1], bool(said[2]))
        return Ending(False, signal.SIGKILL, True)

    def confirm(self) -> None:
        with self.socket, contextlib.suppress(OSError):
            self.socket.send(b".")

    def _send_door(self) -> None:
        if not (path := self._confinement.door):
            self.socket.send(b".")
            return
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)
        with socket.create_server(path, family=socket.AF_UNIX) as door:
            socket.send_fds(self.socket, [b"."], [door.fileno()])

    def _receive(self, wanted: int) -> bytes:
        room = socket.CMSG_SPACE(_CREDENTIALS.size) + socket.CMSG_SPACE(4 * _MOST_LISTENERS)
        data, attached, _, _ = self.socket.recvmsg(1, room)
        if not data:
            raise EOFError
        return next(content for _, kind, content in attached if kind == wanted)


def complaint(output: int) -> str:
    """Why a sandbox did not come up, from bubblewrap's output."""
    said = b""
    with contextlib.suppress(OSError):
        said = os.read(output, _ERROR_BYTES)
    last_line = said.decode(errors="replace").strip().rpartition("\n")[2]
    return f"its sandbox could not be made: {last_line or 'bubblewrap gave no reason'}"
