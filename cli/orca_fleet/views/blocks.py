"""A transcript's blocks, as `top` and the page show them."""

import contextlib
from dataclasses import dataclass

import msgspec

from orca_fleet.client.models.conversations import Block
from orca_fleet.render import conversation_text
from orca_fleet.views.rows import line
from orca_proto import tool_calls
from orca_proto.names import printable
from orca_proto.short_paths import shortened


@dataclass(frozen=True, kw_only=True)
class BlockRow:
    """A block of a transcript."""

    kind: str
    label: str
    text: str
    # How many characters are left out at its end.
    cut: int = 0
    # The same for a tool's call and its result.
    key: str = ""
    tool: str = ""
    # What a tool's call is about, such as its file.
    gist: str = ""
    # The next block goes on where this one ends.
    partial: bool = False


# Enough of a tool's input or output, or of a thought, to recognise it. `orca-fleet transcript` has the rest.
_ASIDE_LIMIT = 1500
_TEXT_LIMIT = 20_000
_GIST_LIMIT = 200


def block_row(block: Block, folder: str = "") -> BlockRow:
    """Paths in a tool's call are given from `folder`."""
    kind: str
    text, gist = block.text, ""
    if block.type == "tool_call":
        gist = text
        with contextlib.suppress(msgspec.DecodeError):  # some tools take plain text
            given = msgspec.json.decode(text, type=dict[str, object])
            text = tool_calls.describe("", given)
            gist = str(tool_calls.main_argument(given) or text)
        text, gist = shortened(folder, text), line(shortened(folder, gist)[:_GIST_LIMIT])
    if block.type == "text":
        kind, limit = block.role or "assistant", _TEXT_LIMIT
    else:
        kind, limit = "failed" if block.failed else "aside", _ASIDE_LIMIT
    return BlockRow(
        kind=kind,
        label=line(conversation_text.label(block)),
        text=printable(text[:limit]),
        cut=max(0, len(text) - limit),
        key=line(block.key),
        tool=line(block.tool) if block.type == "tool_call" else "",
        gist=gist,
        partial=block.partial,
    )
