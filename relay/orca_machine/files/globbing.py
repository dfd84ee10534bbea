"""Finding files where an incomplete answer would lose work.

`Path.glob` silently skips a folder that it may not read, and from Python 3.13 any that it cannot.
"""

import os
from fnmatch import fnmatchcase
from pathlib import Path


def glob(folder: Path, pattern: str) -> list[Path]:
    """As `Path.glob`, but only a folder that is not there counts as empty. `**` follows no link."""
    part, _, rest = pattern.partition("/")
    try:
        with os.scandir(folder) as scan:
            entries = list(scan)
    except (FileNotFoundError, NotADirectoryError):
        return []
    if part == "**":
        inner = [folder / each.name for each in entries if each.is_dir(follow_symlinks=False)]
        return [*glob(folder, rest), *(found for each in inner for found in glob(each, pattern))]
    matches = [folder / each.name for each in entries if fnmatchcase(each.name, part)]
    return [found for each in matches for found in glob(each, rest)] if rest else matches
