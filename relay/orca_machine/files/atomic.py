"""Making a file or a link in one step, so that a reader sees the old one or the whole of the new one."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from orca_machine.files import disk


@contextlib.contextmanager
def _temporary(path: Path) -> Iterator[Path]:
    """A hidden name beside `path` that no other writer uses."""
    temporary = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        yield temporary
    finally:
        with contextlib.suppress(OSError):  # mostly because it has been renamed
            temporary.unlink()


def write(
    path: Path, content: bytes, *, mode: int | None = None, flush: bool = False, replace: bool = True
) -> None:
    """Without a `mode`, the umask decides. With `flush`, the content is on disk before it gets its name.

    Raises FileExistsError if the file exists and `replace` is false.
    """
    with _temporary(path) as temporary:
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        with open(os.open(temporary, flags, 0o666 if mode is None else 0o600), "wb") as file:
            file.write(content)
            if mode is not None:
                os.fchmod(file.fileno(), mode)
            if flush:
                file.flush()
                disk.flush(file.fileno())
        if replace:
            temporary.replace(path)
        else:
            os.link(temporary, path)


def write_if_changed(path: Path, content: bytes, mode: int = 0o600) -> None:
    """Also makes the file's folder."""
    if not path.exists() or path.read_bytes() != content:
        path.parent.mkdir(parents=True, exist_ok=True)
        write(path, content, mode=mode)


def symlink(path: Path, target: str | Path) -> None:
    with _temporary(path) as temporary:
        temporary.symlink_to(target)
        temporary.replace(path)


def remove_leftovers(folder: Path, name: str = "") -> None:
    """Deletes what a crash left of writes to `name`, or else every hidden file. Not beside another writer."""
    for temporary in folder.glob(f".{name}.*" if name else ".*"):
        with contextlib.suppress(OSError):
            temporary.unlink()
