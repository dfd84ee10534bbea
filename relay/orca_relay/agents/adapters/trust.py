"""Telling an agent that its folder is trusted, so that no dialog stands before its prompt.

By a flag or a variable where the agent has one. Otherwise by one edit of its own file: under its lock,
atomic, through a link, with the mode and all else kept. A file that is missing or unreadable is left alone.
"""

import contextlib
import fcntl
import json
import os
import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from orca_proto.agent import Trust
from orca_relay.agents.adapters.addition import Addition
from orca_relay.agents.status.spool import write_if_changed

# Claude Code holds its lock for milliseconds, and takes one older than this for abandoned.
_STALE_SECONDS = 10.0
# Long enough for a lock that was just abandoned to go stale.
_LOCK_SECONDS = 1.5 * _STALE_SECONDS
_RETRY_SECONDS = 0.02
# Copilot begins its file with some.
_COMMENTS = re.compile(rb"\A(?:\s*//.*\n)+")


def grant(trust: Trust, folder: Path, env: Mapping[str, str]) -> Addition:
    """Blocks. Raises OSError or ValueError if the agent's file could not be changed."""
    path, home = str(folder.resolve()), Path(env.get("HOME") or Path.home())
    match trust:
        case Trust.CODEX:
            return Addition(
                ["-c", f'projects={{{json.dumps(path, ensure_ascii=False)}={{trust_level="trusted"}}}}']
            )
        case Trust.GEMINI:
            return Addition(env={"GEMINI_CLI_TRUST_WORKSPACE": "true"})
        case Trust.CURSOR:
            return Addition(["--trust"])
        case Trust.CLAUDE:
            file = Path(env.get("CLAUDE_CONFIG_DIR") or home, ".claude.json")
            _edit(file, _claudes_lock, lambda config: _claude(config, path))
        case Trust.COPILOT:
            file = Path(env.get("COPILOT_HOME") or home / ".copilot", "config.json")
            _edit(file, _copilots_lock, lambda config: _copilot(config, path))
    return Addition()


def _claude(config: Any, path: str) -> None:
    config.setdefault("projects", {}).setdefault(path, {})["hasTrustDialogAccepted"] = True


def _copilot(config: Any, path: str) -> None:
    if path not in config.setdefault("trustedFolders", []):
        config["trustedFolders"].append(path)


def _edit(
    file: Path, lock: Callable[[Path], AbstractContextManager[None]], change: Callable[[Any], None]
) -> None:
    if not file.exists():
        return
    with lock(file):
        whole = file.read_bytes()
        stored = _COMMENTS.sub(b"", whole)
        try:
            config = json.loads(stored)
            change(config)
        except (ValueError, AttributeError, TypeError) as error:
            raise ValueError(f"{file} is not as expected: {error}") from None
        if config != json.loads(stored):
            text = json.dumps(config, indent=2, ensure_ascii=False).encode(errors="backslashreplace")
            ending = b"\n" if stored.endswith(b"\n") else b""
            write_if_changed(
                file.resolve(), whole.removesuffix(stored) + text + ending, file.stat().st_mode & 0o777
            )


@contextlib.contextmanager
def _copilots_lock(file: Path) -> Iterator[None]:
    path, deadline = f"{file}.trusted-folders.lock", time.monotonic() + _LOCK_SECONDS
    with open(path, "a") as lock:
        while True:
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            if time.monotonic() > deadline:
                raise TimeoutError(f"another program holds {path}")
            time.sleep(_RETRY_SECONDS)
        yield


@contextlib.contextmanager
def _claudes_lock(file: Path) -> Iterator[None]:
    """It is a folder beside the file."""
    lock, deadline = Path(f"{file}.lock"), time.monotonic() + _LOCK_SECONDS
    while True:
        with contextlib.suppress(FileExistsError):
            os.mkdir(lock)
            break
        if time.monotonic() > deadline:
            raise TimeoutError(f"another program holds {lock}")
        with contextlib.suppress(FileNotFoundError):
            if lock.stat().st_mtime < time.time() - _STALE_SECONDS:
                lock.rmdir()
        time.sleep(_RETRY_SECONDS)
    try:
        yield
    finally:
        lock.rmdir()
