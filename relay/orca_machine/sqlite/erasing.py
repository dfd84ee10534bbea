"""What has been deleted from one of our SQLite files must not be left in its bytes.

- `secure_delete` has SQLite zero what it frees. Most builds have it off.
- The journal is kept for its space, and holds the old pages of a commit. So it is zeroed after each.
- SQLite leaves the odd copy of a row behind when it moves rows between pages, and earlier versions of ours
  left all that they freed. Only a rewrite of the file takes those, so a removal asks for one.
"""

import contextlib
import logging
import sqlite3
from pathlib import Path

log = logging.getLogger(__name__)

# Room for any ordinary commit on a full disk. A larger journal is cut back to this.
_JOURNAL_BYTES = 4 << 20
# More than a page, so a block that is all zeroes lies past the last page that was written.
_BLOCK = 16 << 10
# While they are not zero, SQLite needs the journal to roll a commit back.
_MAGIC_BYTES = 8


def prepare(connection: sqlite3.Connection) -> None:
    connection.execute("PRAGMA secure_delete = ON")
    connection.execute(f"PRAGMA journal_size_limit = {_JOURNAL_BYTES}")


class Eraser:
    """For the one thread that writes to the database, between its transactions. Nothing here fails."""

    def __init__(self, database: Path) -> None:
        self._journal = database.with_name(f"{database.name}-journal")
        # Exists while the database holds no deleted data. Removing a marker works even on a full disk.
        self._clean = database.with_suffix(".clean")

    def zero_journal(self, *, whole: bool = False) -> None:
        """`whole` is for a start, as a crash may have left it zeroed in part."""
        with contextlib.suppress(OSError), self._journal.open("r+b", buffering=0) as journal:
            if any(journal.read(_MAGIC_BYTES)):
                return
            journal.seek(0)
            while block := journal.read(_BLOCK):
                if block != (zeroes := bytes(len(block))):
                    journal.seek(-len(block), 1)
                    journal.write(zeroes)
                elif not whole:
                    break

    def ask_for_rewrite(self) -> None:
        with contextlib.suppress(OSError):
            self._clean.unlink()

    def rewrite_if_asked(self, connection: sqlite3.Connection) -> None:
        if not self._clean.exists():
            try:
                connection.execute("VACUUM")
                self._clean.touch()
            except (OSError, sqlite3.Error) as error:
                log.warning("the database could not be rewritten, and is tried again later: %s", error)
            self.zero_journal()
