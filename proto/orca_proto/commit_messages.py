"""Commit messages, from what an agent has said of its work."""

import re
import textwrap

from orca_proto.names import printable

# Git's own advice for a commit's first line.
_SUBJECT_LENGTH = 72

# A line with fewer, such as "Done." or "## Summary", says nothing of the change.
_LEAST_WORDS = 3


def telling(summary: str, otherwise: str) -> str:
    """The summary from its first line that says something. Some scripts have no spaces, and long words."""
    lines = printable(summary).strip().splitlines()
    for number, line in enumerate(lines):
        if len(re.findall(r"[a-zA-Z0-9]+|\w", line)) >= _LEAST_WORDS:
            return "\n".join(lines[number:])
    return otherwise


def snapshot_message(name: str, summary: str) -> str:
    """From what the agent said of its work, if it said anything."""
    text = printable(summary).strip()
    first, _, rest = text.partition("\n")
    subject = first.strip("#* \t")
    if not subject:
        return f"Add the work of {name}"
    if len(subject) <= _SUBJECT_LENGTH:
        return f"{subject}\n\n{rest.strip()}".strip()
    sentence = re.split(r"(?<=[.!?]) ", subject)[0]
    cut = textwrap.wrap(sentence, _SUBJECT_LENGTH - 3)[0]
    return f"{sentence if len(sentence) <= _SUBJECT_LENGTH else cut + '...'}\n\n{text}"
