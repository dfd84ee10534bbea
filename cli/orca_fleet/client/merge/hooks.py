"""Running the checkout's commit hooks on a commit that was made elsewhere.

They run in a scratch copy that holds that commit, so the checkout is not touched. In that copy the hooks,
their scripts and the settings of hook managers are the checkout's, whatever the job did to them.
"""

import asyncio
import contextlib
import os
import re
import shlex
import shutil
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from orca_fleet.client.merge.scratch_checkout import Scratch, copy_ignored, moved_variables
from orca_machine.git import repository_settings, work_trees
from orca_machine.git.checkout import Checkout
from orca_machine.git.run import Git, as_lines, some
from orca_machine.git.user_rules import Rejected
from orca_proto.names import as_bytes

_OF_THE_MESSAGE = {"prepare-commit-msg": "prepare-commit-msg", "commit-msg": "commit-msg"}
# For a plain commit (False) and a merge (True): each hook that `git commit` calls, and the one to run for it.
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
# Enough of a hook's output for a linter's findings.
_LINES_SHOWN = 20
# The output of a hook that ends sooner is shown only if it fails.
_QUIET_SECONDS = 2.0
_POLL_SECONDS = 0.2


@dataclass
class Hooks:
    checkout: Checkout
    config: Mapping[str, str]
    notice: Callable[[str], None]
    # Removes the scratch copy, which is made when it is first needed.
    stack: contextlib.AsyncExitStack
    # False with --no-verify.
    enabled: bool
    # The branch that the commit is for, if that is not the checkout's.
    branch: str = ""
    _runner: "_Runner | None" = None

    @property
    def folder(self) -> Path:
        return repository_settings.hooks_folder(self.checkout.git, self.checkout.common_folder, self.config)

    def exist(self, *, merging: bool) -> bool:
        if not self.enabled:
            return False
        in_config = (value for key, value in self.config.items() if re.fullmatch(r"hook\..+\.event", key))
        return bool(self.present(merging=merging)) or any(event in _HOOKS[False] for event in in_config)

    def present(self, *, merging: bool) -> dict[str, Path]:
        files = {called: self.folder / name for called, name in _HOOKS[merging].items()}
        return {called: file for called, file in files.items() if file.is_file() and os.access(file, os.X_OK)}

    async def run(
        self, tree: str, parents: Sequence[str], message: str, author: Mapping[str, str], *, merging: bool
    ) -> tuple[str, str]:
        if not self.exist(merging=merging):
            return tree, message
        if not self._runner:
            temporary = tempfile.TemporaryDirectory(prefix="orca-fleet-hooks-", ignore_cleanup_errors=True)
            folder = Path(self.stack.enter_context(temporary)).resolve()
            scratch = await Scratch.make(self.checkout, folder / "tree" / self.checkout.top.name)
            scratch.branch = self.branch or scratch.branch
            self._runner = _Runner(self, scratch, folder)
        return await self._runner.commit(tree, parents, message, author, merging=merging)

    def own_files(self) -> set[str]:
        """The files of the work tree that decide what the hooks do."""
        top = self.checkout.top.resolve()
        pending = [*self.present(merging=False).values(), *self.present(merging=True).values()]
        found = {each.resolve() for each in (*pending, *self.folder.glob("**/*"))}
        while pending:
            with pending.pop().open("rb") as file:
                text = re.sub(r"(?m)^\s*#.*", "", os.fsdecode(file.read(_READ_BYTES)))
            if ".husky" in self.folder.parts:
                text += " husky"
            named = [top / word.removeprefix("/") for word in set(re.findall(r"[\w./+-]{3,200}", text))]
            named = [each for each in named if each.suffix in _SCRIPTS or os.access(each, os.X_OK)]
            for word, patterns in _TOOLS.items():
                if re.search(word, text):
                    named += [file for pattern in patterns for file in top.glob(pattern)]
            for each in {each.resolve() for each in named if each.is_file()} - found:
                found.add(each)
                if each.suffix in ("", ".sh", ".bash", ".yaml", ".yml"):
                    pending.append(each)
        inside = (each for each in found if each.is_relative_to(top) and each.is_file())
        return {str(each.relative_to(top)) for each in inside}


