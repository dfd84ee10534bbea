"""What would be lost with a worktree. A check that fails raises; it never reads as "nothing"."""

from pathlib import Path

from orca_machine.git import Git

_NAMES_SHOWN = 5


async def own_commits(git: Git, tip: str, branch: str, base: str) -> int:
    """How many commits under `tip` no ref holds, `branch` aside."""
    others = [base, f"--exclude={branch}", "--branches", "--tags", "--remotes", "--glob=refs/orca"]
    return int(await git("rev-list", "--count", tip, "--not", *others))


def _some(names: list[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(names[:_NAMES_SHOWN]) + more


async def losses(tree: Git, admin: Path, branch: str, base: str) -> list[str]:
    """What exists only in the worktree, given that its branch stays."""
    listed = await tree(
        "status",
        "--porcelain",
        "-z",
        "--no-renames",
        "--ignored",
        "--untracked-files=normal",
        "--ignore-submodules=none",
    )
    entries = [entry for entry in listed.split("\0") if entry]
    found = []
    if changed := [entry[3:] for entry in entries if entry[:2] != "!!"]:
        found.append(f"uncommitted changes ({_some(changed)})")
    if ignored := [entry[3:] for entry in entries if entry[:2] == "!!"]:
        found.append(f"ignored files ({_some(ignored)})")
    detached = await tree.optional("symbolic-ref", "--quiet", "HEAD") is None
    if detached and (count := await own_commits(tree, "HEAD", branch, base)):
        found.append(f"{count} commit(s) on no branch")
    # A repository inside it, such as a submodule, holds commits that its status does not show.
    links = [
        entry.partition("\t")[2]
        for entry in (await tree("ls-files", "--stage", "-z")).split("\0")
        if entry[:6] == "160000"
    ]
    if nested := [path for path in links if (tree.folder / path / ".git").exists()]:
        found.append(f"repositories of its own ({_some(nested)})")
    elif (admin / "modules").exists():
        found.append("submodule repositories")
    return found
