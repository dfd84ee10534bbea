"""Running git on one repository."""

import asyncio
import contextlib
import copy
import os
import re
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple, Self

from orca_machine import programs
from orca_proto.errors import Code, FleetError
from orca_proto.names import shown

# Set when we are run from a hook or an alias; they would point our commands at another repository.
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


class Commit(NamedTuple):
    id: str
    tree: str
    # The committer's, in seconds. Empty if the commit is malformed.
    date: str


class Git:
    def __init__(self, folder: Path, env: Mapping[str, str] = os.environ, *, bare: bool = False) -> None:
        self.folder = folder
        self.env = {name: value for name, value in env.items() if name not in _REDIRECTS}
        self.env |= {"LC_ALL": "C", "GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0"}
        # safe.bareRepository=explicit forbids finding a bare repository by its folder.
        self._place = ["--git-dir" if bare else "-C", str(folder)]
        self._options: list[str] = []
        self._bare = bare
        self._detached = False

    def using(self, *settings: str, **env: str) -> Self:
        """The same repository, with these `key=value` settings and environment variables."""
        other = copy.copy(self)
        other.env = self.env | env
        other._options = [*self._options, *repeated("-c", settings)]
        return other

    def detached(self) -> Self:
        """The same repository, for commands that no signal from the terminal may stop half way."""
        other = copy.copy(self)
        other._detached = True
        return other

    def at(self, folder: Path, *, bare: bool = False) -> "Git":
        """A repository that is reached through this one, such as a submodule, with none of its settings."""
        return Git(folder, self.env, bare=bare)

    def open(self, path: Path) -> BinaryIO:
        """A file of its work tree or its git folder. Raises FileNotFoundError."""
        return path.open("rb")

    def read(self, path: Path) -> bytes:
        """The whole of such a file, or nothing if there is none."""
        return path.read_bytes() if path.is_file() else b""

    async def working_in(self, folder: Path) -> "Git":
        """The same repository, with `folder` in the place of its work tree."""
        other = self.at(folder).using(GIT_DIR=str(await self.own_folder()), GIT_WORK_TREE=str(folder))
        other._options = self._options
        return other

    def command(self, *arguments: str) -> list[str]:
        return ["git", *self._place, *self._options, *arguments]

    async def attempt(self, *arguments: str, stdin: bytes = b"") -> programs.Finished:
        """Runs a command, and leaves its exit status to the caller."""
        argv = self.command(*arguments)
        try:
            return await programs.run(argv, stdin=stdin, env=self.env, start_new_session=self._detached)
        except FileNotFoundError:
            raise FleetError(
                Code.FAILED, "git is not installed", "Install git, or run in a plain folder with --cwd DIR."
            ) from None

    async def __call__(self, *arguments: str, stdin: bytes = b"") -> str:
        """Runs a command that has to succeed. Returns its output without the last newline."""
        finished = await self.attempt(*arguments, stdin=stdin)
        if finished.status:
            raise failure(arguments[0], finished)
        return os.fsdecode(finished.output.removesuffix(b"\n"))

    async def succeeds(self, *arguments: str, stdin: bytes = b"") -> bool:
        return (await self.attempt(*arguments, stdin=stdin)).status == 0

    @contextlib.asynccontextmanager
    async def streaming(self, *arguments: str) -> AsyncIterator[programs.Program]:
        """Runs a command whose stdin or stdout the caller streams. Raises after the block if it failed."""
        async with programs.started(self.command(*arguments), env=self.env) as program:
            reading = asyncio.create_task(program.stderr.read())
            try:
                yield program
                errors = await reading
            finally:
                reading.cancel()
            if status := await program.wait():
                raise failure(arguments[0], programs.Finished(status, b"", errors))

    async def entries(self, verb: str, *arguments: str) -> list[str]:
        """The output of a command that takes -z."""
        return (await self(verb, "-z", *arguments)).split("\0")[:-1]

    async def lines(self, *arguments: str, stdin: Iterable[str] = ()) -> list[str]:
        """For a command that reads and prints a line for each item."""
        output = await self(*arguments, stdin=as_lines(stdin))
        return output.split("\n") if output else []

    async def walk(self, wanted: Iterable[str], known: Iterable[str], *options: str) -> list[str]:
        """`rev-list` of what `wanted` reaches and `known` does not. Both go on stdin, so may be long."""
        revisions = [*wanted, *(f"^{commit}" for commit in known)]
        return await self.lines("rev-list", "--stdin", *options, stdin=revisions)

    async def present(self, ids: Iterable[str]) -> list[str]:
        """Those of the objects that the repository has, in the order given."""
        if not (asked := list(dict.fromkeys(ids))):
            return []
        answers = await self.using(**OFFLINE).lines("cat-file", "--batch-check=%(objectname)", stdin=asked)
        return [answer for answer in answers if " " not in answer]

    async def refs(self, *patterns: str) -> dict[str, str]:
        """The object of each ref, by its full name."""
        listed = await self.lines("for-each-ref", "--format=%(refname) %(objectname)", *patterns)
        return dict(line.split(" ") for line in listed)

    async def set_refs(self, refs: Mapping[str, str | None]) -> None:
        """Updates them in one transaction. A value of None deletes its ref."""
        if odd := next((each for each in (*refs, *refs.values()) if "\n" in (each or "")), None):
            raise FleetError(Code.FAILED, f"{odd[:80]!r} is neither a ref nor an object")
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

    async def commit(self, revision: str) -> Commit:
        """Raises if there is none."""
        line = await self("log", "-1", "--no-show-signature", "--format=%H %T %ct", revision, "--")
        return Commit(*line.split(" "))

    async def is_ancestor(self, older: str, newer: str) -> bool:
        return older == newer or await self.optional("merge-base", "--is-ancestor", older, newer) is not None

    async def merge_bases(self, one: str, other: str) -> list[str]:
        return (await self.optional("merge-base", "--all", one, other) or "").split()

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


