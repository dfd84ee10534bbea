"""The bare repository that the relay keeps for each project, set up to feel like the user's clone."""

import asyncio

from orca_machine.git import Git
from orca_proto.v1.workspace_pb2 import NewWorktree


def _read_ref(bare: Git, name: str) -> str | None:
    import pygit2  # takes a tenth of a second, which a host without worktrees never spends

    repository = pygit2.Repository(str(bare.folder), flags=pygit2.enums.RepositoryOpenFlag.NO_SEARCH)
    reference = repository.references.get(name)
    return str(reference.resolve().target) if reference else None


async def target(bare: Git, name: str) -> str | None:
    """The commit that a ref names. Reading it in this process is six times as fast as starting git."""
    if not bare.folder.exists():
        return None
    try:
        return await asyncio.to_thread(_read_ref, bare, name)
    except Exception:  # libgit2 cannot open reftable or SHA-256 repositories, and git can
        return await bare.commit_of(name)


async def configure(bare: Git, wanted: NewWorktree) -> None:
    """Gives it the user's remotes and identity, so that `git commit` and `git push` work in a job."""
    settings = {"push.default": "current", "push.autosetupremote": "true"}
    settings |= {"user.name": wanted.user_name, "user.email": wanted.user_email}
    for remote in (each for each in wanted.remotes if each.url):
        settings[f"remote.{remote.name}.url"] = remote.url
        settings[f"remote.{remote.name}.pushurl"] = remote.push_url
        settings[f"remote.{remote.name}.fetch"] = f"+refs/heads/*:refs/remotes/{remote.name}/*"
    listed = await bare("config", "--local", "--null", "--list")
    current = dict(entry.partition("\n")[::2] for entry in listed.split("\0"))
    for key, value in settings.items():
        if value and current.get(key) != value:
            await bare("config", "--local", "--replace-all", "--", key, value)


async def place_base_branch(bare: Git, wanted: NewWorktree) -> None:
    """Points the base branch at the base, unless someone on the host has it checked out or has moved it."""
    if not wanted.base_branch:
        return
    branch, as_sent = f"refs/heads/{wanted.base_branch}", f"refs/orca/sent/{wanted.base_branch}"
    now = await target(bare, branch)
    if now == wanted.commit or (now and now != await target(bare, as_sent)):
        return
    if now and f"branch {branch}" in (await bare("worktree", "list", "--porcelain")).splitlines():
        return
    # It is a convenience, and its name may clash with a job's branch, as `orca` does with `orca/x`.
    if (await bare.attempt("update-ref", branch, wanted.commit, now or "")).status == 0:
        await bare.attempt("update-ref", as_sent, wanted.commit)
