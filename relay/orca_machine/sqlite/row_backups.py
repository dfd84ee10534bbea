"""Backups of the few rows that nothing else could rebuild: one checksummed file each.

They follow the database by a moment, and are read only when it is damaged. So a failure to write one fails
nothing, and is made up for after a later commit.
"""

import contextlib
import hashlib
import os
import sqlite3
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from orca_machine.files import atomic

Row = dict[str, Any]
# About 10 ms of work, which is as long as a write may have to wait for a review.
_ROWS_A_STEP = 100


class BackedUp(NamedTuple):
    key: str
    # Whether a copy is worth a wait for the disk.
    synced: bool = True


def _name(key: object) -> str:
    return hashlib.sha256(str(key).encode()).hexdigest()[:32]


def rows_of(cursor: sqlite3.Cursor) -> list[Row]:
    names = [column[0] for column in cursor.description]
    return [dict(zip(names, values, strict=True)) for values in cursor]


class RowBackups:
    def __init__(self, database: Path, tables: Mapping[str, BackedUp]) -> None:
        self._folder = database.with_name("spares")
        self._tables = tables
        self._touched: set[tuple[str, object]] = set()

    def follow(self, connection: sqlite3.Connection) -> None:
        """Notes from now on which rows this connection changes."""
        connection.execute("PRAGMA temp_store = MEMORY")
        connection.create_function("touched", 2, lambda table, key: self._touched.add((table, key)))
        for table, (key, _) in self._tables.items():
            for change, row in (("INSERT", "NEW"), ("UPDATE", "NEW"), ("DELETE", "OLD")):
                connection.execute(
                    f"CREATE TEMP TRIGGER backup_{table}_{change} AFTER {change} ON main.{table} "
                    f"BEGIN SELECT touched('{table}', {row}.{key}); END"
                )

    def review(self, connection: sqlite3.Connection, tables: Iterable[str]) -> Iterator[None]:
        """Brings every backup up to date after a crash. The connection is free between its steps."""
        for table in tables:
            keys = [each for (each,) in connection.execute(f"SELECT {self._tables[table].key} FROM {table}")]
            wanted = set(map(_name, keys))
            for file in (self._folder / table).glob("*"):
                if file.name not in wanted:
                    file.unlink()
            for start in range(0, len(keys), _ROWS_A_STEP):
                self._touched |= {(table, each) for each in keys[start : start + _ROWS_A_STEP]}
                self.catch_up(connection)
                yield

    def catch_up(self, connection: sqlite3.Connection) -> None:
        """Backs up the rows that have changed. Call it between transactions."""
        for table, value in list(self._touched):
            key, synced = self._tables[table]
            query = f"SELECT rowid AS position, * FROM {table} WHERE {key} = ?"
            file = self._folder / table / _name(value)
            with contextlib.suppress(OSError, sqlite3.Error):
                if rows := rows_of(connection.execute(query, [value])):
                    data = msgspec.msgpack.encode(rows[0])
                    _keep(file, zlib.crc32(data).to_bytes(4) + data, synced=synced)
                else:
                    file.unlink(missing_ok=True)
                self._touched.remove((table, value))

    def rows(self, table: str) -> list[Row]:
        """The backups whose checksum matches, in the table's order."""
        stored = (file.read_bytes() for file in (self._folder / table).glob("[!.]*"))
        whole = (each[4:] for each in stored if each[4:] and zlib.crc32(each[4:]).to_bytes(4) == each[:4])
        return sorted(map(msgspec.msgpack.decode, whole), key=lambda row: row["position"])


def _keep(file: Path, content: bytes, *, synced: bool) -> None:
    if file.exists() and file.read_bytes() == content:
        return
    file.parent.mkdir(0o700, parents=True, exist_ok=True)
    if synced:
        atomic.write(file, content, mode=0o600, flush=True)
    else:
        # In place: ext4 writes out a file that replaces another. The checksum tells a torn copy.
        with open(os.open(file, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as copy:
            copy.write(content)
            copy.truncate()
