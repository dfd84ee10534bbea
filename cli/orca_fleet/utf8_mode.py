"""The program's text is UTF-8, whatever the locale says: its arguments, its files' names and its output."""

import os
import sys


def enter() -> None:
    """Python chooses as it starts, so the program starts again where that was another encoding."""
    if sys.getfilesystemencoding() != "utf-8":
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])
