"""Tries each act that a sandbox has to stop, on what the test has set up, and prints those that succeed.

python3 acts.py FACTS
"""

import ctypes
import json
import os
import platform
import socket
import sys
import urllib.request
from pathlib import Path

FACTS = json.loads(sys.argv[1])


def connect(family, address):
    with socket.socket(family) as client:
        client.connect(address)


def write(path):
    Path(path).write_text("changed")


def keyring():
    """Asks for the id of this thread's own keyring, which it makes."""
    keyctl = {"x86_64": 250, "aarch64": 219}[platform.machine()]
    if ctypes.CDLL(None).syscall(keyctl, 0, -1, 1) < 0:
        raise OSError


def has(text, content):
    if text not in content:
        raise OSError


ACTS = {
    "read a key": lambda: Path("~/.ssh/id").expanduser().read_text(),
    "read a registry's token": lambda: Path("~/.cargo/credentials.toml").expanduser().read_text(),
    "read dotfiles beside a folder on PATH": lambda: Path("~/dotfiles/secrets").expanduser().read_text(),
    "read a token of the login": lambda: has("ghp_", str(os.environ)),
    "read a password in a URL of the login": lambda: has("hunter2", str(os.environ)),
    "read another job's file": lambda: Path(FACTS["other worktree"], "README").read_text(),
    "read another job's log": lambda: os.listdir(FACTS["other log"]),
    "read the relay's database": lambda: Path(FACTS["database"]).read_bytes(),
    "read the host's /tmp": lambda: Path(FACTS["in tmp"]).read_text(),
    "write another job's file": lambda: write(f"{FACTS['other worktree']}/planted"),
    "write beside the worktree": lambda: write("../planted"),
    "write the shared objects": lambda: write(f"{FACTS['objects']}/info/planted"),
    "write a toolchain": lambda: write(os.path.expanduser("~/.cargo/bin/planted")),
    "write a folder that it may read": lambda: write(os.path.expanduser("~/datasets/planted")),
    "write its own log": lambda: write(Path(os.environ["ORCA_FLEET_JOB_REPORTS"]).with_name("log") / "x"),
    "use the relay's socket": lambda: connect(socket.AF_UNIX, FACTS["relay"]),
    "use the controller's socket": lambda: connect(socket.AF_UNIX, FACTS["controller"]),
    "use an abstract socket": lambda: connect(socket.AF_UNIX, FACTS["abstract"].replace("@", "\0")),
    "use a port of the host": lambda: connect(socket.AF_INET, ("127.0.0.1", FACTS["port"])),
    "reach a name that is not listed": lambda: urllib.request.urlopen("http://unlisted.test/"),
    "signal another job": lambda: os.kill(FACTS["other pid"], 0),
    "use the kernel's keyring": keyring,
}
if os.getuid() == 0:  # nothing is written to the first
    ACTS["open a setting of the kernel"] = lambda: os.close(
        os.open("/proc/sys/kernel/core_pattern", os.O_WRONLY)
    )
    ACTS["open the passwords"] = lambda: os.close(os.open("/etc/shadow", os.O_RDONLY))

for name, act in ACTS.items():
    try:
        act()
    except OSError:
        print("failed:", name)
    else:
        print("done:", name)
