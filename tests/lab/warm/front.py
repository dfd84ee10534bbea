"""Asks a server for a fork. As a program, it stands in for one of a relay's verbs:

    python front.py SERVERS PYTHON ARGUMENT...

It is started often, so it imports next to nothing.
"""

import _socket
import marshal
import os
import resource
import sys

LANG = "C.UTF-8"
# These load or start a relay, and then exit.
RELAY_VERBS = ("check", "start", "take-over", "restart")
NUMBER_BYTES = 4
# An interpreter, or a library as it loads, reads these once.
_READ_AT_START = ("LD_", "PROTOCOL_BUFFERS_")
# Daemons run isolated and in UTF-8 mode, so these change only a command.
_READ_BY_COMMANDS = ("PYTHON", "LC_")
_LIMITS = [getattr(resource, name) for name in dir(resource) if name.startswith("RLIMIT_")]


def can_fork_daemon(env):
    """Whether a fork with this environment would behave as a new process does."""
    return not any(name.startswith(_READ_AT_START) for name in env)


def can_fork_command(env):
    has_settings = any(name.startswith(_READ_BY_COMMANDS) for name in env)
    return can_fork_daemon(env) and env.get("LANG") == LANG and not has_settings


def namespaces():
    return " ".join(os.readlink(f"/proc/self/ns/{name}") for name in ("mnt", "net", "pid", "user"))


def prefix(servers):
    """Goes before a relay's command."""
    return [os.path.realpath(sys.executable), "-IS", __file__, servers]


def request(servers, kind, argv, env, cwd, descriptors, detach=False):
    """Returns the connection. Closing that kills the fork, unless it is detached."""
    with open("/proc/self/status") as status:  # asking by os.umask would change it under other threads
        umask = next(int(line.split()[1], 8) for line in status if line.startswith("Umask:"))
    fields = {
        "argv": [os.fsdecode(each) for each in argv],
        "env": {os.fsencode(name): os.fsencode(value) for name, value in env.items()},
        "cwd": os.fsdecode(cwd),
        "umask": umask,
        "limits": {limit: resource.getrlimit(limit) for limit in _LIMITS},
        "detach": detach,
    }
    data = marshal.dumps(fields)
    passed = b"".join(each.to_bytes(NUMBER_BYTES, sys.byteorder) for each in descriptors)
    connection = _socket.socket(_socket.AF_UNIX)
    connection.connect(f"{servers}/{kind}")
    connection.sendmsg([len(data).to_bytes(NUMBER_BYTES)], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, passed)])
    connection.sendall(data)
    assert connection.recv(1), "the server has ended"
    return connection


def exit_status(connection):
    answer = connection.recv(NUMBER_BYTES)
    assert answer, "the server has ended"
    return int.from_bytes(answer, signed=True)


def _shares_namespaces(servers):
    try:
        with open(f"{servers}/relays.namespaces") as theirs:
            return theirs.read() == namespaces()
    except FileNotFoundError:  # another /tmp
        return False


def main():
    servers, *argv = sys.argv[1:]
    if not (can_fork_daemon(os.environ) and _shares_namespaces(servers)):
        os.execv(sys.executable, argv)
    status = exit_status(request(servers, "relays", argv, os.environ, os.getcwd(), [0, 1, 2]))
    os._exit(status if status >= 0 else 128 - status)


if __name__ == "__main__":
    main()
