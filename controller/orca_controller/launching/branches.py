"""Where a device's job starts: a branch as the remote has it now, or as the owner last sent it."""

import os
from dataclasses import dataclass

from orca_controller.pull_requests.forges import Forges, Remotes
from orca_controller.repos.repositories import Repositories, commits_in
from orca_machine.git import repository_settings, submodule_pins
from orca_machine.git.remotes import RemoteRepository
from orca_machine.git.run import NO_HOOKS, Git, readable
from orca_machine.git.transfer import Say
from orca_proto import request_ids
from orca_proto.errors import Code, FleetError, unknown
from orca_proto.v1.launching_pb2 import BranchListing, LaunchRepository
from orca_proto.v1.pull_requests_pb2 import Publication
from orca_proto.v1.workspace_pb2 import NewWorktree, Project, Submodule

# More than anybody picks from. Any other can still be typed.
_MOST_LISTED = 500
# Keeps what the owner has sent, which would otherwise go once enough later commits have come.
_SENT = "refs/orca/launch/"


def project_of(repository: LaunchRepository) -> Project:
    return repository.intent.new_worktree.project


def publication_of(repository: LaunchRepository) -> Publication:
    """As much of one as it takes to reach the remotes and the forge."""
    return Publication(project=project_of(repository), route=repository.route)


@dataclass
class Branches:
    repositories: Repositories
    forges: Forges

    async def keep(self, code: NewWorktree) -> None:
        for each in commits_in(code):
            ref = _SENT + request_ids.derive(code.base_branch)
            await self.repositories.bare(each.project).set_refs({ref: each.id})

    async def listing(self, repository: LaunchRepository) -> BranchListing:
        listing, names = BranchListing(), sorted(repository.branches)
        if repository.route.base_remote.url:
            try:
                names += map(readable, await (await self._remotes(repository)).base.branches())
            except FleetError as error:
                listing.trouble = error.message
        names = list(dict.fromkeys(names))
        listing.branches.extend(names[:_MOST_LISTED])
        listing.more = len(names) - len(listing.branches)
        return listing

    async def tip(self, repository: LaunchRepository, branch: str, notice: Say) -> str:
        """The remote's commit, unless the owner has sent one that builds on it."""
        sent, found = repository.branches.get(branch, ""), ""
        git = self.repositories.bare(project_of(repository))
        if branch.startswith("-") or not await git.succeeds("check-ref-format", f"refs/heads/{branch}"):
            raise FleetError(Code.BAD_INPUT, f"{branch[:100]!r} cannot name a branch")
        if repository.route.base_remote.url:
            try:
                found = await self._fetch(repository, branch)
            except FleetError as error:
                if not sent:
                    raise
                notice(f"it starts from {branch} as you last sent it, at {sent[:8]}: {error.message}")
        if not found and not sent:
            hint = "Push it first."
            raise unknown("branch", branch, (await self.listing(repository)).branches, hint)
        remote = repository.route.base_remote.name
        if not found:
            return sent
        if sent and sent != found and await git.is_ancestor(found, sent):
            notice(
                f"it starts from your own {branch}, whose last commits {remote} lacks and a push takes along"
            )
            return sent
        if sent and not await git.is_ancestor(sent, found):
            notice(f"it starts from {remote}/{branch}, which lacks commits that your own {branch} had")
        return found

    async def worktree(self, repository: LaunchRepository, branch: str, commit: str) -> NewWorktree:
        async def bare(project: Project) -> Git:
            return self.repositories.bare(project)

        async def fetch(submodule: Submodule, pin: str) -> None:
            git = self.repositories.bare(submodule.project).using(NO_HOOKS)
            name = f"the submodule {readable(os.fsdecode(submodule.path))}"
            await RemoteRepository(git, submodule.url, name).fetch_commit(pin)

        first, wanted = repository.intent.new_worktree, NewWorktree()
        wanted.CopyFrom(first)
        wanted.commit, wanted.base_branch = commit, branch
        del wanted.submodules[:]
        wanted.submodules.extend(await submodule_pins.at(first, commit, bare, fetch))
        parts: list[NewWorktree | Submodule] = [wanted, *wanted.submodules]
        for each in parts:  # only the last few settings are kept
            settings = repository_settings.load(self.repositories.bare(each.project), each.settings)
            each.settings = repository_settings.name_of(settings)
        return wanted

    async def _fetch(self, repository: LaunchRepository, branch: str) -> str:
        """Empty if the remote has no such branch."""
        remote = (await self._remotes(repository)).base
        if commit := (await remote.heads(branch)).commits.get(branch, ""):
            await remote.fetch(branch, commit)
            await remote.fetch_large_files(commit)
        return commit

    async def _remotes(self, repository: LaunchRepository) -> Remotes:
        return await self.forges.remotes(publication_of(repository))
