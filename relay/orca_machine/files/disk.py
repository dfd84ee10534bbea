"""Getting what was written onto the disk. Holders import this, so it needs the standard library alone."""

import errno
import fcntl
import os
import sys


def flush(descriptor: int) -> None:
    """On macOS, fsync leaves the data in the drive's cache, which a power cut empties."""
    if sys.platform == "darwin":
        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
        except OSError as error:
            if error.errno not in (errno.ENOTSUP, errno.ENOTTY, errno.EINVAL):  # as on a network share
                raise
    os.fsync(descriptor)  # noqa: TID251


def flush_file_system(path: str | os.PathLike[str]) -> None:
    """All that has been written to the file system that holds `path`. Git does not wait for the disk."""
    if sys.platform != "linux":
        os.sync()
        return
    import ctypes

    descriptor = os.open(path, os.O_RDONLY)
    try:
        # Its result would also tell of other programs' failed writes.
        ctypes.CDLL(None).syncfs(descriptor)
    finally:
        os.close(descriptor)


def flush_path(path: str | os.PathLike[str]) -> None:
    """For a file or a folder."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        flush(descriptor)
    finally:
        os.close(descriptor)
