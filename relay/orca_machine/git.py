"""Calling git, on one repository."""

import os
from collections.abc import Mapping
from pathlib import Path

from orca_machine import programs
from orca_proto.errors import Code, FleetError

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


class Git:
    def __init__(self, folder: Path, env: Mapping[str, str] = os.environ, *, bare: bool = False) -> None:
        self.folder = folder
        self.env = {name: value for name, value in env.items() if name not in _REDIRECTS}
        self.env |= {"LC_ALL": "C", "GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0"}
        # safe.bareRepository=explicit forbids finding a bare repository by its folder.
        self._place = ["--git-dir" if bare else "-C", str(folder)]

    def command(self, *arguments: str) -> list[str]:
        return ["git", *self._place, *arguments]

    async def attempt(self, *arguments: str) -> programs.Finished:
        try:
            return await programs.run(self.command(*arguments), env=self.env)
        except FileNotFoundError:
            raise FleetError(
                Code.FAILED, "git is not installed", "Install git, or run in a plain folder with --cwd DIR."
            ) from None

    async def __call__(self, *arguments: str) -> str:
        """The command's output, less its last newline."""
        finished = await self.attempt(*arguments)
        if finished.status:
            raise failure(arguments[0], finished)
        return os.fsdecode(finished.output.removesuffix(b"\n"))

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


def failure(verb: str, finished: programs.Finished) -> FleetError:
    if b"No space left" in finished.errors or b"Disk quota exceeded" in finished.errors:
        return FleetError(Code.NO_SPACE, f"git {verb} failed: the disk is full", "Free some space.")
    return FleetError(Code.FAILED, f"git {verb} failed: {finished.complaint}")
