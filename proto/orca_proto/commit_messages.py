"""Commit messages for work that a job left uncommitted."""

import re
import textwrap

from orca_proto.names import printable

# Git's own advice for a commit's first line.
_SUBJECT_LENGTH = 72


def snapshot_message(name: str, summary: str) -> str:
    """From what the agent said of its work, if it said anything."""
    text = printable(summary).strip()
    first, _, rest = text.partition("\n")
    subject = first.strip("#* \t")
    if not subject:
        return f"Add the work of {name}"
    if len(subject) <= _SUBJECT_LENGTH:
        return f"{subject}\n\n{rest.strip()}".strip()
    sentence = re.split(r"(?<=[.!?:]) ", subject)[0]
    cut = textwrap.wrap(sentence, _SUBJECT_LENGTH - 3)[0]
    return f"{sentence if len(sentence) <= _SUBJECT_LENGTH else cut + '...'}\n\n{text}"