class _Runner:
    def __init__(self, hooks: Hooks, scratch: Scratch, folder: Path) -> None:
        self._hooks, self._checkout, self._notice = hooks, hooks.checkout, hooks.notice
        self._own_files = hooks.own_files()
        self._scratch, self._git, self._top = scratch, scratch.git, scratch.git.folder
        self._folder, self._log = folder, folder / "output"
        self._has_ignored = False
        self._hidden: list[str] = []
        git, common = hooks.checkout.git, hooks.checkout.common_folder
        rules = repository_settings.ignore_rules(git, common, hooks.config)
        (folder / "ignored").write_bytes(rules + b"\n")

    async def commit(
        self, tree: str, parents: Sequence[str], message: str, author: Mapping[str, str], *, merging: bool
    ) -> tuple[str, str]:
        git = self._git
        if parents:
            await self._scratch.move_head(parents[0])
        if len(parents) > 1:
            (await git.own_folder() / "MERGE_HEAD").write_bytes(as_lines(parents[1:]))
        await self._check_out(tree)
        committing = (await work_trees.identified(git)).using(
            f"core.hooksPath={self._wrappers(merging)}",
            f"core.excludesFile={self._folder / 'ignored'}",
            "gc.auto=0",
            "maintenance.auto=false",
            "rerere.enabled=false",
            LC_ALL=os.environ.get("LC_ALL", ""),
            **moved_variables(git.env, self._checkout.top, self._top),
            **author,
        )
        try:
            await self._try(committing, message)
        except Rejected:
            # Formatters fail once they have changed a file. As a person would, add it and commit again.
            if not (changed := await git.entries("diff", "--name-only", "--ignore-submodules=all")):
                raise
            await work_trees.update_index(git, "--remove", changed)
            await self._try(committing, message)
            self._notice(f"a commit hook has changed {some(changed)}, and then passed")
        header, _, message = (await git("cat-file", "commit", "HEAD") + "\n").partition("\n\n")
        return header.split()[1], message

    async def _try(self, git: Git, message: str) -> None:
        options = ("--quiet", "--allow-empty", "--allow-empty-message", "--no-gpg-sign", "--cleanup=verbatim")
        self._log.write_bytes(b"")
        showing = asyncio.create_task(self._show_output())
        try:
            finished = await git.attempt("commit", *options, "--file=-", stdin=as_bytes(message))
        finally:
            showing.cancel()
        if finished.status:
            said = (self._log.read_bytes() + finished.output + finished.errors).decode(errors="replace")
            raise Rejected("\n  ".join(said.strip().splitlines()[-_LINES_SHOWN:]) or "it said nothing")

    async def _show_output(self) -> None:
        """A hook that takes long may be asking something."""
        await asyncio.sleep(_QUIET_SECONDS)
        self._notice("your commit hooks are running")
        with self._log.open(errors="replace") as output:
            while True:
                for line in output.read().splitlines():
                    self._notice(f"hook: {line}")
                await asyncio.sleep(_POLL_SECONDS)

    async def _check_out(self, tree: str) -> None:
        git = self._git
        await work_trees.clear_flags(git, self._hidden)
        await self._scratch.check_out(tree)
        if not self._has_ignored:
            self._has_ignored = True
            listing = ("--others", "--ignored", "--exclude-standard", "--directory")
            ignored = await self._checkout.git.entries("ls-files", *listing)
            paths = [each.removesuffix("/") for each in ignored]
            self._ignore(await asyncio.to_thread(copy_ignored, self._checkout.top, self._top, paths))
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
        tracked = (await work_trees.read_index(git)).paths if restored else []
        self._hidden = sorted(set(tracked) & set(restored))
        await work_trees.update_index(git, "--skip-worktree", self._hidden)
        self._ignore(restored)

    def _ignore(self, paths: list[str]) -> None:
        with (self._folder / "ignored").open("ab") as file:
            file.write(work_trees.rules_for(map(os.fsencode, paths)))

    def _wrappers(self, merging: bool) -> Path:
        """Only these hooks, since a post-commit one would act on a commit that is only being tried."""
        folder = self._folder / "hooks"
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        for name, file in self._hooks.present(merging=merging).items():
            # To a file, as a daemon that the hook starts would hold a pipe open.
            line = f'exec {shlex.quote(str(file))} "$@" >>{shlex.quote(str(self._log))} 2>&1'
            (folder / name).write_bytes(os.fsencode(f"#!/bin/sh\n{line}\n"))
            (folder / name).chmod(0o700)
        return folder
