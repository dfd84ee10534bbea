"""Running the checkout's commit hooks on a commit that was made elsewhere.

They run in a scratch worktree that holds that commit, so the checkout is not touched. The hooks, the scripts
that they name and their tools' settings are the checkout's there, whatever the job did to them.
"""

import contextlib
import os
import re
import shlex
import shutil
import tempfile
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from orca_machine import repository_settings, work_trees
from orca_machine.checkout import Checkout
from orca_machine.git import NO_HOOKS, Git

_OF_THE_MESSAGE = {"prepare-commit-msg": "prepare-commit-msg", "commit-msg": "commit-msg"}
# By whether git made the commit in a merge: the hook that `git commit` calls, and the one that stands for it.
_HOOKS = {
    False: {"pre-commit": "pre-commit", **_OF_THE_MESSAGE},
    True: {"pre-commit": "pre-merge-commit", **_OF_THE_MESSAGE},
}
# A word in a hook, and the files in which that tool looks up what to run.
_TOOLS = {
    r"pre[-_]commit|prek": (".pre-commit-config.yaml",),
    r"lefthook": ("lefthook.yml", "lefthook.yaml", ".lefthook.yml", "lefthook.toml"),
    r"husky": (".husky/*",),
    r"lint-staged": (".lintstagedrc*", "lint-staged.config.*"),
    r"\b(npm|npx|pnpm|yarn|bun)\b": ("package.json",),
    r"\bmake\b": ("Makefile", "GNUmakefile"),
    r"\bjust\b": ("justfile", "Justfile"),
}
_SCRIPTS = (".sh", ".bash", ".py", ".js", ".mjs", ".cjs", ".pl", ".rb")
# Enough of any script to find what it calls.
_READ_BYTES = 256 << 10
_SCRATCH = "orca-fleet-hooks-"
# Of a hook's output: enough for a linter's findings.
_LINES_SHOWN = 20


class Rejected(Exception):
    """Holds the end of the hook's output."""


@dataclass
class Hooks:
    checkout: Checkout
    config: Mapping[str, str]
    # Closes the scratch worktree, which is made when it is first needed.
    stack: contextlib.AsyncExitStack
    _scratch: "_Scratch | None" = None

    @property
    def folder(self) -> Path:
        return repository_settings.hooks_folder(self.checkout.git, self.checkout.home, self.config)

    def exist(self, *, merging: bool) -> bool:
        in_config = (value for key, value in self.config.items() if re.fullmatch(r"hook\..+\.event", key))
        return bool(self._present(merging=merging)) or any(event in _HOOKS[False] for event in in_config)

    def _present(self, *, merging: bool) -> dict[str, Path]:
        files = {called: self.folder / name for called, name in _HOOKS[merging].items()}
        return {called: file for called, file in files.items() if file.is_file() and os.access(file, os.X_OK)}

    async def run(
        self, tree: str, parents: Sequence[str], message: str, author: Mapping[str, str], *, merging: bool
    ) -> tuple[str, str]:
        """Returns the tree and the message as the hooks leave them. Raises Rejected."""
        if not self.exist(merging=merging):
            return tree, message
        self._scratch = self._scratch or await self.stack.enter_async_context(_Scratch.made(self))
        return await self._scratch.commit(tree, parents, message, author, self._present(merging=merging))

    def own_files(self) -> set[str]:
        """The files of the work tree that decide what the hooks do."""
        top = self.checkout.top.resolve()
        pending = [*self._present(merging=False).values(), *self._present(merging=True).values()]
        found = {each.resolve() for each in (*pending, *self.folder.glob("**/*"))}
        while pending:
            with pending.pop().open("rb") as file:
                text = re.sub(r"(?m)^\s*#.*", "", os.fsdecode(file.read(_READ_BYTES)))
            text += " husky" if ".husky" in self.folder.parts else ""
            named = [top / word.removeprefix("/") for word in set(re.findall(r"[\w./+-]{3,200}", text))]
            named = [each for each in named if each.suffix in _SCRIPTS or os.access(each, os.X_OK)]
            for word, patterns in _TOOLS.items():
                if re.search(word, text):
                    named += [file for pattern in patterns for file in top.glob(pattern)]
            for each in {each.resolve() for each in named if each.is_file()} - found:
                found.add(each)
                pending += [each] if each.suffix in ("", ".sh", ".bash", ".yaml", ".yml") else []
        inside = (each for each in found if each.is_relative_to(top) and each.is_file())
        return {str(each.relative_to(top)) for each in inside}


