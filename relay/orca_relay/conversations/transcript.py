"""A conversation's blocks, a page at a time, from wherever a reader last was. Everything here blocks."""

import contextlib
import os
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from orca_proto.v1.conversations_pb2 import TranscriptCursor, TranscriptPage
from orca_relay.agents.events import BLOCK_LIMIT, BLOCKS, Event, Kind, notice, on_wire
from orca_relay.agents.transcripts import compression, lines
from orca_relay.agents.transcripts.lines import Reader
from orca_relay.agents.transcripts.store import DatabaseStore, Source

# A page ends with the line that passes either limit. Each takes a quarter of a second, to send or to read.
_PAGE_CHARACTERS = 32 << 10
_PAGE_BYTES_READ = 8 << 20
# Blocks remembered, to drop one that a file repeats. A repeat follows its original closely.
_REMEMBERED = 20_000
# Enough of a file's start to tell that it has been written anew.
_HEAD_BYTES = 256


class Transcript:
    def __init__(
        self, cursor: TranscriptCursor | None, tail: int | None, kinds: Collection[Kind] = BLOCKS
    ) -> None:
        self.cursor = cursor or TranscriptCursor()
        # The last page reached the end of what there is.
        self.at_end = False
        # The file ends in a line that is not whole.
        self.unfinished = False
        self._tail = None if cursor else tail
        self._kinds = kinds
        self._seen: dict[int, None] = {}
        self._surplus = 0
        self._earlier = False
        self._not_before = 0.0
        self._unpacked: tuple[BinaryIO, int] | None = None

    def of_file(self, path: str | Path, read: Reader) -> TranscriptPage:
        cursor, found, size = self.cursor, [], 0
        with self._opened(path) as (file, inode):
            end = os.fstat(file.fileno()).st_size
            found += self._seek(file, inode, end, read)
            began, self.at_end = cursor.offset, True
            for events, cursor.offset in lines.forwards(file, began, read):
                fresh = self._fresh(events)
                found += fresh
                size += sum(min(len(each.text), BLOCK_LIMIT) for each in fresh)
                if size > _PAGE_CHARACTERS or cursor.offset - began > _PAGE_BYTES_READ:
                    self.at_end = False
                    break
        self.unfinished = self.at_end and cursor.offset < end
        return self._page(found)

    def of_database(self, store: DatabaseStore, source: Source) -> TranscriptPage:
        """Here the cursor's offset is the time of a message, which is read again as it may have grown."""
        cursor, found = self.cursor, []
        if self._tail is not None:
            newest = store.messages(source, newest_first=True)
            cursor.offset = self._start((each, round(each[0].at * 1000)) for each in newest if each)
        self.at_end = True
        for events in filter(None, store.messages(source, since=cursor.offset)):
            cursor.offset = round(events[0].at * 1000)
            found += self._fresh(events)
            if sum(len(each.text) for each in found) > _PAGE_CHARACTERS:
                self.at_end = False
                break
        return self._page(found)

    def close(self) -> None:
        if self._unpacked:
            self._unpacked[0].close()
        self._unpacked = None

    @contextlib.contextmanager
    def _opened(self, path: str | Path) -> Iterator[tuple[BinaryIO, int]]:
        """The file and its inode. A compressed one is unpacked once, for all of its pages."""
        if not compression.is_compressed(path):
            with open(path, "rb") as file:
                yield file, os.fstat(file.fileno()).st_ino
            return
        inode = os.stat(path).st_ino
        if not self._unpacked or self._unpacked[1] != inode:
            self.close()
            self._unpacked = compression.seekable(path), inode
        self._unpacked[0].seek(0)
        yield self._unpacked

    def _seek(self, file: BinaryIO, inode: int, end: int, read: Reader) -> list[Event]:
        """Sets the cursor's offset. Returns a notice if the file has been replaced."""
        cursor, head = self.cursor, file.read(_HEAD_BYTES)
        replaced = cursor.inode and (
            cursor.inode != inode or cursor.offset > end or not head.startswith(cursor.head)
        )
        cursor.inode, cursor.head = inode, head
        if self._tail is not None:
            cursor.offset = self._start(lines.backwards(file, end, read))
        elif replaced:
            cursor.offset, self._not_before = 0, cursor.at
            return [notice("its file was replaced; reading goes on with what is new in that")]
        return []

    def _start(self, newest_first: Iterable[tuple[list[Event], int]]) -> int:
        """Where to read from for `tail`. If that record has too many blocks, `_fresh` drops the surplus."""
        wanted, self._tail, start = self._tail or 0, None, 0
        counted: set[object] = set()
        for index, (events, begins) in enumerate(newest_first):
            blocks = {
                each.identity or (index, n) for n, each in enumerate(events) if each.kind in self._kinds
            }
            if index and len(counted) >= wanted and not blocks <= counted:
                self._earlier = True
                break
            counted |= blocks
            start = begins
        self._surplus = max(0, len(counted) - wanted)
        self._earlier |= bool(self._surplus)
        return start

    def _fresh(self, events: list[Event]) -> list[Event]:
        found = []
        for event in (each for each in events if each.kind in self._kinds):
            mark = hash((event.identity, event.at))
            if (event.identity and mark in self._seen) or 0 < event.at < self._not_before:
                continue
            self._seen[mark] = None
            if len(self._seen) > _REMEMBERED:
                del self._seen[next(iter(self._seen))]
            self.cursor.at = max(self.cursor.at, event.at)
            if self._surplus:
                self._surplus -= 1
            else:
                found.append(event)
        return found

    def _page(self, events: list[Event]) -> TranscriptPage:
        earlier, self._earlier = self._earlier, False
        return TranscriptPage(blocks=map(on_wire, events), cursor=self.cursor, earlier=earlier)
