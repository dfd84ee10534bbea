"""A repository that the user works in. The client opens the one here, and a relay a clone on its host."""

import asyncio
import hashlib
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from orca_machine import env_files
from orca_machine.daemon import machines
from orca_machine.daemon.paths import fleet_home
from orca_machine.git import repository_settings, work_trees
from orca_machine.git.run import Git, failure, is_true, readable, some
from orca_proto import job_variables
from orca_proto.errors import Code, FleetError
from orca_proto.names import LOCAL, shown
from orca_proto.side_commits import DIRTY_START
from orca_proto.v1.workspace_pb2 import NewWorktree, Project, Remote, Submodule

PROJECT_FILE = "orca-fleet.toml"


def without_credentials(url: str) -> str:
    """Over HTTP even a user name or a query may be a token. Over SSH the user name is needed, and safe."""
    helper, separator, address = url.partition("::")
    if separator and re.fullmatch(r"[\w+.-]+", helper):
        return f"{helper}::{without_credentials(address)}"
    if "://" not in url:
        return url
    parts = urlsplit(url)
    user, _, host = parts.netloc.rpartition("@")
    user = user.partition(":")[0] if "ssh" in parts.scheme else ""
    return f"{parts.scheme}://{user}{'@' if user else ''}{host}{parts.path}"


def _looks_like_git(folder: Path) -> bool:
    is_git_folder = os.path.isfile(folder / "HEAD") and os.path.isdir(folder / "objects")
    return is_git_folder or os.path.lexists(folder / ".git")


