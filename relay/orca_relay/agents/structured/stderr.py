"""What an agent writes to standard error. On the protocol's pipe, it could land inside a long message."""

import contextlib
from pathlib import Path

from orca_relay.agents.events import Event, Kind
from orca_relay.agents.shown_text import line

FILE = "stderr"
# Read at once. A longer line is taken for several.
_READ_BYTES = 64 << 10
_SHOWN = 1000


def redirected(argv: list[str], folder: Path) -> list[str]:
    """Wraps the command, so that its standard error goes to a file in the job's folder."""
    (folder / FILE).touch(0o600)
    return ["/bin/sh", "-c", 'exec "$@" 2>>"$0"', str(folder / FILE), *argv]


def size(folder: Path) -> int:
    return (folder / FILE).stat().st_size if (folder / FILE).exists() else 0


def read(folder: Path, offset: int, *, final: bool) -> list[Event]:
    """The next lines, as notices with the offset after each as `data`. Half a line waits until `final`."""
    found: list[Event] = []
    with contextlib.suppress(FileNotFoundError), (folder / FILE).open("rb") as file:
        file.seek(offset)
        while file.tell() - offset < _READ_BYTES or not found:
            raw = file.readline(_READ_BYTES)
            if not raw or not (final or raw.endswith(b"\n") or len(raw) == _READ_BYTES):
                break
            if said := line(raw.decode(errors="replace"), _SHOWN):
                found.append(Event(Kind.NOTICE, said, "system", data=str(file.tell())))
    return found
