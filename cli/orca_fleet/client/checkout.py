"""The user's repository, which only the client ever opens."""

import asyncio
import hashlib
import os
import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from orca_machine import processes
from orca_machine.git import Git, failure
from orca_proto.errors import Code, FleetError
from orca_proto.names import shown
from orca_proto.v1.workspace_pb2 import NewWorktree, Project, Remote


def without_credentials(url: str) -> str:
    """Over HTTP even a user name or a query may be a token. Over SSH the name is needed, and no secret."""
    helper, separator, address = url.partition("::")
    if separator and re.fullmatch(r"[\w+.-]+", helper):
        return f"{helper}::{without_credentials(address)}"
    if "://" not in url:
        return url
    parts = urlsplit(url)
    user, _, host = parts.netloc.rpartition("@")
    user = user.partition(":")[0] if "ssh" in parts.scheme else ""
    return f"{parts.scheme}://{user}{'@' if user else ''}{host}{parts.path}"


@dataclass(frozen=True)
class Checkout:
    git: Git
    top: Path
    project: Project
    subfolder: str

    @classmethod
    async def find(cls, folder: Path) -> "Checkout | None":
        """None outside any work tree. A repository that git refuses to open is an error."""
        if not any((each / ".git").exists() for each in (folder, *folder.parents)):
            return None
        git = Git(folder)
        finished = await git.attempt("rev-parse", "--show-toplevel")
        if re.search(rb"not a git repository \(or any|must be run in a work tree", finished.errors):
            return None
        if finished.status:
            raise failure("rev-parse", finished)
        top = Path(os.fsdecode(finished.output.removesuffix(b"\n")))
        common, hashing = await asyncio.gather(
            git("rev-parse", "--git-common-dir"), git("rev-parse", "--show-object-format")
        )
        home = (folder / common).resolve()
        label = re.sub(r"[^A-Za-z0-9]+", "-", (home.parent if home.name == ".git" else home).name)[:30].strip(
            "-"
        )
        # One repository's linked worktrees are one project. The same path on another machine is not.
        key = hashlib.sha256(os.fsencode(f"{processes.here().machine}:{home}:{hashing}")).hexdigest()[:12]
        project = Project(id=f"{label or 'repo'}-{key}", object_format=hashing)
        return cls(Git(top), top, project, os.path.relpath(folder.resolve(), top))

    async def new_worktree(self, base: str | None, branch: str | None) -> NewWorktree:
        revision = base or "HEAD"
        commit, settings = await asyncio.gather(
            self.git.commit_of(revision), self.git("config", "--null", "--list")
        )
        if commit is None and base:
            raise FleetError(
                Code.NOT_FOUND, f"{self.top} has no commit {base!r}", "`git branch --all` lists the branches."
            )
        if commit is None:
            raise FleetError(
                Code.BAD_INPUT,
                f"the repository {self.top} has no commit yet, so there is nothing to make a worktree of",
                "Commit something, or run in a plain folder with --cwd DIR.",
            )
        if branch and (
            branch.startswith("-")
            or await self.git.optional("check-ref-format", f"refs/heads/{branch}") is None
        ):
            raise FleetError(
                Code.BAD_INPUT,
                f"{branch!r} cannot name a branch",
                "`git help check-ref-format` has the rules.",
            )
        ref = await self.git("rev-parse", "--verify", "--symbolic-full-name", "--end-of-options", revision)
        config = dict(shown(os.fsencode(entry)).partition("\n")[::2] for entry in settings.split("\0"))
        remotes = [match[1] for key in config if (match := re.fullmatch(r"remote\.(.+)\.url", key))]
        return NewWorktree(
            project=self.project,
            commit=commit,
            base_branch=ref.removeprefix("refs/heads/") if ref.startswith("refs/heads/") else "",
            branch=branch or "",
            subfolder=os.fsencode(self.subfolder),
            remotes=await asyncio.gather(*map(self._remote, remotes)),
            user_name=config.get("user.name", ""),
            user_email=config.get("user.email", ""),
        )

    async def is_dirty(self) -> bool:
        return bool(await self.git("status", "--porcelain", "--untracked-files=normal"))

    async def _remote(self, name: str) -> Remote:
        """As git would use it, after the user's `insteadOf` rules, which the host does not have."""
        answers = [
            await self.git.attempt("remote", "get-url", *flags, "--", name) for flags in ((), ("--push",))
        ]
        # A remote that is only in the global config has no answer, and so is not set on the host.
        fetch, push = (without_credentials(shown(answer.output).strip()) for answer in answers)
        return Remote(name=name, url=fetch, push_url="" if push == fetch else push)
