"""Codex may replace an old rollout with NAME.jsonl.zst, and unpacks it to go on. Everything here blocks."""

import contextlib
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, cast

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

SUFFIX = ".zst"


def is_compressed(path: str | Path) -> bool:
    return str(path).endswith(f".jsonl{SUFFIX}")


@contextlib.contextmanager
def opened(path: str | Path) -> Iterator[BinaryIO]:
    """For reading forwards. A compressed file that is damaged or cut short raises OSError."""
    try:
        with zstd.open(path) if is_compressed(path) else open(path, "rb") as file:
            yield cast(BinaryIO, file)
    except (zstd.ZstdError, EOFError) as error:
        raise OSError(f"{path} cannot be unpacked: {error}") from None


def seekable(path: str | Path) -> BinaryIO:
    """For reading backwards too. Each step back in a compressed file would start from its beginning."""
    if not is_compressed(path):
        return open(path, "rb")
    with contextlib.ExitStack() as undo, opened(path) as packed:
        copy = undo.enter_context(tempfile.TemporaryFile())
        shutil.copyfileobj(packed, copy)
        copy.seek(0)
        undo.pop_all()
    return copy
