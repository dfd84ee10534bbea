"""Which program would read what is typed into a job's terminal."""

import contextlib
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import psutil


def _foreground_group(pid: int) -> int:
    if sys.platform == "linux":
        return int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[5])
    return int(subprocess.run(["ps", "-o", "tpgid=", "-p", str(pid)], capture_output=True).stdout or 0)


def _stdin(pid: int) -> str:
    return os.readlink(f"/proc/{pid}/fd/0") if sys.platform == "linux" else ""


def reader(root: int) -> psutil.Process | None:
    """Blocks. The newest process in the foreground that has the terminal as its input."""
    found: list[tuple[float, int, psutil.Process]] = []
    with contextlib.suppress(psutil.Error, OSError):
        top = psutil.Process(root)
        group, terminal = _foreground_group(root), _stdin(root)
        for process in (top, *top.children(recursive=True)):
            with contextlib.suppress(psutil.Error, OSError):
                if os.getpgid(process.pid) == group and _stdin(process.pid) in (terminal, "/dev/tty"):
                    found.append((process.create_time(), len(found), process))
    return max(found)[2] if found else None


def other_program(root: int, agent_pid: int, names: Sequence[str]) -> str:
    """Blocks. The name of the program that has the terminal, if that is not the agent."""
    process = reader(root)
    if process is None or process.pid == agent_pid:
        return ""
    try:
        # An interpreter has the agent's name in its script's path, after its own options.
        words = [process.name(), *[word for word in process.cmdline() if not word.startswith("-")][:2]]
    except psutil.Error:
        return ""
    ours = {Path(name).name for name in names}
    return "" if any({Path(word).name, Path(word).stem} & ours for word in words) else words[0]
