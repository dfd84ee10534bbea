"""Where an agent keeps the conversations of one login."""

import contextlib
import itertools
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from orca_proto.agent import Format
from orca_relay.agents.events import Kind, decoded, table, words
from orca_relay.agents.transcripts import compression
from orca_relay.agents.transcripts.lines import LINE_LIMIT, Reader, backwards
from orca_relay.conversations.formats import claude, codex, gemini, opencode

READERS: dict[Format, Reader] = {
    Format.CLAUDE: claude.read,
    Format.CODEX: codex.read,
    Format.GEMINI: gemini.read,
}

# The variable that moves its files; where that points when unset, under the home folder; and the way on.
_HOMES = {
    Format.CLAUDE: ("CLAUDE_CONFIG_DIR", ".claude", ""),
    Format.CODEX: ("CODEX_HOME", ".codex", ""),
    Format.GEMINI: ("GEMINI_CLI_HOME", "", ".gemini"),
    Format.OPENCODE: ("XDG_DATA_HOME", ".local/share", "opencode"),
}
_ROLLOUT = re.compile(r"rollout-.*-([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})\.jsonl(?:\.zst)?")
# How far back a file is read for its folder, which Claude Code's messages and Codex's turns name.
_FOLDER_LINES = 200
# Ids become file names and arguments.
CONVERSATION_ID = re.compile(r"\w[\w-]{0,127}", re.ASCII)


class Source(NamedTuple):
    """A file, or a session in a database."""

    path: str
    # Empty where only the file's first line tells.
    conversation: str
    size: int
    changed_at: float
    inode: int = 0
    # A subagent's, which counts towards the conversation.
    part: str = ""
    folder: str = ""

    @property
    def name(self) -> str:
        return self.path if self.inode else f"{self.path}#{self.part or self.conversation}"


def _entries(folder: str | Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as listing:
            return list(listing)
    except (FileNotFoundError, NotADirectoryError):
        return []


def _files(folder: str | Path) -> Iterator[os.DirEntry[str]]:
    """A compressed file counts only where there is no plain one beside it, as for Codex."""
    for entry in _entries(folder):
        if entry.name.endswith(".jsonl"):
            yield entry
        elif compression.is_compressed(entry.name):
            if not os.path.exists(entry.path.removesuffix(compression.SUFFIX)):
                yield entry
        elif entry.is_dir(follow_symlinks=False):
            yield from _files(entry.path)


def first_line(path: str | Path) -> dict[str, object]:
    with compression.opened(path) as file:
        return decoded(file.readline(LINE_LIMIT)) or {}


@dataclass(frozen=True)
class Shelf:
    format: Format
    home: Path

    @classmethod
    def of(cls, format: Format, env: Mapping[str, str]) -> "Shelf":
        variable, usual, inner = _HOMES[format]
        return cls(format, Path(env.get(variable) or Path(env.get("HOME") or Path.home(), usual), inner))

    def sources(self) -> Iterator[Source]:
        """Blocks. It opens no transcript, so that looking for what has changed is quick."""
        if self.format is Format.OPENCODE:
            yield from self._sessions()
        for entry, conversation, part in self._named():
            with contextlib.suppress(FileNotFoundError):
                facts = entry.stat()
                yield Source(entry.path, conversation, facts.st_size, facts.st_mtime, facts.st_ino, part)

    def identified(self, source: Source) -> Source:
        if self.format is not Format.GEMINI:
            return source
        marker = (
            self.home / "tmp" / Path(source.path).relative_to(self.home / "tmp").parts[0] / ".project_root"
        )
        folder = marker.read_text(errors="replace").strip() if marker.exists() else ""
        own = source.conversation or words(first_line(source.path).get("sessionId"))
        own = own or Path(source.path).stem.rpartition("-")[2]  # with no header, the id's start has to do
        return source._replace(conversation=own, folder=folder)

    def find(self, conversation: str) -> Source | None:
        return next(
            (each for each in self.starting_with(conversation) if each.conversation == conversation), None
        )

    def starting_with(self, start: str) -> list[Source]:
        """Blocks. Of several copies of a conversation, the one that was written last."""
        if not CONVERSATION_ID.fullmatch(start):
            return []
        likely = (
            self.identified(each)
            for each in self.sources()
            if not each.part
            and (
                each.conversation.startswith(start)
                or (not each.conversation and f"-{start[:8]}" in each.path)
            )
        )
        ordered = sorted(likely, key=lambda each: each.changed_at)
        return list(
            {each.conversation: each for each in ordered if each.conversation.startswith(start)}.values()
        )

    def folder_of(self, source: Source) -> str:
        """Blocks. Where the agent last worked."""
        if source.folder or self.format not in READERS:
            return source.folder
        with compression.seekable(source.path) as file:
            newest = itertools.islice(
                backwards(file, file.seek(0, os.SEEK_END), READERS[self.format]), _FOLDER_LINES
            )
            said = (each.text for events, _ in newest for each in events if each.kind is Kind.SESSION)
            return next(filter(None, said), "") or words(
                table(first_line(source.path).get("payload")).get("cwd")
            )

    def last_total(self, conversation: str) -> float:
        """Blocks. The cost that Claude Code has written down, from which a fork of it counts on."""
        if self.format is not Format.CLAUDE or not (source := self.find(conversation)):
            return 0.0
        with open(source.path, "rb") as file:
            newest = (each for events, _ in backwards(file, source.size, claude.read) for each in events)
            return next((each.cost or 0.0 for each in newest if each.kind is Kind.TOTAL), 0.0)

    def _named(self) -> Iterator[tuple[os.DirEntry[str], str, str]]:
        match self.format:
            case Format.CLAUDE:
                for project in _entries(self.home / "projects"):
                    for entry in _entries(project.path):
                        if entry.name.endswith(".jsonl"):
                            yield entry, entry.name.removesuffix(".jsonl"), ""
                        else:
                            yield from (
                                (each, entry.name, each.name) for each in _files(f"{entry.path}/subagents")
                            )
            case Format.CODEX:
                for folder in ("sessions", "archived_sessions"):
                    for entry in _files(self.home / folder):
                        if named := _ROLLOUT.fullmatch(entry.name):
                            yield entry, named[1], ""
            case Format.GEMINI:
                for project in _entries(self.home / "tmp"):
                    for entry in _entries(f"{project.path}/chats"):
                        if entry.name.endswith(".jsonl"):
                            yield entry, "", ""
                        else:
                            yield from ((each, entry.name, each.name) for each in _files(entry.path))

    def _sessions(self) -> Iterator[Source]:
        path = self.home / opencode.DATABASE
        for own, parent, folder, changed in opencode.sessions(path) if path.exists() else ():
            yield Source(str(path), parent or own, 0, changed / 1000, 0, own if parent else "", folder)
