"""Becomes a command that has only loopback, where the scripted model listens, and a /tmp of its own.

    python enclosure.py MODEL_SOCKET PORT KEPT_FOLDER... -- COMMAND...

The port is opened in here and handed to the model, so no process stays behind to forward it.
"""

import contextlib
import ctypes
import fcntl
import os
import signal
import socket
import struct
import sys
from pathlib import Path

CLONE_NEWNS, CLONE_NEWUSER, CLONE_NEWNET = 0x20000, 0x10000000, 0x40000000
MS_BIND, MS_REC, MS_PRIVATE = 0x1000, 0x4000, 0x40000
SIOCSIFFLAGS, IFF_UP = 0x8914, 1
libc = ctypes.CDLL(None, use_errno=True)


def check(result, what):
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), what)


def mount(source, target, kind, flags):
    check(libc.mount(os.fsencode(source), os.fsencode(target), kind, ctypes.c_ulong(flags), None), target)


def enter_namespaces():
    user, group = os.geteuid(), os.getegid()
    check(libc.unshare(CLONE_NEWNS | CLONE_NEWNET | (CLONE_NEWUSER if user else 0)), "unshare")
    if user:
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    mount("none", "/", None, MS_REC | MS_PRIVATE)


def open_port(model_socket, port):
    with socket.socket(socket.AF_UNIX) as model:
        fcntl.ioctl(model, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
        with socket.create_server(("127.0.0.1", port)) as listener:
            model.connect(model_socket)
            socket.send_fds(model, [b"."], [listener.fileno()])


def replace_tmp(kept):
    cwd = os.getcwd()
    kept = [*map(Path, kept), *Path("/tmp").glob(f"orca-fleet-{os.getuid()}-*")]
    old = os.open("/tmp", os.O_PATH)
    mount("tmpfs", "/tmp", b"tmpfs", 0)
    for folder in kept:
        if folder.is_relative_to("/tmp"):
            folder.mkdir(parents=True, exist_ok=True)
            with contextlib.suppress(FileNotFoundError):  # another lab's, which has just closed
                mount(f"/proc/self/fd/{old}/{folder.relative_to('/tmp')}", folder, None, MS_BIND | MS_REC)
    os.chdir(cwd)


def main(model_socket, port, *rest):
    kept, command = rest[: rest.index("--")], rest[rest.index("--") + 1 :]
    enter_namespaces()
    open_port(model_socket, int(port))
    replace_tmp(kept)
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execv(command[0], command)


if __name__ == "__main__":
    main(*sys.argv[1:])
