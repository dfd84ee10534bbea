"""One model for all that happens in a conversation, whichever agent, protocol or file tells of it."""

import json
from enum import StrEnum

import msgspec

from orca_proto.v1.conversations_pb2 import Block

# Of one block, on its way to a reader. The agent's file and the journal keep all of it.
BLOCK_LIMIT = 256 << 10


class Kind(StrEnum):
    # The blocks of a transcript.
    TEXT = "text"
    THINKING = "thinking"
    IMAGE = "image"
    TOOL_CALL = "tool_call"
    TOOL_RESULT = "tool_result"
    # Something that could not be read, or that the agent said beside the conversation.
    NOTICE = "notice"

    # `key` is the conversation's id, `text` its folder and `model` the model, as far as they are known.
    SESSION = "session"
    # `key` names the message, so that it counts once. In a fork's copy, `text` may name where it was said.
    USAGE = "usage"
    # `cost` is the whole conversation's so far, and `tokens`, if known, are those that it is for.
    TOTAL = "total"
    # `key` names a window of the account's quota.
    QUOTA = "quota"

    # Only in a journal. A prompt's `key` is its number, and as it is queued `identity` is its id.
    OPENED = "opened"
    READY = "ready"
    REFUSED = "refused"
    QUEUED = "queued"
    DROPPED = "dropped"
    SUBMITTED = "submitted"
    TURN = "turn"
    TURN_END = "turn_end"
    INTERRUPTED = "interrupted"
    PERMISSION = "permission"
    QUESTION = "question"
    ANSWER = "answer"
    SUBAGENT = "subagent"
    SUBAGENT_END = "subagent_end"
    EXITED = "exited"
    # A line for the agent's input, and the holder's receipt for the oldest one.
    SEND = "send"
    SENT = "sent"


BLOCKS = frozenset({Kind.TEXT, Kind.THINKING, Kind.IMAGE, Kind.TOOL_CALL, Kind.TOOL_RESULT, Kind.NOTICE})


class Tokens(msgspec.Struct, frozen=True, array_like=True):
    """`input` leaves out what was read from a cache or written to one, and `output` includes thinking."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0


class Event(msgspec.Struct, omit_defaults=True):
    kind: Kind
    text: str = ""
    role: str = ""
    at: float = 0.0
    # Ties a result to its call, and an answer to its question.
    key: str = ""
    # The same for a block that a file holds twice.
    identity: str = ""
    tool: str = ""
    model: str = ""
    failed: bool = False
    # The protocol says that the turn failed at a usage limit, whatever `text` says.
    limited: bool = False
    # The next event of its kind goes on where this one ends.
    partial: bool = False
    options: list[str] = []
    # More than one of them may be chosen.
    several: bool = False
    # What only the protocol needs, as JSON.
    data: str = ""
    tokens: Tokens | None = None
    cost: float | None = None
    # From 0 to 1.
    used: float | None = None
    resets_at: float = 0.0


def notice(text: str) -> Event:
    return Event(Kind.NOTICE, text, "system")


def damage(text: str) -> Event:
    return Event(Kind.NOTICE, f"{text}, and was skipped", "system", failed=True)


def stamped(events: list[Event], at: float, identity: str) -> list[Event]:
    """Gives the events of one record its time, and identities that follow from its own."""
    for index, event in enumerate(events):
        event.at = at
        event.identity = event.identity or (identity and f"{identity}:{index}")
    return events


def _figures(event: Event) -> str:
    """Of an event that has numbers or a model in place of words, as JSON."""
    known = msgspec.structs.asdict(event.tokens) if event.tokens else {}
    known |= {"cost": event.cost, "used": event.used, "resets_at": event.resets_at or None}
    known |= {"model": event.model or None}
    return json.dumps({name: value for name, value in known.items() if value is not None})


def on_wire(event: Event) -> Block:
    if event.kind in (Kind.SESSION, Kind.USAGE, Kind.TOTAL, Kind.QUOTA):
        return Block(
            kind=event.kind, text=_figures(event), key=event.key[:200], failed=event.failed, at=event.at
        )
    more = len(event.text) - BLOCK_LIMIT
    return Block(
        kind=event.kind,
        role=event.role,
        text=event.text[:BLOCK_LIMIT] + (f"\n[{more} more characters]" if more > 0 else ""),
        tool=event.tool[:200],
        key=event.key[:200],
        failed=event.failed,
        partial=event.partial,
        at=event.at,
        options=event.options,
    )
