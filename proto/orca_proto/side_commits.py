"""The commits that a job made beside its result, and what to call them."""

import re
from enum import StrEnum

from orca_proto.names import printable, shown
from orca_proto.v1.code_pb2 import Result, SideCommit

# The subjects of the commits in which we save what a job had not committed.
SNAPSHOT = "Uncommitted work of "
SAVED_FOR_SYNC = "Work in progress, saved for a sync"
# Likewise for what the user had not committed.
DIRTY_START = "Uncommitted changes that the job started from"
# Leaves room in a file's name for the rest of a ref.
_NAME_LENGTH = 60


class Side(StrEnum):
    BRANCH = "branch"
    TAG = "tag"
    # Any other, such as git's notes.
    REF = "ref"
    STASH = "stash"
    # The index, where it holds a version that neither HEAD nor the work tree has.
    STAGED = "staged"
    # The work tree in the middle of a rebase or a conflict.
    UNFINISHED = "unfinished"
    # On no branch. Only the reflog has it.
    DETACHED = "detached"
    # Amended or rebased, so the result has a later version of it.
    REWRITTEN = "rewritten"


_NAMED = (Side.BRANCH, Side.TAG, Side.REF)


def commits_of(result: Result) -> list[str]:
    """The result's commits, without those of its submodules."""
    return [result.commit, *(side.commit for side in result.side)]


def all_commits(result: Result) -> list[str]:
    return [commit for each in (result, *result.submodules) for commit in commits_of(each)]


def label(side: SideCommit) -> str:
    """What to call it in a message."""
    name = printable(shown(side.name)).removeprefix("refs/heads/").removeprefix("refs/tags/")
    return f"{printable(side.kind)} {name if side.kind in _NAMED else printable(side.commit[:7])}"


def slug(side: SideCommit) -> str:
    """A unique name that is safe as the last part of a ref, whatever the host called the commit."""
    words = f"{side.kind}-{shown(side.name).split('/', 2)[-1]}" if side.kind in _NAMED else side.kind
    return re.sub(r"[^A-Za-z0-9_]+", "-", f"{words[:_NAME_LENGTH]}-{side.commit[:10]}").strip("-")
