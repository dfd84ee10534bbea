"""A job's own git folder, over the objects of the project's repository.

Its refs, stash, config and hooks are private, and start as copies of the user's. The job's commits stay in it
until `store` copies them to the project's repository, or the controller fetches them.
"""

import asyncio
import contextlib
import os
import re
import shutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from orca_machine.files import atomic, no_links
from orca_machine.git import packs, repository_settings, work_trees
from orca_machine.git.lfs import ObjectStore
from orca_machine.git.run import NO_HOOKS, Git, as_lines, readable, some
from orca_proto.v1.workspace_pb2 import CopiedFile, Project, RepositorySettings
from orca_relay.worktrees.sandboxed_git import SandboxedGit

# The refs that the folder was given, as "OBJECT NAME" lines. Any other is the job's.
_GIVEN = "orca-given"
_PIECE_BYTES = 256 << 10
# Words in a hook that a tool has written, and the program without which it fails.
_HOOK_TOOLS = {b"pre-commit.com": "pre-commit", b"git lfs ": "git-lfs"}


def is_private(folder: Path) -> bool:
    """False for a worktree that version 0.1 linked to the project's repository."""
    return not (folder / "commondir").exists()


def sanitized(git: Git) -> Git:
    """Turns off what a job may have set up to run in, or mislead, our own commands."""
    settings = (NO_HOOKS, "core.fsmonitor=", "gc.auto=0", "maintenance.auto=false", "commit.gpgSign=false")
    return git.using(*settings, GIT_NO_REPLACE_OBJECTS="1")


async def create(
    tree: Git,
    folder: Path,
    bare: Git,
    project: Project,
    settings: RepositorySettings,
    config: Mapping[str, str],
    branches: Mapping[str, str],
) -> None:
    """Makes `folder` the git folder of `tree`, with nothing checked out. `branches` join the user's refs."""
    tree.folder.mkdir(parents=True, exist_ok=True)
    folder.parent.mkdir(parents=True, exist_ok=True)
    elsewhere = [] if folder == tree.folder / ".git" else [f"--separate-git-dir={folder}"]
    await packs.init(Git(tree.folder, bare.env), project, *elsewhere)
    (folder / "objects" / "info" / "alternates").write_bytes(bytes(bare.folder / "objects") + b"\n")
    follow_shallow(folder, bare)
    listed = repository_settings.refs_of(settings)
    here = set(await bare.present(packs.commit_id(ref.tip) for ref in listed))
    refs = {name: tip for tip, name, target in listed if tip in here and not target} | dict(branches)
    _write_given(folder, refs)
    shutil.copy(folder / _GIVEN, folder / "packed-refs")
    for _, name, target in listed:
        if target in refs and name.startswith("refs/") and ".." not in name:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(os.fsencode(f"ref: {target}\n"))
    (folder / "info").mkdir(exist_ok=True)
    (folder / "info" / "exclude").write_bytes(settings.exclude + b"\n")
    if settings.attributes:
        (folder / "info" / "attributes").write_bytes(settings.attributes)
    values = {**settings.config, **config}
    if settings.global_attributes:
        values["core.attributesFile"] = str(folder / "info" / "global-attributes")
        (folder / "info" / "global-attributes").write_bytes(settings.global_attributes)
    if project.clone:
        # First, so that the rest prevails. The clone's config has its remotes, credentials and filters.
        ours = {"core.bare": "false", "core.sparseCheckout": "false", "core.logAllRefUpdates": "true"}
        values = {"include.path": str(bare.folder / "config"), **values, **ours}
    with (folder / "config").open("ab") as file:
        file.write(os.fsencode("".join(_entry(key, value) for key, value in values.items() if value)))


def _entry(key: str, value: str) -> str:
    def quoted(text: str) -> str:
        return '"' + re.sub(r'["\\]', r"\\\g<0>", text).replace("\n", "\\n") + '"'

    section, _, rest = key.partition(".")
    subsection, _, name = rest.rpartition(".")
    heading = f"{section} {quoted(subsection)}" if subsection else section
    return f"[{heading}]\n\t{name} = {quoted(value)}\n"


def follow_shallow(folder: Path, bare: Git) -> None:
    """Git reads where history breaks off from a repository's own folder, and not from its alternates."""
    if is_private(folder):
        packs.add_shallow_commits(folder, packs.shallow_commits(bare.folder))


def _write_given(folder: Path, refs: Mapping[str, str]) -> None:
    atomic.write(folder / _GIVEN, as_lines(f"{tip} {name}" for name, tip in refs.items()))


def given_refs(folder: Path) -> dict[str, str]:
    """The object of each ref that came from the user."""
    text = os.fsdecode(no_links.read(folder, folder / _GIVEN))
    lines = (line.partition(" ") for line in text.split("\n"))
    return {name: tip for tip, _, name in lines if packs.is_commit_id(tip)}


