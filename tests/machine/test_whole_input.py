"""A program gets all of its input, even if the process that started it dies at once."""

import os
import signal
import subprocess
import sys

import pytest

from orca_machine import programs
from tests.lab.waiting import eventually

# It dies once it has started the program whose last argument is "-".
_DYING = """
import asyncio, os, signal, subprocess, sys

class Popen(subprocess.Popen):
    def __init__(self, argv, **options):
        super().__init__(argv, **options)
        if argv[-1] == "-":
            os.kill(os.getpid(), signal.SIGKILL)

subprocess.Popen = Popen
data, argv = sys.stdin.buffer.read(), ["sh", "-c", "cat >part && mv part got", "-"]
"""
_STARTS = {
    "run": "from orca_machine import programs; asyncio.run(programs.run(argv, stdin=data))",
    "run with no memfd": "vars(os).pop('memfd_create', None)\n"
    "from orca_machine import programs; asyncio.run(programs.run(argv, stdin=data))",
    "crontab": "from orca_relay.admin import autostart; autostart._run(*argv, data=data)",
    "alert": "from orca_relay.alerts import delivery; asyncio.run(delivery._run(argv, data, os.environ))",
}


@pytest.mark.parametrize(
    ("start", "size"),
    [("run", 100), ("run", 3 << 20), ("run with no memfd", 3 << 20), ("crontab", 100), ("alert", 100)],
)
def test_a_program_gets_all_of_its_input_when_its_starter_is_killed(tmp_path, start, size):
    data, env = os.urandom(size), {"PATH": os.environ["PATH"], "HOME": str(tmp_path)}
    argv = [sys.executable, "-c", _DYING + _STARTS[start]]

    assert subprocess.run(argv, input=data, cwd=tmp_path, env=env).returncode == -signal.SIGKILL

    eventually((tmp_path / "got").exists)
    assert (tmp_path / "got").read_bytes() == data


@pytest.mark.parametrize("size", [0, 100, 3 << 20])
def test_input_needs_no_room_on_a_disk_and_leaves_nothing_open(monkeypatch, size):
    """`rm` gives git input, and has to work when the disk is full."""
    if size > 100 and not hasattr(os, "memfd_create"):
        size = 4096
    monkeypatch.setattr("tempfile.tempdir", "/dev/null/nowhere")
    data = os.urandom(size)

    with programs.whole_input(data) as given:
        assert subprocess.run(["cat"], stdin=given, capture_output=True).stdout == data

    with pytest.raises(OSError, match="Bad file descriptor"):
        os.fstat(given)
