"""The local files in a pasted text. A terminal pastes the path of a file that is dropped on it."""

import os
import re
import shlex
import socket
import subprocess
from pathlib import Path
from urllib.parse import unquote_to_bytes, urlsplit

# Twenty long paths, escaped.
LONGEST = 32 << 10
# How a drop begins.
START = re.compile(r"""\s*(?:\$?['"])?(?:/|~/|file:/|[A-Za-z]:[\\/]|\\\\)""")
_WINDOWS = re.compile(r"[A-Za-z]:[\\/]|\\\\")
# wslpath only reads the table of mounts.
_WSLPATH_SECONDS = 2.0


def dropped_files(text: str) -> list[Path]:
    """The files, if the text is nothing but the full paths of files on this machine. Otherwise none.

    It takes backslash escapes, quotes and file:// URLs, and under WSL the paths of Windows.
    """
    if len(text) > LONGEST or "\0" in text or not START.match(text):
        return []
    for words in _readings(text.strip(" \t\r\n")):
        paths = []
        for word in words:
            if not (path := _local_file(word)):
                break
            paths.append(path)
        if words and len(paths) == len(words):
            return list(dict.fromkeys(paths))
    return []


def _readings(text: str) -> list[list[str]]:
    """As a shell reads it, as Windows quotes it, and unquoted with a path on each line."""
    try:
        as_shell = shlex.split(text)
    except ValueError:
        as_shell = []
    as_windows = [quoted or bare for quoted, bare in re.findall(r'"([^"]+)"|([^ \t\r\n]+)', text)]
    return [as_shell, as_windows, re.split(r"[\r\n]+", text)]


def _local_file(word: str) -> Path | None:
    if word.startswith("file:/"):
        word = _from_url(word)
    if _WINDOWS.match(word):
        word = _from_windows(word)
    word = os.path.expanduser(word) if word.startswith("~/") else word
    return Path(word) if word.startswith("/") and os.path.isfile(word) else None


def _from_url(url: str) -> str:
    try:
        parts = urlsplit(url)
    except ValueError:
        return ""
    if parts.netloc not in ("", "localhost", socket.gethostname()):
        return ""
    path = os.fsdecode(unquote_to_bytes(os.fsencode(parts.path)))
    return path[1:] if re.match(r"/[A-Za-z]:/", path) else path


def _from_windows(path: str) -> str:
    """Empty outside WSL, which has no wslpath."""
    try:
        done = subprocess.run(
            ["wslpath", "-u", path], stdin=subprocess.DEVNULL, capture_output=True, timeout=_WSLPATH_SECONDS
        )
    except (OSError, ValueError, subprocess.TimeoutExpired):
        return ""
    return "" if done.returncode else os.fsdecode(done.stdout).removesuffix("\n")