async def follow_branch(tree: Git, folder: Path, name: str, commit: str) -> None:
    """Moves the job's copy of a user's branch, unless the job has it checked out or has moved it."""
    ref, refs = f"refs/heads/{name}", given_refs(folder)
    now = await tree.commit_of(ref)
    is_unmoved = not now or (now == refs[ref] if ref in refs else await tree.is_ancestor(now, commit))
    if not is_unmoved or await tree.branch() == name:
        return
    # The name may clash with another, as `orca` does with `orca/x`.
    if await tree.succeeds("update-ref", ref, commit, now or ""):
        _write_given(folder, refs | {ref: commit})


def install_hooks(
    folder: Path, hooks: Iterable[CopiedFile], path: str | None, notice: Callable[[str], None]
) -> None:
    """Leaves out a hook that cannot run on this host. `path` is the PATH of jobs."""
    (folder / "hooks").mkdir(exist_ok=True)
    unusable: dict[str, list[str]] = {}
    for hook in hooks:
        name = os.fsdecode(hook.path)
        if os.path.isabs(name) or ".." in Path(name).parts:
            continue
        if hook.mode & 0o100 and (cause := _why_unusable(hook.data, path)):
            unusable.setdefault(cause, []).append(name)
            continue
        file = folder / "hooks" / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(hook.data)
        file.chmod(hook.mode & 0o777 | 0o600)
    for cause, names in unusable.items():
        notice(f"the job lacks the git hook {some(names)}: {cause}. `merge` still runs your commit hooks")


def _why_unusable(script: bytes, path: str | None) -> str:
    if b"\0" in script:
        return "it is a program built for your machine"
    words = os.fsdecode(script.partition(b"\n")[0][2:]).split() if script.startswith(b"#!") else []
    if words and os.path.basename(words[0]) == "env":
        words = [word for word in words[1:] if not word.startswith("-") and "=" not in word]
    interpreter = words[:1]
    for program in interpreter + [tool for mark, tool in _HOOK_TOOLS.items() if mark in script]:
        if not shutil.which(program, path=path):
            return f"{readable(program)} is not installed on the host"
    return ""


def exclude(folder: Path, paths: Iterable[bytes]) -> None:
    """Has git ignore these paths, so that they do not count as the job's work."""
    no_links.append(folder, folder / "info" / "exclude", work_trees.rules_for(paths))


async def exclude_untracked(tree: Git, code: str) -> None:
    """Excludes the paths with that code in `git status`: `!!` for ignored ones, or `??` for the rest."""
    listing = ("--porcelain", "--no-renames", "--ignore-submodules=all", "-uall", "--ignored=matching")
    entries = await tree.entries("status", *listing)
    exclude(await tree.own_folder(), (os.fsencode(each[3:]) for each in entries if each[:2] == code))


async def store(git: Git, bare: Git, commits: Sequence[str], base: str) -> None:
    """Copies commits to the project's repository, which has `base`. The caller gives them refs there."""
    folder = await git.own_folder()
    if not is_private(folder) or set(commits) <= {base}:
        return
    revisions = [*commits, *(f"^{commit}" for commit in {base, *given_refs(folder).values()})]
    packing = ("pack-objects", "--revs", "--quiet", "--delta-base-offset")
    async with packs.scratch_objects(bare) as (scratch, made):
        if isinstance(git, SandboxedGit):
            await _copy_checked(git, [*packing, "--stdout"], revisions, scratch)
        else:
            with (made.parent / "info" / "alternates").open("ab") as file:
                file.write(bytes(folder / "objects") + b"\n")
            unsplit = scratch.using("pack.packSizeLimit=0")
            await unsplit.lines(*packing, "--non-empty", str(made / "pack"), stdin=revisions)
        packs.install(made)
    await store_large_files(git, bare)


async def _copy_checked(git: Git, packing: Sequence[str], revisions: Sequence[str], target: Git) -> None:
    """An object's name there may not be its hash. Stored under it, it would pass for somebody else's file."""
    async with target.streaming("index-pack", "--stdin", "--strict") as indexer:
        with contextlib.closing(indexer.stdin):
            async with git.streaming(*packing) as packer:
                with contextlib.closing(packer.stdin):
                    packer.stdin.write(as_lines(revisions))
                while data := await packer.stdout.read(_PIECE_BYTES):
                    with contextlib.suppress(ConnectionError, RuntimeError):  # its exit status says why
                        indexer.stdin.write(data)
                        await indexer.stdin.drain()


async def store_large_files(git: Git, bare: Git) -> None:
    """A sandbox keeps its new LFS objects to itself. Any other job writes them to the project's store."""
    if isinstance(git, SandboxedGit) and (folder := await git.own_folder()).joinpath("lfs").exists():
        await asyncio.to_thread((await ObjectStore.of(bare)).take_from, git, folder)
