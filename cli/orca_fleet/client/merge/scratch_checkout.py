"""A copy of a checkout, with its branch, refs, config and submodules, in which a commit can be tried."""

import shutil
from dataclasses import dataclass, field
from pathlib import Path

from orca_machine.git import packs, work_trees
from orca_machine.git.checkout import Checkout
from orca_machine.git.run import Git, as_lines

# Linked from the checkout's git folder, so new objects go straight to its store.
_SHARED = ("objects", "info", "hooks", "lfs", "shallow")
_OWN_CONFIG = """\
[core]
\tbare = false
\tsparseCheckout = false
# Refs that this copy lacks need the objects too, so no command here may delete one.
[extensions]
\tpreciousObjects = true
"""


@dataclass
class Scratch:
    checkout: Checkout
    git: Git
    branch: str | None
    # The checkout's submodules at any depth, and the copies that have been made of those directly in it.
    _submodules: dict[str, Checkout]
    _inner: dict[str, "Scratch"] = field(default_factory=dict)

    @classmethod
    async def make(cls, checkout: Checkout, top: Path) -> "Scratch":
        git = Git(top, checkout.git.env).using(*work_trees.PLAIN_INDEX, "submodule.recurse=false")
        top.mkdir(parents=True, exist_ok=True)
        await packs.init(git, checkout.project)
        folder, own = top / ".git", await checkout.git.own_folder()
        shutil.rmtree(folder / "objects")
        # git-crypt keeps its key in the git folder of each worktree.
        for source in (*(checkout.common_folder / name for name in _SHARED), own / "git-crypt"):
            if source.exists():
                (folder / source.name).symlink_to(source)
        for file in (checkout.common_folder / "config", own / "config.worktree"):
            await git("config", "--add", "include.path", str(file))
        with (folder / "config").open("a") as config:
            config.write(_OWN_CONFIG)
        refs = await checkout.git.refs("refs/heads", "refs/tags", "refs/remotes")
        (folder / "packed-refs").write_bytes(as_lines(f"{tip} {name}" for name, tip in refs.items()))
        return cls(checkout, git, await checkout.git.branch(), await checkout.submodule_checkouts())

    async def move_head(self, commit: str) -> None:
        if self.branch:
            await self.git("symbolic-ref", "HEAD", f"refs/heads/{self.branch}")
            await self.git("update-ref", "HEAD", commit)
        else:
            await self.git("update-ref", "--no-deref", "HEAD", commit)

    async def check_out(self, tree: str) -> None:
        await self.git("read-tree", "--reset", "-u", tree)
        if not self._submodules:
            return
        for path, pin in (await work_trees.gitlinks(self.git)).items():
            if (checkout := self._submodules.get(path)) and await checkout.git.present([pin]):
                if path not in self._inner or not (self.git.folder / path / ".git").exists():
                    self._inner[path] = await Scratch.make(checkout, self.git.folder / path)
                await self._inner[path].move_head(pin)
                await self._inner[path].check_out(pin)
