"""This machine's clipboard: the image on it, and whether a job may have put a path there."""

import base64
import binascii
import contextlib
import os
import re
import shutil
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING

from orca_fleet.terminal import dropped
from orca_machine import programs

if TYPE_CHECKING:
    from orca_fleet.client.connection import Connection

_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_POWERSHELL = (
    "Add-Type -AssemblyName System.Windows.Forms, System.Drawing; "
    "$image = [Windows.Forms.Clipboard]::GetImage(); "
    "if ($image) { $png = New-Object IO.MemoryStream; $image.Save($png, [Drawing.Imaging.ImageFormat]::Png); "
    "[Convert]::ToBase64String($png.ToArray()) }"
)
# By then the person has copied something else.
_WRITTEN_SECONDS = 86400.0
# An OSC, with enough of its text to tell how a path begins. Terminals skip control characters in one.
_OSC_BYTES = 96
_OSC = re.compile(rb"\x1b[\x00-\x1a\x1c-\x1f\x7f]*(?:\Z|\]([^\x07\x1b]{0,%d}))" % _OSC_BYTES)
_CONTROLS = bytes([*range(32), 127])
# OSC 52, and what kitty and iTerm2 have beside it.
_WRITE = re.compile(rb"0*(?:52;(?P<rest>.*)|5522;|1337;Copy|50;Copy)", re.DOTALL)


async def image() -> bytes:
    """Empty if there is none, or no program to read it."""
    found = b""
    with contextlib.suppress(ValueError):  # the program printed something else
        if sys.platform == "darwin":
            printed = await _output("osascript", "-e", "the clipboard as \u00abclass PNGf\u00bb")
            found = bytes.fromhex(printed.decode().partition("PNGf")[2].strip("\u00bb\n"))
        elif shutil.which("wslpath") and shutil.which("powershell.exe"):
            options = ("-NoProfile", "-NonInteractive", "-Sta", "-Command")
            found = base64.b64decode(await _output("powershell.exe", *options, _POWERSHELL))
        elif os.environ.get("WAYLAND_DISPLAY") and shutil.which("wl-paste"):
            found = await _by_type(["wl-paste", "--no-newline", "--type"], ["wl-paste", "--list-types"])
        elif os.environ.get("DISPLAY"):
            xclip = ["xclip", "-selection", "clipboard", "-out", "-target"]
            found = await _by_type(xclip, [*xclip, "TARGETS"])
    return found if dropped.image_suffix(found) else b""


async def _by_type(read: list[str], list_types: list[str]) -> bytes:
    offered = (await _output(*list_types)).decode().split()
    kind = next((each for each in _TYPES if each in offered), None)
    return await _output(*read, kind) if kind else b""


async def _output(*argv: str) -> bytes:
    done = await programs.query(argv, None)
    return done.output if done and not done.status else b""


def _may_write_path(osc: bytes) -> bool:
    """For the start of an OSC's text. What is not understood counts as a path."""
    shown = osc.translate(None, _CONTROLS)
    if not shown:
        return len(osc) == _OSC_BYTES
    if not (found := _WRITE.match(shown)):
        return len(osc) == _OSC_BYTES and shown.isdigit()
    _, separator, encoded = (found["rest"] or b"").partition(b";")
    if encoded == b"?" or (separator and not encoded and len(osc) < _OSC_BYTES):
        return False
    try:
        text = base64.b64decode(encoded[: len(encoded) // 4 * 4], validate=True).decode(errors="ignore")
    except binascii.Error:
        return True
    visible = "".join(filter(str.isprintable, text)).strip()
    is_cut = len(osc) == _OSC_BYTES and len(visible) < len("'file:/")
    return is_cut or not visible or bool(dropped.START.match(visible))


class JobWrites:
    """Notes in a file that a job has put a path on the clipboard, as it may be pasted into any other job."""

    def __init__(self, connection: "Connection") -> None:
        self._connection = connection
        self._has_seen = False
        self._unfinished = b""

    @property
    def _mark(self) -> Path:
        return self._connection.paths.runtime / "clipboard-written"

    def watch(self, output: bytes) -> None:
        """For all that a job sends to the person's terminal."""
        output, self._unfinished = (self._unfinished + output).replace(b"\xc2\x9d", b"\x1b]"), b""
        for found in _OSC.finditer(output):
            text = found[1] or b""
            if found.end() == len(output) and len(text) < _OSC_BYTES:
                self._unfinished = b"\x1b" if found[1] is None else b"\x1b]" + text
            elif _may_write_path(text):
                self._has_seen = True
                with contextlib.suppress(OSError):
                    self._mark.touch(0o600)
        if output.endswith(b"\xc2") and not self._unfinished:
            self._unfinished = b"\xc2"

    def is_recent(self) -> bool:
        try:
            return time.time() - self._mark.stat().st_mtime < _WRITTEN_SECONDS
        except OSError:
            return self._has_seen
