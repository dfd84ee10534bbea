"""The local files in a pasted text. A terminal pastes the path of a file that is dropped on it."""

import os
import re
import shlex
import socket
import subprocess
from collections.abc import Sequence
from enum import Enum, auto
from pathlib import Path
from urllib.parse import unquote_to_bytes, urlsplit

from orca_proto.attachments import IMAGE_TYPES

# Twenty long paths, escaped.
LONGEST = 32 << 10
# How a drop begins.
START = re.compile(r"""\s*['"]?(?:/|~/|file:/|[A-Za-z]:[\\/]|\\\\)""")
_WINDOWS = re.compile(r"[A-Za-z]:[\\/]|\\\\")
# wslpath only reads the table of mounts.
_WSLPATH_SECONDS = 2.0
_IMAGE_STARTS = {
    ".png": rb"\x89PNG\r\n",
    ".jpg": rb"\xff\xd8\xff",
    ".gif": rb"GIF8[79]a",
    ".webp": rb"RIFF....WEBP",
}
_HEAD_BYTES = 12
# The host has such files too, and a path among them means the host's.
_SYSTEM = re.compile(
    r"(?:/private)?/(?:etc|usr|s?bin|lib\w*|opt|boot|dev|proc|sys|nix|snap|var/(?:log|lib))/"
)


class Consent(Enum):
    """Whether pasting the paths of files says that they may leave this machine."""

    GIVEN = auto()
    ASK = auto()
    NEVER = auto()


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


def image_suffix(content: bytes) -> str:
    """By how the content begins. Empty if it is no image that agents take."""
    return next(
        (suffix for suffix, start in _IMAGE_STARTS.items() if re.match(start, content, re.DOTALL)), ""
    )


def consent(files: Sequence[Path], *, to_agent: bool, may_be_planted: bool) -> Consent:
    """A pasted path may be meant as text, or may have been put on the clipboard by a job."""
    are_images = all(map(_is_image, files))
    if any(map(_is_hidden_or_the_systems, files)):
        return Consent.ASK if are_images else Consent.NEVER
    return Consent.GIVEN if are_images and to_agent and not may_be_planted else Consent.ASK


def _is_image(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return path.suffix.lower() in IMAGE_TYPES and bool(image_suffix(file.read(_HEAD_BYTES)))
    except OSError:
        return False


def _is_hidden_or_the_systems(path: Path) -> bool:
    """By its own path, or by the one that a link leads to."""
    return any(
        _SYSTEM.match(each) or "/." in each for each in (os.path.normpath(path), os.path.realpath(path))
    )