@dataclass(frozen=True)
class Checkout:
    git: Git
    top: Path
    project: Project
    subfolder: str
    # The git folder that all of its worktrees share.
    common_folder: Path
    # The packed settings that its worktrees and submodules name, until they have been sent.
    settings: dict[str, bytes] = field(default_factory=dict, compare=False)

    @classmethod
    async def find(cls, folder: Path, env: Mapping[str, str] = os.environ) -> "Checkout | None":
        """None outside any work tree. A repository that git refuses to open is an error."""
        if not any(map(_looks_like_git, (folder, *folder.parents))):
            return None
        git = Git(folder, env)
        finished = await git.attempt("rev-parse", "--show-toplevel")
        if b"not a git repository (or any" in finished.errors:
            return None
        if re.search(rb"must be run in a work tree|cannot use bare repository", finished.errors):
            raise FleetError(
                Code.BAD_INPUT,
                f"{folder} is in a bare repository or in git's own folder, and not in a work tree",
                "Run it from a work tree (`git worktree add` makes one), or add --cwd DIR.",
            )
        if finished.status:
            raise failure("rev-parse", finished)
        top = Path(os.fsdecode(finished.output.removesuffix(b"\n")))
        common, object_format = await asyncio.gather(
            git("rev-parse", "--git-common-dir"), git("rev-parse", "--show-object-format")
        )
        common_folder = (folder / common).resolve()
        name = common_folder.parent.name if common_folder.name == ".git" else common_folder.name
        label = re.sub(r"[^A-Za-z0-9]+", "-", name)[:30].strip("-")
        # One repository's linked worktrees are one project. The same path on another machine is not.
        machine = machines.name_under(fleet_home() / LOCAL)
        key = hashlib.sha256(os.fsencode(f"{machine}:{common_folder}:{object_format}")).hexdigest()[:12]
        if job_variables.SOCKET in env:  # the controller lets a job touch only projects that bear its id
            label = f"job-{env.get(job_variables.FIRST_JOB) or env[job_variables.JOB]}"
        project = Project(id=f"{label or 'repo'}-{key}", object_format=object_format)
        return cls(Git(top, env), top, project, os.path.relpath(folder.resolve(), top), common_folder)

    async def resolve(self, revision: str) -> tuple[str, str]:
        """The revision's commit, and its full name if it is a ref."""
        commit, named = await asyncio.gather(
            self.git.commit_of(revision),
            self.git.attempt("rev-parse", "--verify", "--symbolic-full-name", "--end-of-options", revision),
        )
        if commit:
            return commit, shown(named.output).strip()
        if revision == "HEAD":
            raise FleetError(
                Code.BAD_INPUT,
                f"the repository {self.top} has no commit yet",
                "Commit something, or run in a plain folder with --cwd DIR.",
            )
        raise FleetError(
            Code.NOT_FOUND, f"{self.top} has no commit {revision!r}", "`git branch --all` lists the branches."
        )

    async def check_at_rest(self, otherwise: str = "") -> None:
        verb, unmerged = await asyncio.gather(work_trees.unfinished(self.git), work_trees.conflicts(self.git))
        if verb:
            raise FleetError(
                Code.BAD_INPUT,
                f"{self.top} is in the middle of a {verb}",
                f"Finish it with `git {verb} --continue`, or leave it with `git {verb} --abort`{otherwise}.",
            )
        if unmerged:
            raise FleetError(
                Code.BAD_INPUT,
                f"{self.top} has unresolved conflicts in {some(unmerged)}",
                f"Resolve them and `git add` them{otherwise}.",
            )

    async def new_worktree(
        self,
        base: str | None,
        branch: str | None,
        *,
        dirty: bool,
        notice: Callable[[str], None],
        stays: bool = False,
    ) -> NewWorktree:
        """The request for a worktree. One that `stays` on this machine reads the settings in place."""
        if dirty and base:
            raise FleetError(
                Code.BAD_INPUT, "--dirty takes changes made on HEAD, and --base starts elsewhere", "Give one."
            )
        if branch and (
            branch[0] == "-" or not await self.git.succeeds("check-ref-format", f"refs/heads/{branch}")
        ):
            raise FleetError(
                Code.BAD_INPUT,
                f"{branch!r} cannot name a branch",
                "`git help check-ref-format` has the rules.",
            )
        (head, ref), config, verb = await asyncio.gather(
            self.resolve(base or "HEAD"), self.git.config(), work_trees.unfinished(self.git)
        )
        if dirty or (verb and not base):
            await self.check_at_rest("; `--base REF` starts from a commit regardless")
        commit = await self._snapshot(head, notice) if dirty else head
        remotes = [readable(match[1]) for key in config if (match := re.fullmatch(r"remote\.(.+)\.url", key))]
        settings_notice = (lambda _: None) if stays else notice
        wanted = NewWorktree(
            project=self.project,
            commit=commit,
            head="" if commit == head else head,
            base_branch=ref.removeprefix("refs/heads/") if ref.startswith("refs/heads/") else "",
            branch=branch or "",
            subfolder=os.fsencode(self.subfolder),
            remotes=await asyncio.gather(*map(self._remote, remotes)),
            user_name=readable(config.get("user.name", "")),
            user_email=readable(config.get("user.email", "")),
            submodules=await self.submodules(commit, settings_notice),
            settings=await self._settings(commit, config, settings_notice),
            allowed_env=await env_files.allowed(self.top, self.subfolder, self.git.env),
        )
        if stays:
            repository_settings.leave_out(wanted)
        return wanted

    async def _settings(self, commit: str, config: Mapping[str, str], notice: Callable[[str], None]) -> str:
        settings = await repository_settings.read(self.git, self.common_folder, config)
        rules = settings.attributes + b"\n" + settings.global_attributes
        for text in await repository_settings.driver_notices(self.git, commit, config, rules):
            notice(text)
        packed = repository_settings.packed(settings)
        name = repository_settings.name_of(packed)
        self.settings[name] = packed
        return name

    async def submodules(
        self, commit: str, notice: Callable[[str], None] = lambda _: None
    ) -> list[Submodule]:
        """The commit's submodules that are checked out here, at any depth. The rest stay empty in a job."""
        found = []
        for path, inner, pinned in await self._inner(commit):
            if not await inner.git.commit_of(pinned):
                raise FleetError(
                    Code.NOT_FOUND,
                    f"the submodule {readable(path)} lacks its commit {pinned[:12]}",
                    "`git submodule foreach --recursive git fetch` fetches it.",
                )
            found.append(
                Submodule(
                    path=os.fsencode(path),
                    project=inner.project,
                    commit=pinned,
                    url=await inner._url("origin"),
                    settings=await inner._settings(pinned, await inner.git.config(), notice),
                )
            )
            for deeper in await inner.submodules(pinned, notice):
                deeper.path = os.fsencode(path) + b"/" + deeper.path
                found.append(deeper)
            self.settings.update(inner.settings)
        return found

    async def submodule_checkouts(self) -> dict[str, "Checkout"]:
        """The checked-out submodules at any depth, by path. Each comes before those inside it."""
        found = {}
        for path, inner, _ in await self._inner(None):
            found[path] = inner
            found |= {f"{path}/{rest}": each for rest, each in (await inner.submodule_checkouts()).items()}
        return found

    async def _inner(self, commit: str | None) -> list[tuple[str, "Checkout", str]]:
        if not (self.top / ".gitmodules").exists():
            return []
        return [
            (path, inner, pinned)
            for path, pinned in (await work_trees.gitlinks(self.git, commit)).items()
            if (self.top / path / ".git").exists()
            and (inner := await self.find(self.top / path, self.git.env))
        ]

    async def _snapshot(self, head: str, notice: Callable[[str], None]) -> str:
        """What is uncommitted, here and in submodules, as a commit on `head`; `head` if nothing is."""
        if nested := await work_trees.nested_repositories(self.git):
            notice(f"repositories inside this one stay behind: {some(nested)}")
        # Outside a sparse checkout, a change that git overlooks is one that the user wants to keep here.
        sparse = is_true(await self.git.optional("config", "core.sparseCheckout"))
        async with work_trees.staged(self.git, overlooked=sparse) as scratch:
            for path, inner, _ in await self._inner(None):
                pinned = await inner._snapshot((await inner.resolve("HEAD"))[0], notice)
                await scratch("update-index", "--cacheinfo", work_trees.GITLINK, pinned, path)
            tree = await scratch("write-tree")
        parent = await self.git.commit(head)
        if tree == parent.tree:
            return head
        # With HEAD's date the same changes give the same commit, which a repeated request depends on.
        dated = work_trees.dated(self.git, parent.date)
        return await work_trees.commit(dated, tree, [head], DIRTY_START)

    async def is_dirty(self) -> bool:
        return bool(await self.git("status", "--porcelain", "--untracked-files=normal"))

    async def _remote(self, name: str) -> Remote:
        """The remote's URLs after the user's `insteadOf` rules, which the host does not have."""
        # A remote that is only in the global config has no URL here, and so is not set on the host.
        fetch, push = await self._url(name), await self._url(name, "--push")
        return Remote(name=name, url=fetch, push_url="" if push == fetch else push)

    async def _url(self, remote: str, *options: str) -> str:
        finished = await self.git.attempt("remote", "get-url", *options, "--", remote)
        return without_credentials(shown(finished.output).strip())
