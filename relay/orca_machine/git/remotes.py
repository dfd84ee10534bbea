"""Reading, fetching and pushing the branches of a remote, with the logins that git has."""

import asyncio
import os
import re
from dataclasses import dataclass
from typing import NamedTuple

from orca_machine import programs
from orca_machine.git import lfs
from orca_machine.git.run import NO_HOOKS, Git
from orca_proto.errors import Code, FleetError
from orca_proto.names import printable

# Leaves time to type a password.
_LISTING_SECONDS = 120.0
# A large first push on a slow link takes long, and so may a pre-push hook that runs tests.
_TRANSFER_SECONDS = 3600.0
# A transfer that has stalled for a minute ends.
_STALL = ("http.lowSpeedLimit=1", "http.lowSpeedTime=60")
_NO_LOGIN = re.compile(
    r"Authentication failed|could not read (Username|Password)|Permission denied \(|returned error: 40[13]"
    r"|Host key verification failed|Permission to .* denied"
)
_DOWN = re.compile(
    r"Could not resolve host|Failed to connect|Couldn't connect|Connection (refused|reset|closed|timed out)"
    r"|Network is unreachable|No route to host|returned error: (5\d\d|429)|Operation (too slow|timed out)"
    r"|Empty reply from server"
)
_MOVED = re.compile(rb"\(stale info\)|cannot lock ref .*(but expected|already exists)")
_PROTECTED = re.compile(r"(?i)protected branch|GH006|GH013")
# Enough for what a server or a hook says of a push.
_LINES_SHOWN = 15


def _said(finished: programs.Finished) -> str:
    """Without any login that is part of a URL."""
    said = printable((finished.errors + finished.output).decode(errors="replace"))
    lines = [line.rstrip() for line in re.sub(r"://[^/\s]*@", "://", said).splitlines()]
    lines = [line for line in lines if line not in ("", "Done", "remote:") and not line.startswith("To ")]
    return "\n  ".join(lines[-_LINES_SHOWN:])


class Heads(NamedTuple):
    # The commit of each branch that was asked for and exists, and of the default branch.
    commits: dict[str, str]
    default: str


class Moved(FleetError):
    """The branch is no longer where it was a moment ago."""


@dataclass(frozen=True)
class RemoteRepository:
    git: Git
    # A remote's name, or a URL, which may hold a login.
    address: str
    # What to call it in messages.
    name: str

    async def heads(self, *branches: str) -> Heads:
        refs = [f"refs/heads/{branch}" for branch in branches]
        finished = await self._run("ls-remote", "--symref", "--", self.address, "HEAD", *refs)
        if finished.status:
            raise self._failure(f"{self.name} cannot be read", finished)
        listed = [line.split("\t") for line in os.fsdecode(finished.output).splitlines()]
        commits = {ref: commit for commit, ref in listed if " " not in commit}
        target = next((each for each, ref in listed if ref == "HEAD" and " " in each), "")
        default = target.removeprefix("ref: refs/heads/") if "HEAD" in commits else ""
        found = {branch: commits[ref] for branch, ref in zip(branches, refs, strict=True) if ref in commits}
        return Heads(found | ({default: commits["HEAD"]} if default else {}), default)

    async def branches(self) -> list[str]:
        finished = await self._run("ls-remote", "--heads", "--", self.address)
        if finished.status:
            raise self._failure(f"{self.name} cannot be read", finished)
        return [line.partition("\trefs/heads/")[2] for line in os.fsdecode(finished.output).splitlines()]

    async def fetch(self, branch: str, commit: str) -> None:
        """Gets the branch, which `heads` has found at that commit."""
        if await self.git.present([commit]):
            return
        await self._fetch(f"refs/heads/{branch}", branch)
        if not await self.git.present([commit]):
            raise self._moved(branch)

    async def fetch_commit(self, commit: str) -> None:
        await self._fetch(commit, commit[:12])

    async def _fetch(self, wanted: str, label: str) -> None:
        options = ("--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules", "--no-auto-gc")
        quiet = RemoteRepository(self.git.using(NO_HOOKS), self.address, self.name)
        finished = await quiet._run("fetch", *options, "--", self.address, wanted)
        if finished.status:
            raise self._failure(f"{label} cannot be fetched from {self.name}", finished)

    async def check_may_push(self) -> None:
        """A dry run logs in, and sends nothing."""
        options = ("--dry-run", "--no-verify", "--no-follow-tags")
        finished = await self._run("push", *options, "--", self.address, ":refs/heads/orca-fleet-dry-run")
        if finished.status:
            raise self._failure(f"{self.name} takes no push", finished)

    async def fetch_large_files(self, commit: str) -> None:
        """Those that cannot be had stay pointers, as they do in a job's first checkout."""
        if await lfs.named(self.git, commit):
            await self._run("lfs", "fetch", self.address, commit)

    async def push(self, commit: str, branch: str, before: str, known: list[str], *, verify: bool) -> None:
        """Only if the branch is still at `before`, or absent for an empty one. The remote has `known`."""
        if large := await lfs.added(self.git, [commit], known):
            store = await lfs.ObjectStore.of(self.git)
            for name in set(large) - set(store.lacking(large)):
                finished = await self._run("lfs", "push", "--object-id", self.address, name)
                if finished.status:
                    raise self._failure(f"{self.name} has not taken the LFS files", finished)
        ref = f"refs/heads/{branch}"
        options = [
            "--porcelain",
            "--no-follow-tags",
            "--recurse-submodules=no",
            f"--force-with-lease={ref}:{before}",
        ]
        if not verify:
            options.append("--no-verify")
        finished = await self._run("push", *options, "--", self.address, f"{commit}:{ref}")
        if _MOVED.search(finished.output + finished.errors):
            raise self._moved(branch)
        if b"failed to push some refs" in finished.errors and b"\t" not in finished.output:  # it was not sent
            said = _said(finished).rpartition("\n")[0] or "it said nothing"
            hint = "--no-verify skips it. Nothing was pushed."
            raise FleetError(Code.FAILED, f"your pre-push hook has refused the push:\n  {said}", hint)
        if finished.status:
            raise self._failure(f"the push to {branch} on {self.name} was rejected", finished)

    def _moved(self, branch: str) -> Moved:
        return Moved(Code.CONFLICT, f"{branch} on {self.name} has just been changed", "Try again.")

    async def _run(self, *arguments: str) -> programs.Finished:
        seconds = _LISTING_SECONDS if {"ls-remote", "--dry-run"} & set(arguments) else _TRANSFER_SECONDS
        try:
            async with asyncio.timeout(seconds):
                return await self.git.using(*_STALL).attempt(*arguments)
        except TimeoutError:
            message = f"{self.name} has not answered within {seconds:g} s"
            raise FleetError(Code.UNREACHABLE, message, "Try again later.") from None

    def _failure(self, what: str, finished: programs.Finished) -> FleetError:
        said = _said(finished)
        if _PROTECTED.search(said):
            hint = "Choose another branch with --branch; `orca-fleet pr` proposes it."
            return FleetError(Code.FAILED, f"{what}, as the branch is protected:\n  {said}", hint)
        if b"\t" not in finished.output and _DOWN.search(said):
            return FleetError(Code.UNREACHABLE, f"{self.name} is unreachable:\n  {said}", "Try again later.")
        if b"\t" not in finished.output and _NO_LOGIN.search(said):
            hint = (
                "See that `git push` works there. If you may not write to it, give your fork with --remote."
            )
            return FleetError(Code.AUTH_FAILED, f"{self.name} does not let you in:\n  {said}", hint)
        return FleetError(Code.FAILED, f"{what}:\n  {said}")
