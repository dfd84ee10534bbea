"""Files below a folder that a job can write, and that we must not be led out of. Everything here blocks.

`top` is trusted. Below it no link is followed, even one that is made meanwhile. What is not a plain file
counts as absent, as a pipe or a device would never finish being read.
"""

import contextlib
import errno
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

# A sparse file costs its maker nothing. Nothing that is read whole comes near this.
_MOST_BYTES = 64 << 20
# With O_PATH, which only Linux has, a folder need not be readable.
_FOLDER = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY
# What opening a link, a socket, or a path through a file fails with.
_NOT_PLAIN = (errno.ELOOP, errno.ENOTDIR, errno.ENXIO, errno.EISDIR)


def _absent(path: Path) -> FileNotFoundError:
    return FileNotFoundError(errno.ENOENT, "There is no plain file, or a link leads to it", str(path))


@contextlib.contextmanager
def _folder(top: Path, path: Path, *, make: bool = False) -> Iterator[int]:
    """With `make`, a link or a file that is in the way gives way to a folder."""
    if not path.is_relative_to(top) or ".." in path.parts:
        raise _absent(path)
    descriptor = os.open(top, _FOLDER)
    try:
        for name in path.relative_to(top).parts:
            if make:
                with contextlib.suppress(FileNotFoundError):
                    if not stat.S_ISDIR(os.lstat(name, dir_fd=descriptor).st_mode):
                        os.unlink(name, dir_fd=descriptor)
                with contextlib.suppress(FileExistsError):
                    os.mkdir(name, 0o700, dir_fd=descriptor)
            outer, descriptor = descriptor, os.open(name, _FOLDER | os.O_NOFOLLOW, dir_fd=descriptor)
            os.close(outer)
        yield descriptor
    finally:
        os.close(descriptor)


def _open(top: Path, path: Path, flags: int) -> int:
    try:
        with _folder(top, path.parent, make=bool(flags & os.O_CREAT)) as folder:
            descriptor = os.open(path.name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o666, dir_fd=folder)
    except OSError as error:
        if error.errno in _NOT_PLAIN:
            raise _absent(path) from None
        raise
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise _absent(path)
    return descriptor


def opened(top: Path, path: Path) -> BinaryIO:
    """For reading. Raises FileNotFoundError."""
    return open(_open(top, path, os.O_RDONLY), "rb")


def read(top: Path, path: Path) -> bytes:
    """Empty if it is absent."""
    with contextlib.suppress(FileNotFoundError), opened(top, path) as file:
        if (size := os.fstat(file.fileno()).st_size) > _MOST_BYTES:
            raise OSError(errno.EFBIG, os.strerror(errno.EFBIG), str(path))
        return file.read(size)
    return b""


def write(top: Path, path: Path, content: bytes, mode: int = 0o600) -> None:
    """In one step, and with its folders."""
    draft = f".{path.name}.{os.urandom(4).hex()}"
    with _folder(top, path.parent, make=True) as folder:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=folder), "wb") as file:
            file.write(content)
        os.replace(draft, path.name, src_dir_fd=folder, dst_dir_fd=folder)


def append(top: Path, path: Path, content: bytes) -> None:
    """Makes the file if there is none. It takes the place of a link or a pipe."""
    try:
        descriptor = _open(top, path, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    except FileNotFoundError:
        write(top, path, content)
        return
    with open(descriptor, "ab") as file:
        file.write(content)


@contextlib.contextmanager
def pinned(top: Path, folder: Path) -> Iterator[Path]:
    """On Linux: a path that stays that folder during the block, whatever takes its place."""
    with _folder(top, folder) as descriptor:
        yield Path(f"/proc/self/fd/{descriptor}")


def make_folder(top: Path, path: Path) -> None:
    with _folder(top, path, make=True):
        return


def remove(top: Path, path: Path) -> None:
    with contextlib.suppress(OSError), _folder(top, path.parent) as folder:
        os.unlink(path.name, dir_fd=folder)


def is_plain(top: Path, path: Path) -> bool:
    """Whether no link below `top` leads to it now. It need not exist."""
    if not path.is_relative_to(top):
        return False
    return Path(os.path.realpath(path)) == top.resolve() / path.relative_to(top)
