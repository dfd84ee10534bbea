"""Calling git, on one repository."""

import asyncio
import contextlib
import copy
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Self

from orca_machine import programs
from orca_proto.errors import Code, FleetError
from orca_proto.names import shown

# Set when we are run from a hook or an alias; they would turn a command on some other repository.
_REDIRECTS = frozenset(
    {
        "GIT_ALTERNATE_OBJECT_DIRECTORIES",
        "GIT_COMMON_DIR",
        "GIT_DIR",
        "GIT_INDEX_FILE",
        "GIT_NAMESPACE",
        "GIT_OBJECT_DIRECTORY",
        "GIT_PREFIX",
        "GIT_QUARANTINE_PATH",
        "GIT_WORK_TREE",
    }
)

_NAMES_SHOWN = 5
NO_HOOKS = "core.hooksPath=/dev/null"
OLDEST_VERSION = (2, 30)
# With these a partial clone fetches nothing that it lacks. Not every git knows the first.
OFFLINE = {"GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": "none"}


class Git:
    def __init__(self, folder: Path, env: Mapping[str, str] = os.environ, *, bare: bool = False) -> None:
        self.folder = folder
        self.env = {name: value for name, value in env.items() if name not in _REDIRECTS}
        self.env |= {"LC_ALL": "C", "GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0"}
        # safe.bareRepository=explicit forbids finding a bare repository by its folder.
        self._place = ["--git-dir" if bare else "-C", str(folder)]
        self._bare = bare
        self._detached = False

    def using(self, *settings: str, **env: str) -> Self:
        """The same repository, with these `key=value` settings and these variables."""
        other = copy.copy(self)
        other.env = self.env | env
        other._place = [*self._place, *(word for setting in settings for word in ("-c", setting))]
        return other

    def detached(self) -> Self:
        """The same repository, for commands that no signal from the terminal may stop half way."""
        other = copy.copy(self)
        other._detached = True
        return other

    async def working_in(self, folder: Path) -> "Git":
        """The same repository, with `folder` in the place of its work tree."""
        other = Git(folder, self.env).using(GIT_DIR=str(await self.own_folder()), GIT_WORK_TREE=str(folder))
        other._place += self._place[2:]
        return other

    def command(self, *arguments: str) -> list[str]:
        return ["git", *self._place, *arguments]

    async def attempt(self, *arguments: str, stdin: bytes = b"") -> programs.Finished:
        argv = self.command(*arguments)
        try:
            async with programs.started(argv, env=self.env, start_new_session=self._detached) as program:
                with contextlib.closing(program.stdin):  # closing waits for what is buffered
                    program.stdin.write(stdin)
                output, errors = await asyncio.gather(program.stdout.read(), program.stderr.read())
                return programs.Finished(await program.wait(), output, errors)
        except FileNotFoundError:
            raise FleetError(
                Code.FAILED, "git is not installed", "Install git, or run in a plain folder with --cwd DIR."
            ) from None

    async def __call__(self, *arguments: str, stdin: bytes = b"") -> str:
        """The command's output, less its last newline."""
        finished = await self.attempt(*arguments, stdin=stdin)
        if finished.status:
            raise failure(arguments[0], finished)
        return os.fsdecode(finished.output.removesuffix(b"\n"))

    async def entries(self, verb: str, *arguments: str) -> list[str]:
        """The output of a command that takes -z."""
        return (await self(verb, "-z", *arguments)).split("\0")[:-1]

    async def lines(self, *arguments: str, stdin: Iterable[str] = ()) -> list[str]:
        """For a command that reads and prints a line for each item."""
        output = await self(*arguments, stdin=os.fsencode("".join(f"{line}\n" for line in stdin)))
        return output.split("\n") if output else []

    async def walk(self, wanted: Iterable[str], known: Iterable[str], *options: str) -> list[str]:
        """`rev-list` of what `wanted` has and `known` lacks, however many there are of each."""
        revisions = [*wanted, *(f"^{commit}" for commit in known)]
        return await self.lines("rev-list", "--stdin", *options, stdin=revisions)

    async def present(self, ids: Iterable[str]) -> list[str]:
        """The objects that it has, in their order."""
        if not (asked := list(dict.fromkeys(ids))):
            return []
        answers = await self.using(**OFFLINE).lines("cat-file", "--batch-check=%(objectname)", stdin=asked)
        return [answer for answer in answers if " " not in answer]

    async def refs(self, *patterns: str) -> dict[str, str]:
        """The object of each ref, by its full name."""
        listed = await self.lines("for-each-ref", "--format=%(refname) %(objectname)", *patterns)
        return dict(line.partition(" ")[::2] for line in listed)

    async def set_refs(self, refs: Mapping[str, str | None]) -> None:
        """All or none. None deletes a ref."""
        if refs:
            updates = (f"update {name} {new}" if new else f"delete {name}" for name, new in refs.items())
            patient = self.using(NO_HOOKS, "core.filesRefLockTimeout=5000", "core.packedRefsTimeout=5000")
            await patient.lines("update-ref", "--stdin", stdin=updates)

    async def config(self) -> dict[str, str]:
        """A key with no value is true, as it is to git."""
        entries = (entry.partition("\n") for entry in await self.entries("config", "--list"))
        return {key: value if has_value else "true" for key, has_value, value in entries}

    async def optional(self, *arguments: str) -> str | None:
        """For queries that answer "there is none" with status 1."""
        finished = await self.attempt(*arguments)
        if finished.status not in (0, 1):
            raise failure(arguments[0], finished)
        return None if finished.status else os.fsdecode(finished.output.removesuffix(b"\n"))

    async def commit_of(self, revision: str) -> str | None:
        return await self.optional(
            "rev-parse", "--quiet", "--verify", "--end-of-options", f"{revision}^{{commit}}"
        )

    async def is_ancestor(self, older: str, newer: str) -> bool:
        return older == newer or await self.optional("merge-base", "--is-ancestor", older, newer) is not None

    async def tree_of(self, commit: str) -> str:
        return await self("rev-parse", f"{commit}^{{tree}}")

    async def branch(self) -> str | None:
        """None for a detached HEAD."""
        ref = await self.optional("symbolic-ref", "--quiet", "HEAD")
        return ref and ref.removeprefix("refs/heads/")

    async def own_folder(self) -> Path:
        """Where git keeps what belongs to this work tree alone, such as its index."""
        if self._bare:
            return self.folder
        if (self.folder / ".git" / "HEAD").exists():
            return self.folder / ".git"
        return pointer(self.folder / ".git") or Path(await self("rev-parse", "--absolute-git-dir"))

    async def common_folder(self) -> Path:
        """Where git keeps what all of its work trees share, such as the objects."""
        own = await self.own_folder()
        return pointer(own / "commondir") or own


