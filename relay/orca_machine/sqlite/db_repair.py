"""Detecting damage to one of our SQLite files, and rebuilding it from what can still be read.

- The damaged file is only ever renamed, and not before its successor is whole on disk. A crash at any point
  leaves something that the next start finishes.
- Tables that depend on each other are taken whole or not at all: half a queue could run a task twice.
- Only what SQLite calls corrupt counts as damage. A full disk, a lock or a permission moves nothing.
"""

import contextlib
import logging
import sqlite3
import tempfile
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from google.protobuf.message import DecodeError, Message

from orca_machine.files import atomic
from orca_machine.sqlite.row_backups import BackedUp, Row, RowBackups, rows_of
from orca_proto.errors import Code, FleetError

log = logging.getLogger(__name__)

_ASIDE = "damaged-"
_NOTE = "note.txt"
# SQLITE_ERROR is "unsupported file format", or a table that has gone.
_UNREADABLE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)
# A header whose write version is above 2 makes a file read-only for good.
_WRITE_VERSION = slice(18, 19)


@dataclass(frozen=True)
class Layout:
    # Whose database it is, for messages.
    owner: str
    # The table that holds the owner's id.
    identity: str
    backed_up: Mapping[str, BackedUp]
    # Tables that depend on each other.
    together: Sequence[str]
    # By table: the column that holds a message, which SQLite's own check does not look into.
    messages: Mapping[str, tuple[str, type[Message]]]
    # By table: what a person misses if it is lost.
    losses: Mapping[str, str]
    # The tables and columns that this file should have; none if it is of a version that may differ.
    expected: Callable[[sqlite3.Connection], Mapping[str, Sequence[str]]]
    # Makes an empty database of today's version.
    create: Callable[[Path], None]
    # Makes the recovered rows consistent, given the damaged tables. Returns sentences for the note.
    reconcile: Callable[[sqlite3.Connection, set[str]], list[str]]


def may_be_full(error: BaseException | None) -> bool:
    """SQLite says "full" only of a write's ENOSPC. A quota, or NFS at the sync, gives an I/O error."""
    codes = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_WRITE, sqlite3.SQLITE_IOERR_FSYNC)
    return getattr(error, "sqlite_errorcode", None) in codes


def is_damage(error: BaseException) -> bool:
    """Whether an error from an open database means that its file is damaged or has been replaced."""
    code = getattr(error, "sqlite_errorcode", 0)
    primary = code & 0xFF
    return (
        primary in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB) or code == sqlite3.SQLITE_READONLY_DBMOVED
    )


def notes(folder: Path) -> list[str]:
    """The notices of past repairs, which are shown until a person deletes the damaged file's folder."""
    found = []
    for note in sorted(folder.glob(f"{_ASIDE}*/{_NOTE}")):
        with contextlib.suppress(OSError):
            found.append(note.read_text(errors="replace").strip())
    return found


