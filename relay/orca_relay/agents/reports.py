"""What a source says, in one form for all sources, and cut to the size that a row keeps."""

import json
import re
from dataclasses import dataclass
from enum import Enum, auto

import msgspec

from orca_proto.names import printable
from orca_proto.v1.agents_pb2 import STATE_WORKING

# Every replica holds a row, and gets it again at each change. These are also OSC 9999's limits.
LINE_LIMIT = 200
MESSAGE_LIMIT = 8000
# A question is kept whole. This is above any plan, and leaves a snapshot of many jobs within one message.
QUESTION_LIMIT = 100_000
MOST_ITEMS = 32
_CONVERSATION_LIMIT = 512
# Control characters but for line feeds and tabs, and those that turn the direction of text.
_HIDING = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


class Kind(Enum):
    # It is at its prompt, though no turn has ended.
    READY = auto()
    TURN = auto()
    TOOL = auto()
    TOOL_END = auto()
    ASK = auto()
    ASK_END = auto()
    END = auto()
    # The turn is over, and only the screen can tell whether it failed.
    UNCLEAR_END = auto()
    FAILURE = auto()
    INTERRUPT = auto()
    SUBAGENT = auto()
    SUBAGENT_END = auto()
    # Only the details that any report may carry.
    DETAILS = auto()


class Subagent(msgspec.Struct):
    id: str
    kind: str = ""
    description: str = ""
    state: int = STATE_WORKING


@dataclass(frozen=True, kw_only=True)
class Report:
    kind: Kind
    source: int
    at: float
    # In the source's own words, such as a hook's name.
    event: str = ""
    # The prompt, the question, the last message or the error.
    text: str = ""
    tool: str = ""
    # The main argument of that tool's call.
    subject: str = ""
    # Ties a question to the report that settles it.
    key: str = ""
    # "permission", "question" or "dialog"; for a TOOL, set if it is one that asks.
    asks: str = ""
    options: tuple[str, ...] = ()
    # The subagent that it is about or comes from.
    actor: str = ""
    subagents: tuple[Subagent, ...] | None = None
    background: tuple[str, ...] = ()
    model: str = ""
    conversation: str = ""


def line(value: object, limit: int = LINE_LIMIT) -> str:
    return " ".join(paragraphs(value, 4 * limit).split())[:limit]


def paragraphs(value: object, limit: int) -> str:
    """Anything but a string is nothing. JSON may hold half a surrogate pair, which no message can."""
    if not isinstance(value, str):
        return ""
    text = printable(value[: 2 * limit]).encode(errors="replace").decode().strip()
    while "\n\n\n" in text:
        text = text.replace("\n\n\n", "\n\n")
    return text[:limit]


def question(value: object) -> str:
    """With nothing left out: a character that could hide others is spelled, and a cut is marked."""
    if not isinstance(value, str):
        return ""
    text = value.strip().replace("\r\n", "\n")
    shown = _HIDING.sub(lambda match: ascii(match[0])[1:-1], text[: QUESTION_LIMIT + 1])
    if len(shown) <= QUESTION_LIMIT:
        return shown
    return f"{shown[:QUESTION_LIMIT]}\n[Cut here. The whole has {len(text):,} characters.]"


def is_cut(asked: str) -> bool:
    return len(asked) > QUESTION_LIMIT


def conversation_id(value: object) -> str:
    """It will become an argument, so one that could pass for an option is no id."""
    usable = isinstance(value, str) and value.isprintable() and len(value) <= _CONVERSATION_LIMIT
    return str(value) if usable and not str(value).startswith("-") else ""


def fields(value: object) -> dict[str, object]:
    return value if isinstance(value, dict) else {}


def items(value: object) -> list[dict[str, object]]:
    return [each for each in value[:MOST_ITEMS] if isinstance(each, dict)] if isinstance(value, list) else []


def parsed(payload: bytes) -> dict[str, object]:
    """Empty for anything but a JSON object."""
    try:
        return fields(json.loads(payload))
    except (ValueError, RecursionError):
        return {}
