"""Copying to the clipboard of the machine that the person sits at."""

import asyncio
import contextlib
import os
import shutil
import subprocess
import sys

from orca_machine import programs

_COPY_SECONDS = 5.0


def _program() -> tuple[list[str], str] | None:
    """The program that sets the clipboard, and the encoding that it reads."""
    if sys.platform == "darwin":
        return None if "SSH_CONNECTION" in os.environ else (["env", "LC_CTYPE=UTF-8", "pbcopy"], "utf-8")
    choices = [
        ("WSL_DISTRO_NAME", ["clip.exe"], "utf-16"),
        ("WAYLAND_DISPLAY", ["wl-copy"], "utf-8"),
        ("DISPLAY", ["xclip", "-selection", "clipboard"], "utf-8"),
    ]
    usable = ((argv, code) for name, argv, code in choices if os.environ.get(name) and shutil.which(argv[0]))
    return next(usable, None)


async def by_program(text: str) -> None:
    """For terminals that ignore the sequence for copying, such as Apple's and GNOME's."""
    if not (program := _program()):
        return
    argv, encoding = program

    def run() -> None:
        # It may leave a process that serves the clipboard, so it gets no pipe, and outlives our terminal.
        with programs.whole_input(text.encode(encoding)) as source:
            quiet = subprocess.DEVNULL
            subprocess.run(
                argv, stdin=source, stdout=quiet, stderr=quiet, start_new_session=True, timeout=_COPY_SECONDS
            )

    with contextlib.suppress(OSError, subprocess.TimeoutExpired):
        await asyncio.to_thread(run)
