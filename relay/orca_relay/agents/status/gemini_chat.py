"""A turn's last message and model, from Gemini CLI's chat file.

Its hook names no model, and repeats parts of a reply that was streamed.
"""

import contextlib
import os
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from orca_relay.agents.reports import items, parsed

# A reply is near the end of the file, and this much is read at once without holding the relay up.
_TAIL_BYTES = 1 << 20


class Reply(NamedTuple):
    text: str
    model: str


def last_reply(path: str, at: float) -> Reply | None:
    """The last that had begun by then, as the file may have later turns. None if the turn had no text."""
    for message in _newest_first(Path(path)):
        if _time(message) > at:
            continue
        text = _text(message.get("content"))
        if text and message.get("type") == "gemini":
            return Reply(text, str(message.get("model") or ""))
        if text and message.get("type") == "user":
            break
    return None


def _newest_first(path: Path) -> Iterator[dict[str, object]]:
    tail = b""
    with contextlib.suppress(OSError, ValueError):
        if path.is_file():
            with path.open("rb") as file:
                file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
                tail = file.read(_TAIL_BYTES)
    return map(parsed, reversed(tail.splitlines()))


def _time(message: dict[str, object]) -> float:
    try:
        return datetime.fromisoformat(str(message.get("timestamp"))).timestamp()
    except ValueError:
        return 0.0


def _text(content: object) -> str:
    if isinstance(content, str):
        return content
    return "".join(str(part.get("text", "")) for part in items(content) if not part.get("thought"))
