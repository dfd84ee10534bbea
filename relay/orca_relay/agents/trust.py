"""Telling an agent that its folder is trusted, so that no dialog stands before its prompt.

By a flag or a variable where the agent has one. Otherwise by one edit of its own file: under its lock,
atomic, through a link, with the mode and all else kept. A file that is missing or unreadable is left alone.
"""

import contextlib
import json
import os
import time
from collections.abc import Callable, Iterator, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from orca_proto.agent import Trust
from orca_relay.agents.addition import Addition
from orca_relay.status.spool import write_if_changed

# Claude Code holds its lock for milliseconds, and takes one older than this for abandoned.
_STALE_SECONDS = 10.0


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
        case Trust.CLAUDE:
            _edit(
                Path(env.get("CLAUDE_CONFIG_DIR") or home, ".claude.json"),
                lambda config: _claude(config, path),
            )
        case Trust.COPILOT:
            _edit(home / ".copilot/config.json", lambda config: _copilot(config, path))
        case Trust.CURSOR:
            marker = home / ".cursor/projects" / path.strip("/").replace("/", "-") / ".workspace-trusted"
            if not marker.exists():
                said = {"trustedAt": datetime.now(UTC).isoformat(), "workspacePath": path}
                write_if_changed(marker, json.dumps(said).encode())
    return Addition()


def _claude(config: Any, path: str) -> None:
    config.setdefault("projects", {}).setdefault(path, {})["hasTrustDialogAccepted"] = True


def _copilot(config: Any, path: str) -> None:
    if path not in config.setdefault("trustedFolders", []):
        config["trustedFolders"].append(path)


def _edit(file: Path, change: Callable[[Any], None]) -> None:
    if not file.exists():
        return
    with _locked(file):
        stored = file.read_bytes()
        try:
            config = json.loads(stored)
            change(config)
        except (ValueError, AttributeError, TypeError) as error:
            raise ValueError(f"{file} is not as expected: {error}") from None
        if config != json.loads(stored):
            text = json.dumps(config, indent=2, ensure_ascii=False) + "\n" * stored.endswith(b"\n")
            write_if_changed(
                file.resolve(), text.encode(errors="backslashreplace"), file.stat().st_mode & 0o777
            )


@contextlib.contextmanager
def _locked(file: Path) -> Iterator[None]:
    """As Claude Code locks it: by making a folder beside it."""
    lock, deadline = Path(f"{file}.lock"), time.monotonic() + 1.5 * _STALE_SECONDS
    while True:
        with contextlib.suppress(FileExistsError):
            os.mkdir(lock)
            break
        if time.monotonic() > deadline:
            raise TimeoutError(f"another program holds {lock}")
        with contextlib.suppress(FileNotFoundError):
            if lock.stat().st_mtime < time.time() - _STALE_SECONDS:
                lock.rmdir()
        time.sleep(0.02)
    try:
        yield
    finally:
        lock.rmdir()
