"""The bare repository that the relay keeps for each project, set up to feel like the user's clone."""

import asyncio
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from orca_machine import packs
from orca_machine.checkout import PROJECT_FILE, Checkout
from orca_machine.git import Git
from orca_proto.errors import Code, FleetError
from orca_proto.names import shown
from orca_proto.v1.code_pb2 import Clone, CloneRequest
from orca_proto.v1.workspace_pb2 import NewWorktree, Project

UPSTREAM = "refs/orca/upstream/"
# As for one on the user's own machine.
_PROJECT_FILE_BYTES = 1 << 20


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


async def read_clone(request: CloneRequest, env: Mapping[str, str]) -> Clone:
    """What the client would find out about a repository of its own."""
    folder = Path.home() / os.path.expanduser(os.fsdecode(request.path))
    checkout = await Checkout.find(folder, env) if folder.is_dir() else None
    if not checkout:
        raise FleetError(
            Code.NOT_FOUND,
            f"{shown(bytes(folder))} is not a folder in a git repository",
            "--repo HOST:PATH takes a clone with a work tree, and --cwd DIR a plain folder.",
        )
    clone = Clone()
    wanted = await checkout.new_worktree(
        request.base or None, request.branch or None, dirty=request.dirty, notice=clone.notices.append
    )
    if not request.base and not request.dirty and await checkout.is_dirty():
        clone.notices.append("the clone's uncommitted changes stay there; --dirty takes them along")
    wanted.project.id = packs.CLONE + wanted.project.id
    wanted.project.clone, wanted.copy_from = bytes(checkout.home), bytes(checkout.top)
    wanted.ClearField("remotes")  # it has them already
    for submodule in wanted.submodules:
        inner = await Checkout.find(checkout.top / os.fsdecode(submodule.path), env)
        submodule.project.clone = bytes(inner.home) if inner else b""
    clone.worktree.CopyFrom(wanted)
    if (file := checkout.top / PROJECT_FILE).is_file():
        if file.stat().st_size > _PROJECT_FILE_BYTES:
            raise FleetError(Code.BAD_INPUT, f"{file} is larger than 1 MiB", "Is it the right file?")
        clone.project_file = file.read_bytes()
    return clone


async def has_commit(bare: Git, project: Project, commit: str) -> bool:
    """One that was made here has no ref for having arrived, and nor has one that arrived long ago."""
    if not project.clone and await target(bare, packs.base_ref(commit)):
        return True
    return bare.folder.exists() and await packs.has_whole(bare, [commit])


async def large_file_settings(bare: Git) -> dict[str, str]:
    """What `git lfs install` would set, if LFS objects have come to this repository."""
    if not (bare.folder / "lfs").exists():
        return {}
    if (await bare.attempt("lfs", "version")).status:
        raise FleetError(
            Code.FAILED,
            "the repository uses Git LFS, and git-lfs is not installed",
            "Install it on the host.",
        )
    return {
        "filter.lfs.process": "git-lfs filter-process",
        "filter.lfs.clean": "git-lfs clean -- %f",
        "filter.lfs.smudge": "git-lfs smudge -- %f",
        "filter.lfs.required": "true",
        # An object that the user has not fetched either stays a pointer.
        "lfs.skipdownloaderrors": "true",
    }


async def configure(bare: Git, wanted: NewWorktree) -> None:
    """Gives it the user's remotes and identity, so that `git commit` and `git push` work in a job.

    A clone on the host is the user's own, and gets only an identity, if it has none.
    """
    settings = {"user.name": wanted.user_name, "user.email": wanted.user_email}
    if not wanted.project.clone:
        settings |= {"push.default": "current", "push.autosetupremote": "true"}
        settings |= await large_file_settings(bare)
    for remote in (each for each in wanted.remotes if each.url):
        settings[f"remote.{remote.name}.url"] = remote.url
        settings[f"remote.{remote.name}.pushurl"] = remote.push_url
        settings[f"remote.{remote.name}.fetch"] = f"+refs/heads/*:refs/remotes/{remote.name}/*"
    await set_all(bare, settings, overwrite=not wanted.project.clone)


async def set_all(git: Git, settings: Mapping[str, str], *, overwrite: bool = True) -> None:
    listed = await git.entries("config", "--list", *["--local"] * overwrite)
    current = dict(entry.partition("\n")[::2] for entry in listed)
    for key, value in settings.items():
        if value and current.get(key) != value and (overwrite or key not in current):
            await git("config", "--local", "--replace-all", "--", key, value)


def exclude(bare: Git, paths: Iterable[bytes]) -> None:
    """The user may ignore a copied file by a rule that is not in the commit. It must not become work."""
    file = bare.folder / "info" / "exclude"
    known = file.read_bytes().splitlines() if file.exists() else []
    rules = (b"/" + re.sub(rb"[][*?\\ ]", rb"\\\g<0>", path).replace(b"\n", b"?") for path in paths)
    if new := [rule for rule in rules if rule not in known]:
        file.parent.mkdir(exist_ok=True)
        file.write_bytes(b"\n".join([*known, *new, b""]))


async def place_base_branch(bare: Git, project: Project, name: str, commit: str) -> None:
    """Notes where the user's branch is. The branch of that name here follows, unless someone on the host
    has it checked out or has moved it."""
    if not name:
        return
    branch, as_sent = f"refs/heads/{name}", f"refs/orca/sent/{name}"
    # These are conveniences, and a name may clash with another, as `orca` does with `orca/x`.
    if await target(bare, UPSTREAM + name) != commit:
        await bare.attempt("update-ref", UPSTREAM + name, commit)
    now = await target(bare, branch)
    if project.clone or now == commit or (now and now != await target(bare, as_sent)):
        return
    if now and f"branch {branch}" in (await bare("worktree", "list", "--porcelain")).splitlines():
        return
    if (await bare.attempt("update-ref", branch, commit, now or "")).status == 0:
        await bare.attempt("update-ref", as_sent, commit)