def is_true(value: str | None) -> bool:
    """Of a value in git's config."""
    return value is not None and value.lower() not in ("", "0", "false", "no", "off")


def pointer(file: Path) -> Path | None:
    """Where a worktree's `.git` file leads, or the `gitdir` file that leads back."""
    text = file.read_bytes().removeprefix(b"gitdir: ").rstrip(b"\n") if file.is_file() else b""
    return Path(os.path.normpath(file.parent / os.fsdecode(text))) if text else None


def some(names: Sequence[str], count: int = 0) -> str:
    """The first few for a message, out of `count` if `names` is not all of them."""
    more = max(count, len(names)) - len(names[:_NAMES_SHOWN])
    return ", ".join(map(readable, names[:_NAMES_SHOWN])) + (f" and {more} more" if more else "")


def readable(output: str) -> str:
    """Git's output holds any bytes, and a message only UTF-8."""
    return shown(os.fsencode(output))


def failure(verb: str, finished: programs.Finished) -> FleetError:
    if re.search(rb"No space left|Disk quota exceeded|Out of diskspace", finished.errors, re.IGNORECASE):
        return FleetError(Code.NO_SPACE, f"git {verb} failed: the disk is full", "Free some space.")
    if re.search(rb"(unable to|failed to|couldn't) write (file )?[^:\n]*$", finished.errors, re.MULTILINE):
        message = f"git {verb} could not write its files, and the disk is probably full"  # git names no cause
        return FleetError(Code.NO_SPACE, message, "Free some space.")
    return FleetError(Code.FAILED, f"git {verb} failed: {finished.complaint}")