def skip_ahead(database: sqlite3.Connection, table: str) -> None:
    """Moves the table's ids past any that a peer remembers. They never grow as fast as one a microsecond."""
    database.execute("DELETE FROM sqlite_sequence WHERE name = ?", [table])
    database.execute("INSERT INTO sqlite_sequence VALUES (?, ?)", [table, time.time_ns() // 1000])


def repair(path: Path, layout: Layout) -> str | None:
    """Comes before the file is opened, under its owner's lock. Returns the note, if it was damaged."""
    draft, successor = path.with_suffix(".mending"), path.with_suffix(".mended")
    if successor.exists() and not path.exists():
        successor.rename(path)
    try:
        if not (cause := find_damage(path, layout)):
            return None
        for leftover in (draft, _journal(draft)):
            leftover.unlink(missing_ok=True)
        layout.create(draft)
        remarks = _refill(draft, path, layout)
        _journal(draft).unlink(missing_ok=True)
        draft.rename(successor)
        stamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        aside = Path(tempfile.mkdtemp(prefix=f"{_ASIDE}{stamp}-", dir=path.parent))
        opening = f"{layout.owner}'s database was damaged ({cause}), and has been rebuilt."
        closing = f"The damaged one is in {aside}; delete that folder to end this notice."
        note = " ".join([opening, *remarks, closing])
        atomic.write(aside / _NOTE, f"{note}\n".encode(errors="backslashreplace"), mode=0o600, flush=True)
        for file in (_journal(path), path):
            with contextlib.suppress(FileNotFoundError):
                file.rename(aside / file.name)
        successor.rename(path)
    except (OSError, sqlite3.Error) as error:
        raise FleetError(
            Code.FAILED, f"the database {path} cannot be checked or rebuilt: {error}", "Nothing was deleted."
        ) from None
    log.error("%s", note)
    return note


def _journal(path: Path) -> Path:
    return path.with_name(f"{path.name}-journal")


@contextlib.contextmanager
def _opened(path: Path, mode: str) -> Iterator[sqlite3.Connection]:
    with contextlib.closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode={mode}", uri=True)) as database:
        database.execute("PRAGMA cell_size_check = ON")
        yield database


def _fault(error: Exception) -> str:
    """Describes damage, and raises any other error. Python's error for invalid UTF-8 has no code."""
    if getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF not in _UNREADABLE:
        raise error
    return str(error) if hasattr(error, "sqlite_errorcode") else "a row cannot be read"


def seems_sound(path: Path, layout: Layout, skipped: Collection[str]) -> bool:
    """A quicker check, which leaves out those tables and the messages in rows."""
    with contextlib.suppress(OSError, sqlite3.Error, UnicodeDecodeError), _opened(path, "rw") as database:
        present, expected = tables_of(database), layout.expected(database)
        checks = (f"PRAGMA integrity_check({table})" for table in present if table not in skipped)
        return (
            bool(expected)
            and _has_all(present, expected)
            and all(database.execute(check).fetchone() == ("ok",) for check in checks)
        )
    return False


def _has_all(present: Mapping[str, Sequence[str]], expected: Mapping[str, Sequence[str]]) -> bool:
    return all(set(columns) <= set(present.get(table, ())) for table, columns in expected.items())


def find_damage(path: Path, layout: Layout) -> str | None:
    had_identity = bool(RowBackups(path, layout.backed_up).rows(layout.identity))
    if not path.exists() or not path.stat().st_size:  # which SQLite takes for a new database
        return "it is empty or missing" if had_identity else None
    with path.open("rb") as file:
        write_version = file.read(100)[_WRITE_VERSION]
    try:
        # For writing, so that SQLite can roll back what a crash left half done.
        with _opened(path, "rw") as database:
            if database.execute("PRAGMA integrity_check(1)").fetchone() != ("ok",) or write_version > b"\2":
                return "it fails SQLite's integrity check"
            present = tables_of(database)
            if not present and not had_identity:
                return None  # its first start was cut short
            expected = layout.expected(database)
            if not _has_all(present, expected):
                return "a table or a column has gone"
            for table in expected.keys() & {*layout.messages, *layout.backed_up}:
                for row in rows_of(database.execute(f"SELECT * FROM {table}")):
                    if not _parses(row, table, layout):
                        return f"a row of {table} cannot be read"
    except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
        return _fault(error)
    return None


def tables_of(database: sqlite3.Connection) -> dict[str, list[str]]:
    query = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%'"
    columns = "SELECT name FROM pragma_table_info(?)"
    return {
        table: [name for (name,) in database.execute(columns, [table])]
        for (table,) in database.execute(query).fetchall()
    }


def _parses(row: Row, table: str, layout: Layout) -> bool:
    if table in layout.messages:
        column, kind = layout.messages[table]
        try:
            kind.FromString(row[column])
        except (DecodeError, TypeError):
            return False
    return True


def _read(path: Path, table: str, columns: list[str], layout: Layout) -> tuple[list[Row], bool]:
    """The rows that can be read, and whether those are all."""
    if not path.exists():
        return [], False
    rows = []
    try:
        with _opened(path, "ro") as database:
            database.execute("PRAGMA writable_schema = ON")  # lets a file that was cut short be read
            for values in database.execute(f"SELECT {', '.join(columns)} FROM {table} NOT INDEXED"):
                rows.append(dict(zip(columns, values, strict=True)))
            # Before 3.33 this checks the whole file, so nothing in a damaged one counts as whole.
            whole = database.execute(f"PRAGMA integrity_check({table})").fetchone() == ("ok",)
    except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
        _fault(error)
        whole = False
    sound = [row for row in rows if _parses(row, table, layout)]
    return sound, whole and len(sound) == len(rows)


def _refill(draft: Path, path: Path, layout: Layout) -> list[str]:
    backups = RowBackups(path, layout.backed_up)
    with _opened(draft, "rw") as database, database:
        tables = tables_of(database)
        tables.pop("alembic_version", None)
        found = {table: _read(path, table, columns, layout) for table, columns in tables.items()}
        broken = {table for table, (_, whole) in found.items() if not whole}
        if not broken.isdisjoint(layout.together):
            broken.update(layout.together)
        for table, columns in tables.items():
            rows = found[table][0]
            if table in broken and table in layout.together:
                rows = []
            elif table in broken and table in layout.backed_up:
                rows = backups.rows(table) or rows
            if rows:
                database.execute(f"DELETE FROM {table}")  # `create` has put a new id in the identity table
            for row in rows:
                known = [column for column in columns if column in row]
                with contextlib.suppress(sqlite3.IntegrityError):
                    database.execute(
                        f"INSERT INTO {table} ({', '.join(known)}) VALUES ({', '.join('?' * len(known))})",
                        [row[column] for column in known],
                    )
        lost = [words for table, words in layout.losses.items() if table in broken]
        remarks = [f"These may be lost: {'; '.join(lost)}."] if lost else []
        return remarks + layout.reconcile(database, broken)
