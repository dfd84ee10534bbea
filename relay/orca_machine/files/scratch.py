"""A folder for the length of one piece of work."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def scratch_folder(prefix: str, inside: Path | None = None) -> Iterator[Path]:
    """Its removal never fails the work, nor hides the work's own error.

    Python 3.11.2's TemporaryDirectory recurses without end on a folder that it may not open.
    """
    folder = Path(tempfile.mkdtemp(prefix=prefix, dir=inside))
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
