"""Putting other people's text, and code, into a prompt so that it stays text."""

import re

from orca_proto.names import printable
from orca_proto.v1.pull_requests_pb2 import Remark

# In characters: of one comment, and of the line of code that it is about.
_TEXT_LIMIT, _CODE_LIMIT = 20_000, 500
# Several agents read the file that follows an @ in a prompt, and do not ask first.
_MENTION = re.compile(r"\\*@(?=\S)")
HOW_QUOTED = "Quoted lines start with '>', and in them a backslash has been put before each at sign."


def _inert(text: str) -> str:
    return _MENTION.sub(r"\\@", printable(text))


def quoted(text: str, limit: int = _TEXT_LIMIT) -> str:
    lines = [
        f"> {line}".rstrip() for line in _inert(text[:limit].replace("\r\n", "\n")).strip("\n").splitlines()
    ]
    if len(text) > limit:
        lines.append(f"[Cut here. The whole has {len(text):,} characters.]")
    return "\n".join(lines) or ">"


def inline(text: str) -> str:
    """For a name inside a sentence of ours."""
    return " ".join(_inert(text[:_CODE_LIMIT]).split())


def place(remark: Remark) -> str:
    """The file, the line and the code that a comment is about."""
    where = inline(remark.path) + (f":{remark.line}" if remark.line else "")
    if not remark.line:
        return where
    what = "a line that you removed" if remark.removed else "the line"
    return f"{where}, {what}:\n{quoted(remark.code, _CODE_LIMIT)}"
