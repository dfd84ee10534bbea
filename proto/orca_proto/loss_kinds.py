"""The kinds of work that can exist only on a host. The values are shown to people, and sent in `Loss`."""

from enum import StrEnum


class LossKind(StrEnum):
    COMMITS = "commits"
    CHANGES = "changed files"
    LARGE = "LFS objects"
    BRANCH = "commits that are not checked out"
    STAGED = "staged versions"
    STASHES = "stashes"
    IGNORED = "ignored files"
    REPOSITORIES = "nested repositories"
    SUBMODULE_COMMITS = "submodule commits"
    SUBMODULE_CHANGES = "changes in submodules"
    ADDED_WORKTREES = "worktrees that it added"
    DAMAGED = "damaged commits"
