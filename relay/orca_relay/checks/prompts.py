"""The prompts that send an agent back to work."""

import os
from collections.abc import Sequence

from orca_proto.names import printable

# More would bury the rest of the prompt. Git can list the others.
_MOST_LISTED = 100

HOW_TO_RESOLVE = (
    "Edit those files so that they keep what both sides meant, with no conflict marker left. Where a file "
    "has no markers, such as one that was deleted on one side, compare both sides with git and choose."
)


def failed(reason: str) -> str:
    return f"Your work is not finished: {reason}\n\nFind the cause and fix it. It is then checked again."


def listed(paths: Sequence[bytes]) -> str:
    lines = [f"- {printable(os.fsdecode(path))}" for path in paths[:_MOST_LISTED]]
    if len(paths) > _MOST_LISTED:
        lines.append("- and more, which `git grep -l '^<<<<<<< '` lists")
    return "\n".join(lines)


def conflict(label: str, paths: Sequence[bytes]) -> str:
    """For a merge or a rebase that has stopped in the agent's own worktree."""
    return (
        f"Bringing {label} into your worktree has stopped at a conflict, in:\n{listed(paths)}\n\n"
        f"{HOW_TO_RESOLVE} Do not abort. If you cannot commit, leave the files, and that is done for you."
    )
