"""Process 1 of a sandbox. start.py has the messages that it exchanges with the holder.

bubblewrap's own init would report a signal as an exit code. This one starts the command as the leader of its
own session, says exactly how it ended, and stays while any process does. The job can take it over, so
nothing outside relies on it once the command runs. It imports only what is built in, to stay small.
"""

import _signal as signal  # type: ignore[import-not-found]
import _socket
import marshal
import posix
import select
import sys

# The holder confirms within moments that it has recorded the exit, unless it has been killed.
_CONFIRM_SECONDS = 5.0


def _send(channel: _socket.socket, kind: bytes, sockets: list[_socket.socket]) -> None:
    descriptors = b"".join(each.fileno().to_bytes(4, sys.byteorder) for each in sockets)
    channel.sendmsg([kind], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, descriptors)])
    for each in sockets:
        each.close()


def _receive(channel: _socket.socket, count: int) -> bytes:
    return channel.recv(count, _socket.MSG_WAITALL)


def _listener(port: int) -> _socket.socket:
    listener = _socket.socket()
    listener.bind(("127.0.0.1", port))
    listener.listen(128)
    return listener


def _become(program: bytes, argv: list[bytes], cwd: bytes, env: dict[bytes, bytes], tty: bool) -> None:
    if tty:
        posix.login_tty(0)
    else:
        posix.setsid()
    signal.set_wakeup_fd(-1)
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
        signal.signal(number, signal.SIG_DFL)
    posix.chdir(cwd)
    if b"/" not in program:
        for folder in env.get(b"PATH", b"").split(b":"):
            if posix.access(path := b"%s/%s" % (folder or b".", program), posix.X_OK):
                posix.execve(path, argv, env)
        raise FileNotFoundError(2, "No such file or directory")
    posix.execve(program, argv, env)


def _start(channel: _socket.socket) -> int:
    """Returns the command's pid, or exits."""
    ports, *command = marshal.loads(_receive(channel, int.from_bytes(_receive(channel, 4))))
    _send(channel, b"L", [_listener(port) for port in ports])
    failure, report = posix.pipe()
    if not (pid := posix.fork()):
        try:
            channel.send(b"P")  # the kernel adds our pid, as it is outside
            _become(*command)
        except OSError as error:
            posix.write(report, str(error.strerror).encode())
        finally:
            posix._exit(127)
    posix.close(report)
    if reason := posix.read(failure, 1000):
        channel.send(b"F" + reason)
        posix._exit(1)
    channel.send(b"S")
    return pid


def _reap(channel: _socket.socket, command: int) -> int:
    """Returns the command's pid while it runs, and then 0. Exits once no process is left."""
    try:
        while ended := posix.waitid(posix.P_ALL, 0, posix.WEXITED | posix.WNOHANG | posix.WNOWAIT):
            if ended.si_pid == command:
                is_last = sum(name.isdigit() for name in posix.listdir("/proc")) <= 2
                _report(channel, bytes([ended.si_code == posix.CLD_EXITED, ended.si_status, is_last]))
                command = 0
            posix.waitpid(ended.si_pid, 0)
    except ChildProcessError:
        posix._exit(0)
    return command


def _report(channel: _socket.socket, ending: bytes) -> None:
    channel.settimeout(_CONFIRM_SECONDS)
    try:
        channel.send(ending)
        channel.recv(1)
    except OSError:
        return


def _lend_sockets(door: _socket.socket) -> None:
    """A socket belongs to the network in which it was made, so with these the relay can connect in here."""
    caller = _socket.socket(fileno=door._accept()[0])  # type: ignore[attr-defined]
    sockets = [_socket.socket()]
    try:
        if posix.access("/proc/net/if_inet6", posix.F_OK):
            sockets.append(_socket.socket(_socket.AF_INET6))
        _send(caller, b"S", sockets)
    except OSError:
        return
    finally:
        for each in (caller, *sockets):
            each.close()


def main(descriptor: str) -> None:
    channel = _socket.socket(fileno=int(descriptor))
    posix.set_inheritable(channel.fileno(), False)
    woken, wake = posix.pipe2(posix.O_CLOEXEC | posix.O_NONBLOCK)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    passed = channel.recvmsg(1, _socket.CMSG_SPACE(4), _socket.MSG_CMSG_CLOEXEC)[1]
    numbers = [int.from_bytes(data, sys.byteorder) for _, _, data in passed]
    doors = {number: _socket.socket(fileno=number) for number in numbers}
    command = _start(channel)
    posix.closerange(0, 3)
    while True:
        command = _reap(channel, command)
        for ready in select.select([woken, *doors], [], [])[0]:
            if ready == woken:
                posix.read(woken, 4096)
            else:
                _lend_sockets(doors[ready])
