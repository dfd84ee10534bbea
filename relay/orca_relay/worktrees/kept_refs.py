"""The branches, tags and stashes of a project's repository, which outlast its worktrees."""

import re
from collections.abc import Collection

from orca_machine.git import receiving
from orca_machine.git.run import NO_HOOKS, Git, readable
from orca_proto import plurals
from orca_relay.worktrees.records import PULLED

# What these lead to came from the user, or from a remote.
_GIVEN = re.compile(rf"refs/remotes/|{receiving.USER_TIPS}|refs/orca/(bases|sent|upstream)/")


async def _read(bare: Git) -> tuple[dict[str, list[str]], list[str]]:
    """The objects of each ref that jobs made, and those that the repository was given."""
    refs = await bare.refs()
    own = {name: [tip] for name, tip in refs.items() if not name.startswith(("refs/remotes/", "refs/orca/"))}
    if "refs/stash" in own:
        own["refs/stash"] = await bare.lines("rev-list", "--walk-reflogs", "refs/stash")
    return own, [tip for name, tip in refs.items() if _GIVEN.match(name)]


async def commits(bare: Git) -> list[str]:
    """The tips of the refs that jobs made, for a receipt to name."""
    own, _ = await _read(bare)
    return await bare.walk((tip for tips in own.values() for tip in tips), [], "--no-walk")


async def only_here(bare: Git, skipped: set[str], stored: Collection[str]) -> list[str]:
    """A line for each ref with commits that the user lacks. `stored` is the user's receipt."""
    own, known = await _read(bare)
    known += await bare.present(stored)
    found = []
    for name, tips in own.items():
        if name not in skipped and (count := len(await bare.walk(tips, known))):
            label = readable(name.removeprefix("refs/heads/"))
            found.append(f"{label} in {bare.folder}: {plurals.count(count, 'commit')}")
    return found


async def set_aside(bare: Git, branch: str, tip: str) -> str | None:
    """Renames a branch that was once pulled or pushed, to free its name. Returns the new name.

    It is not deleted, as the other copy may have gone since.
    """
    git, aside = bare.using(NO_HOOKS), f"{branch}-{tip[:7]}"
    if not await git("for-each-ref", f"--contains={tip}", PULLED, "refs/remotes"):
        return None
    if await git("for-each-ref", "--format=%(worktreepath)", f"refs/heads/{branch}"):
        return None
    force = ["--force"] if await git.commit_of(f"refs/heads/{aside}") == tip else []
    return aside if await git.succeeds("branch", "--move", *force, "--", branch, aside) else None
