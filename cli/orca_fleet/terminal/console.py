"""The user's terminal in raw mode, and putting it back as it was."""

import contextlib
import os
import re
import select
import sys
import termios
import tty
from collections.abc import Iterator

from orca_proto import keys, modes
from orca_proto.errors import Code, FleetError
from orca_proto.names import printable

# What a person may type when an agent asks for permission, and whether it allows that.
ALLOWS = {"allow": True, "yes": True, "y": True, "deny": False, "no": False, "n": False}
_PUSH_TITLE, _POP_TITLE = b"\x1b[22;0t", b"\x1b[23;0t"
_INPUT_BYTES = 32 << 10
_CONTROL = 4  # among the modifiers that kitty's and xterm's protocols report, as their sum plus one
_LOCKS = (0, 64, 128, 192)  # Caps Lock and Num Lock
# In a fork of the standby, the process that the shell has started.
front_pid: int | None = None


def is_present() -> bool:
    return os.isatty(0) and os.isatty(1)


def was_typed() -> bool:
    """An interactive shell gives each command line a process group. A script's commands share its own."""
    pid = front_pid or os.getpid()
    return os.getpgid(pid) == pid


def size() -> tuple[int, int] | None:
    with contextlib.suppress(OSError):
        columns, rows = os.get_terminal_size(1)
        return (columns, rows) if columns and rows else None
    return None


def detach_pattern(name: str) -> re.Pattern[bytes]:
    """The key as a byte, under the kitty keyboard protocol, and under xterm's modifyOtherKeys."""
    letter = keys.control_letter(name)
    if letter is None or letter in "[im":
        raise FleetError(
            Code.BAD_INPUT,
            f"{name!r} cannot be one of our keys",
            "Use a control key such as ctrl-] or ctrl-q, but not Esc, Tab or Enter.",
        )
    code = ord(letter)
    held = b"|".join(b"%d" % (1 + _CONTROL + lock) for lock in _LOCKS)
    kitty = rb"\x1b\[%d(?::\d*)*;(?:%s)(?::[12])?(?:;[\d:]*)?u" % (code, held)
    return re.compile(b"|".join([re.escape(keys.encode(name)), kitty, rb"\x1b\[27;5;%d~" % code]))


class OutputError(OSError):
    """Our output could not be written, for any reason but a broken pipe."""


def write(data: bytes, descriptor: int = 1) -> None:
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(descriptor, rest) :]
        except BlockingIOError:  # some other program left the terminal non-blocking
            select.select([], [descriptor], [])
        except BrokenPipeError:
            raise
        except OSError as error:
            raise OutputError(error.errno, error.strerror) from None


async def read_input() -> bytes:
    """The next of stdin, or nothing at its end, without blocking the loop.

    Only select can wait for every kind of input. epoll refuses a file; kqueue refuses /dev/null and
    /dev/tty, and never reports the end of a file.
    """
    import asyncio

    if not select.select([0], [], [], 0)[0]:
        cancelled, cancel = os.pipe()
        try:
            await asyncio.to_thread(_wait_for_input, cancelled)
        finally:
            os.close(cancel)
    return os.read(0, _INPUT_BYTES)


def _wait_for_input(cancelled: int) -> None:
    try:
        select.select([0, cancelled], [], [])
    finally:
        os.close(cancelled)


async def ask(question: str, echo: bool) -> str | None:
    """A line from the person at the terminal. None if they end the input instead."""
    before = termios.tcgetattr(0)
    hidden = [*before[:3], before[3] & ~termios.ECHO | termios.ECHONL, *before[4:]]
    termios.tcsetattr(0, termios.TCSANOW, before if echo else hidden)
    try:
        write(printable(question).encode(), 2)
        line = await read_input()
    finally:
        termios.tcsetattr(0, termios.TCSANOW, before)
    return line.decode(errors="replace").removesuffix("\n") if line else None


def banner(text: str, columns: int, row: int = 0) -> bytes:
    """What covers a row with a message, and leaves the cursor where it was."""
    line = " ".join(printable(f"orca-fleet: {text}").split())[:columns].ljust(columns)
    start = modes.CANCEL + b"\x1b7\x1b[?6l\x1b[%dH" % (row + 1) + modes.PLAIN_PEN
    return start + b"\x1b[7m" + line.encode() + b"\x1b[0m\x1b8"


def _open_by_its_own_name() -> None:
    """`xargs -o` gives us /dev/tty as stdin, which kqueue refuses."""
    if sys.platform == "darwin" and os.ttyname(0) == "/dev/tty":
        terminal = os.open(os.ttyname(1), os.O_RDWR | os.O_NOCTTY)
        os.dup2(terminal, 0)
        os.close(terminal)


@contextlib.contextmanager
def raw(ending: bytes = b"\r\n\x1b[J") -> Iterator[None]:
    """By default it ends on a new, empty line below what was shown."""
    _open_by_its_own_name()
    before = termios.tcgetattr(0)
    tty.setraw(0, termios.TCSANOW)
    try:
        write(_PUSH_TITLE)
        yield
    finally:
        # Both fail once the terminal has gone. Flushing drops mouse reports that were already on their way.
        with contextlib.suppress(OSError):
            write(modes.RESET + modes.END_UPDATE + _POP_TITLE + ending)
        with contextlib.suppress(termios.error):
            termios.tcsetattr(0, termios.TCSAFLUSH, before)
