"""A conversation's files as they travel. Their names are relative, and only the target says where they go.

Claude Code   ID.jsonl, and whatever is under ID/
Codex         sessions/YYYY/MM/DD/rollout-TIME-ID.jsonl, for it and for those that it was forked from
any agent     prompts/NAME, for the job's undelivered prompts

A compressed rollout travels unpacked. Everything here blocks.
"""

import os
import re
import shutil
from pathlib import Path

from orca_machine.files import disk, globbing
from orca_proto.agent import Format
from orca_proto.errors import Code, FleetError
from orca_relay.agents.delivery.prompt_store import PromptStore
from orca_relay.agents.transcripts import compression
from orca_relay.conversations.formats import claude, codex
from orca_relay.conversations.transcript_store import Shelf, first_line

MOVABLE = frozenset({Format.CLAUDE, Format.CODEX})
_NAME = re.compile(r"\w[\w.-]{0,200}(/\w[\w.-]{0,200}){0,8}", re.ASCII)
_ROLLOUT = re.compile(r"(sessions/\d{4}/\d\d/\d\d|archived_sessions)/rollout-[\w-]+\.jsonl")


def own_files(shelf: Shelf, conversation: str) -> dict[str, Path]:
    if not (source := shelf.find(conversation)):
        return {}
    main = Path(source.path)
    if shelf.format is Format.CODEX:
        return {str(main.relative_to(shelf.home)): main}
    inner = (
        each
        for each in globbing.glob(main.with_suffix(""), "**/*")
        if each.is_file() and not each.is_symlink()
    )
    named = {str(each.relative_to(main.parent)): each for each in (main, *inner)}
    return {name: path for name, path in named.items() if _NAME.fullmatch(name)}


def files(shelf: Shelf, conversation: str) -> dict[str, Path]:
    found: dict[str, Path] = {}
    while (more := own_files(shelf, conversation)).keys() - found.keys():
        found |= more
        conversation = codex.parent(first_line(next(iter(more.values()))))
    return {name.replace(f".jsonl{compression.SUFFIX}", ".jsonl"): path for name, path in found.items()}


def write(folder: Path, name: str, offset: int, data: bytes) -> None:
    path = folder / name
    if not _NAME.fullmatch(name) or offset > (path.stat().st_size if path.exists() else 0):
        raise FleetError(Code.BAD_INPUT, f"{name[:100]!r} is no part of a conversation")
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
        file.seek(offset)
        file.write(data)


def place(folder: Path, shelf: Shelf, conversation: str, cwd: Path) -> list[str]:
    """Replaces only a file that is the start of the new one. Returns the conversations put there."""
    is_codex = shelf.format is Format.CODEX
    top = shelf.home if is_codex else shelf.home / "projects" / claude.folder_name(str(cwd.resolve()))
    placed = [conversation]
    prompts = PromptStore(folder).folder
    for path in [each for each in globbing.glob(folder, "**/*") if each.is_file() and each.parent != prompts]:
        name = str(path.relative_to(folder))
        if not (
            _ROLLOUT.fullmatch(name)
            if is_codex
            else name.startswith((f"{conversation}.jsonl", f"{conversation}/"))
        ):
            raise FleetError(Code.BAD_INPUT, f"{name!r} is no part of the conversation {conversation}")
        compressed = top / f"{name}{compression.SUFFIX}"
        there = compressed if is_codex and not (top / name).exists() else top / name
        if not there.exists() or _goes_on(path, there):
            (top / name).parent.mkdir(parents=True, exist_ok=True)
            with open(shutil.move(path, top / name), "rb") as file:
                disk.flush(file.fileno())
            if is_codex:
                compressed.unlink(missing_ok=True)
                placed.append(path.stem[-len(conversation) :])
    return placed


def _goes_on(new: Path, old: Path) -> bool:
    """An earlier fork may have brought less of its parent than this one needs."""
    with new.open("rb") as longer, compression.opened(old) as shorter:
        return all(longer.read(len(line)) == line for line in shorter) and bool(longer.read(1))


def set_aside(shelf: Shelf, conversation: str, folder: Path, *, always: bool = False) -> None:
    """Takes it out of the agent's sight, so that it goes on in one place only. One copy of it is kept."""
    if shelf.format is Format.CODEX and not always and _has_forks(shelf, conversation):
        return
    while found := own_files(shelf, conversation):
        shutil.rmtree(folder, ignore_errors=True)
        for name, path in reversed(found.items()):
            (folder / name).parent.mkdir(0o700, parents=True, exist_ok=True)
            shutil.move(path, folder / name)


def _has_forks(shelf: Shelf, conversation: str) -> bool:
    """They would lose their earlier turns. Codex's ids begin with the time, so only later ones are opened."""
    later = (each for each in shelf.sources() if each.conversation > conversation)
    return any(codex.parent(first_line(each.path)) == conversation for each in later)
