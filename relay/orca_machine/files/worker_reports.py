"""The folder through which a worker reports. Unlike a socket, a file works from an agent's sandbox, and
while the relay is down. Each dispatch has its own folder, so a report cannot count for another.

done            "ok" or "failed", a line break, and the summary. Only the first is kept.
heartbeat       touched
ask-KEY         a question, and once it has been answered, reply-KEY. KEY is from its text.
read-KEY        `worker ask` has printed that reply
escalate-KEY    something that a person should know
open            from the relay, for as long as the dispatch lasts
"""

import hashlib
import io
import os
from pathlib import Path
from typing import NamedTuple

from orca_machine.files import atomic, deleting, no_links
from orca_proto.task_states import SUMMARY_LIMIT

# A worker that has asked and escalated this often is stuck.
MOST_NOTES = 100


class Done(NamedTuple):
    failed: bool
    summary: str


class Reports:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @property
    def is_open(self) -> bool:
        return (self.folder / "open").exists()

    def open(self) -> None:
        """Deletes the reports of any earlier dispatch."""
        self.folder.mkdir(0o700, parents=True, exist_ok=True)
        for earlier in self.folder.iterdir():
            if earlier.is_dir() and not earlier.is_symlink():
                deleting.delete(earlier)
            else:
                earlier.unlink()
        self.reopen()

    def reopen(self) -> None:
        """For a worker that has been sent back to work. Its questions and their replies stay."""
        no_links.remove(self.folder, self.folder / "done")
        no_links.append(self.folder, self.folder / "open", b"")

    def copy_to(self, folder: Path) -> None:
        """For a job that takes over. A link stays a link."""
        folder.parent.mkdir(0o700, exist_ok=True)
        if self.folder.is_symlink():
            atomic.symlink(folder, self.folder.readlink())
        elif self.folder.exists():
            folder.mkdir(0o700, exist_ok=True)
            for name in os.listdir(self.folder):
                if (text := self.get(name)) is not None:
                    atomic.write(folder / name, text.encode())
                    os.utime(folder / name, ns=(self._written_at(name),) * 2)

    def close(self) -> None:
        no_links.remove(self.folder, self.folder / "open")

    def put(self, name: str, text: str, *, replace: bool = False) -> bool:
        """On disk when it returns. False if there was one of that name, which stays unless `replace`."""
        try:
            atomic.write(self.folder / name, text.encode(errors="replace"), flush=True, replace=replace)
        except FileExistsError:
            return False
        return True

    def get(self, name: str) -> str | None:
        try:
            with io.TextIOWrapper(
                no_links.opened(self.folder, self.folder / name), "utf-8", "replace"
            ) as file:
                return file.read(SUMMARY_LIMIT + len("failed\n"))
        except OSError:
            return None

    def note(self, kind: str, text: str) -> str:
        """Returns its name. The same text again is the same note."""
        name = f"{kind}-{hashlib.sha256(os.fsencode(text)).hexdigest()[:12]}"
        self.put(name, text)
        return name

    def notes(self) -> list[str]:
        """Their names, the oldest first."""
        names = [path.name for kind in ("ask", "escalate") for path in self.folder.glob(f"{kind}-{'?' * 12}")]
        return sorted(sorted(filter(str.isascii, names))[:MOST_NOTES], key=self._written_at)

    def _written_at(self, name: str) -> int:
        try:
            return (self.folder / name).stat().st_mtime_ns
        except OSError:
            return 0

    def report_done(self, done: Done) -> bool:
        return self.put("done", f"{'failed' if done.failed else 'ok'}\n{done.summary}")

    def done(self) -> Done | None:
        outcome, _, summary = (self.get("done") or "").partition("\n")
        return Done(outcome != "ok", summary) if outcome else None

    def beat(self) -> None:
        (self.folder / "heartbeat").touch()

    def last_change(self) -> tuple[int, int]:
        """Differs once anything has been reported."""
        try:
            heartbeat = self.folder / "heartbeat"
            return self.folder.stat().st_mtime_ns, heartbeat.stat().st_mtime_ns if heartbeat.exists() else 0
        except OSError:
            return 0, 0


def reply_to(note: str) -> str:
    return f"reply-{note.partition('-')[2]}"


def receipt_for(note: str) -> str:
    return f"read-{note.partition('-')[2]}"