class _Scratch:
    def __init__(self, hooks: Hooks, folder: Path) -> None:
        self._checkout = hooks.checkout
        self._own_files = hooks.own_files()
        self._folder = folder
        self._top = folder / "tree" / self._checkout.top.name
        self._git = Git(self._top, self._checkout.git.env).given(
            *work_trees.PLAIN_INDEX, "submodule.recurse=false"
        )
        self._is_linked = False
        self._hidden: list[str] = []

    @classmethod
    @contextlib.asynccontextmanager
    async def made(cls, hooks: Hooks) -> AsyncIterator["_Scratch"]:
        git = hooks.checkout.git.given(NO_HOOKS)
        with tempfile.TemporaryDirectory(prefix=_SCRATCH, ignore_cleanup_errors=True) as folder:
            scratch = cls(hooks, Path(folder))
            await git.detached()("worktree", "add", "--quiet", "--detach", "--no-checkout", str(scratch._top))
            own = await scratch._git.own_folder()
            try:
                # git-crypt looks for its key in the git folder of the worktree that it runs in.
                if (key := await git.own_folder() / "git-crypt").exists():
                    (own / "git-crypt").symlink_to(key)
                rules = repository_settings.ignore_rules(git, hooks.checkout.home, hooks.config)
                Path(folder, "ignored").write_bytes(rules + b"\n")
                yield scratch
            finally:
                shutil.rmtree(own, ignore_errors=True)
                with contextlib.suppress(OSError):
                    own.parent.rmdir()

    async def commit(
        self,
        tree: str,
        parents: Sequence[str],
        message: str,
        author: Mapping[str, str],
        hooks: Mapping[str, Path],
    ) -> tuple[str, str]:
        git = self._git
        if parents:
            await git("update-ref", "--no-deref", "HEAD", parents[0])
        if parents[1:]:
            (await git.own_folder() / "MERGE_HEAD").write_text("".join(f"{each}\n" for each in parents[1:]))
        await self._check_out(tree)
        committing = (await work_trees.identified(git)).given(
            *(f"core.hooksPath={self._wrappers(hooks)}", f"core.excludesFile={self._folder / 'ignored'}"),
            *("gc.auto=0", "maintenance.auto=false", "rerere.enabled=false"),
            LC_ALL=os.environ.get("LC_ALL", ""),
            **author,
        )
        options = ("--quiet", "--allow-empty", "--allow-empty-message", "--no-gpg-sign", "--cleanup=verbatim")
        finished = await committing.attempt("commit", *options, "--file=-", stdin=os.fsencode(message))
        if finished.status:
            said = (finished.output + finished.errors).decode(errors="replace").strip().splitlines()
            raise Rejected("\n  ".join(said[-_LINES_SHOWN:]) or "it said nothing")
        header, _, message = (await git("cat-file", "commit", "HEAD") + "\n").partition("\n\n")
        return header.split()[1], message

    async def _check_out(self, tree: str) -> None:
        git = self._git
        await work_trees.reveal(git, self._hidden)
        await git("read-tree", "--reset", "-u", tree)
        if not self._is_linked:
            await self._link_ignored()
        restored = []
        for path in self._own_files:
            ours, theirs = self._checkout.top / path, self._top / path
            is_plain = theirs.resolve() == self._top.resolve() / path
            if ".git" in Path(path).parts or (not is_plain and theirs.resolve() == ours.resolve()):
                continue
            if not is_plain or theirs.is_dir():
                raise Rejected(
                    f"the job has put a link or a folder in the place of {path}, which the hooks use"
                )
            if not theirs.exists() or theirs.read_bytes() != ours.read_bytes():
                theirs.parent.mkdir(parents=True, exist_ok=True)
                theirs.unlink(missing_ok=True)
                shutil.copy(ours, theirs)
                restored.append(path)
        # So that the commit keeps the job's version, and no tool puts that back for being the staged one.
        self._hidden = (
            sorted(set((await work_trees.read_index(git)).paths) & set(restored)) if restored else []
        )
        await work_trees.update_index(git, "--skip-worktree", self._hidden)
        self._ignore(restored)

    async def _link_ignored(self) -> None:
        """Hooks use tools that are installed in the checkout, as in node_modules or .venv."""
        self._is_linked = True
        listing = ("--others", "--ignored", "--exclude-standard", "--directory")
        linked = []
        for path in (
            each.removesuffix("/") for each in await self._checkout.git.entries("ls-files", *listing)
        ):
            link = self._top / path
            is_inside = link.parent.resolve() == self._top.resolve() / Path(path).parent
            if is_inside and link.parent.is_dir() and not os.path.lexists(link):
                link.symlink_to(self._checkout.top / path)
                linked.append(path)
        self._ignore(linked)

    def _ignore(self, paths: list[str]) -> None:
        with (self._folder / "ignored").open("ab") as file:
            file.write(work_trees.rules_for(map(os.fsencode, paths)))

    def _wrappers(self, hooks: Mapping[str, Path]) -> Path:
        """Only these hooks, since a post-commit one would act on a commit that is only being tried."""
        folder = self._folder / "hooks"
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        for name, file in hooks.items():
            (folder / name).write_bytes(os.fsencode(f'#!/bin/sh\nexec {shlex.quote(str(file))} "$@"\n'))
            (folder / name).chmod(0o700)
        return folder
