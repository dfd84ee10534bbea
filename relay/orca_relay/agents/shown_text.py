"""Making what an agent said safe to show, and cutting it to the size that a status keeps."""

import re

from orca_proto.names import printable
from orca_relay.agents.json_values import Json, as_dicts

# Every replica holds a status, and gets it again at each change. These are also OSC 9999's limits.
LINE_LIMIT = 200
MESSAGE_LIMIT = 8000
MOST_ITEMS = 32
# A question is kept whole. This is above any plan, and leaves a snapshot of many jobs within one message.
QUESTION_LIMIT = 100_000
_CONVERSATION_LIMIT = 512
# Control characters other than line feeds and tabs, and those that change the direction of text.
_HIDING = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def line(value: object, limit: int = LINE_LIMIT) -> str:
    return " ".join(paragraphs(value, 4 * limit).split())[:limit]


def paragraphs(value: object, limit: int = MESSAGE_LIMIT) -> str:
    """Returns "" for anything but a string. Half a surrogate pair, which protobuf refuses, is replaced."""
    if not isinstance(value, str):
        return ""
    text = printable(value[: 2 * limit]).encode(errors="replace").decode().strip()
    while "\n\n\n" in text:
        text = text.replace("\n\n\n", "\n\n")
    return text[:limit]


def question(value: object) -> str:
    """Leaves nothing out unseen: a character that could hide others is escaped, and a cut is marked."""
    if not isinstance(value, str):
        return ""
    text = value.strip().replace("\r\n", "\n")
    shown = _HIDING.sub(lambda match: ascii(match[0])[1:-1], text[: QUESTION_LIMIT + 1])
    if len(shown) <= QUESTION_LIMIT:
        return shown
    return f"{shown[:QUESTION_LIMIT]}\n[Cut here. The whole has {len(text):,} characters.]"


def conversation_id(value: object) -> str:
    """The id will become an argument, so one that could pass for an option is dropped."""
    if not isinstance(value, str) or not value.isprintable() or value.startswith("-"):
        return ""
    return value if len(value) <= _CONVERSATION_LIMIT else ""


def first_items(value: object) -> list[Json]:
    return as_dicts(value[:MOST_ITEMS]) if isinstance(value, list) else []