def as_lines(lines: Iterable[str]) -> bytes:
    return os.fsencode("".join(f"{line}\n" for line in lines))


def repeated(option: str, values: Iterable[str]) -> list[str]:
    """The arguments that give an option once for each value."""
    return [word for value in values for word in (option, value)]


def is_true(value: str | None) -> bool:
    """Reads a boolean in git's config."""
    return value is not None and value.lower() not in ("", "0", "false", "no", "off")


def pointer(file: Path) -> Path | None:
    """Where a worktree's `.git` file leads, or the `gitdir` file that leads back."""
    text = file.read_bytes().removeprefix(b"gitdir: ").rstrip(b"\n") if file.is_file() else b""
    return Path(os.path.normpath(file.parent / os.fsdecode(text))) if text else None


def some(names: Sequence[str], count: int = 0) -> str:
    """Lists the first few names for a message. `count` is the total, if `names` is not all of them."""
    listed = [readable(name) for name in names[:_NAMES_SHOWN]]
    more = max(count, len(names)) - len(listed)
    return ", ".join(listed) + (f" and {more} more" if more else "")


def readable(output: str) -> str:
    """Escapes the bytes in git's output that are not UTF-8, which a message cannot hold."""
    return shown(os.fsencode(output))


def failure(verb: str, finished: programs.Finished) -> FleetError:
    if re.search(rb"No space left|Disk quota exceeded|Out of diskspace", finished.errors, re.IGNORECASE):
        return FleetError(Code.NO_SPACE, f"git {verb} failed: the disk is full", "Free some space.")
    if re.search(rb"(unable to|failed to|couldn't) write (file )?[^:\n]*$", finished.errors, re.MULTILINE):
        message = f"git {verb} could not write its files, and the disk is probably full"  # git names no cause
        return FleetError(Code.NO_SPACE, message, "Free some space.")
    return FleetError(Code.FAILED, f"git {verb} failed: {finished.complaint}")
