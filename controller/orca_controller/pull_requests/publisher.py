"""Pushing a followed job's work from the controller's own repository, and opening its pull request.

None of the job's code runs here. So work that would have to pass a hook or a filter is left for a person.
"""

import asyncio
import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from orca_controller.pull_requests.forges import Forges, Remotes
from orca_controller.pull_requests.publications import Publications
from orca_controller.replicas.job_replicas import JobEntry
from orca_controller.repos.repositories import Repositories, result_refs
from orca_machine.files.scratch import scratch_folder
from orca_machine.forges import opening
from orca_machine.forges.base import Proposal, Pull
from orca_machine.git import pushing, staging, work_trees
from orca_machine.git.pushing import Pusher
from orca_machine.git.run import Git, some
from orca_machine.git.staging import Filters
from orca_machine.git.user_rules import LoggedCommit, Options, Rules
from orca_proto.commit_messages import telling
from orca_proto.errors import Code, FleetError
from orca_proto.names import shown
from orca_proto.v1.code_pb2 import Result
from orca_proto.v1.pull_requests_pb2 import Publication, PushRules, RemoteBranch

# A key that asks for its passphrase may get no answer.
_SIGNING_SECONDS = 300.0


def _for_a_person(name: str, why: str) -> FleetError:
    return FleetError(Code.FAILED, f"the work of {name} {why}", f"`orca-fleet pr {name} --follow` pushes it.")


class _NoHooks:
    def exist(self, *, merging: bool) -> bool:
        return False

    async def run(
        self, tree: str, parents: Sequence[str], message: str, author: Mapping[str, str], *, merging: bool
    ) -> tuple[str, str]:
        return tree, message


class _Unattended(Rules):
    """Applies the ignore rules and signs, and refuses what needs more."""

    def __init__(self, git: Git, rules: PushRules, options: Options, result: Result) -> None:
        super().__init__(git, {"commit.gpgsign": str(rules.signs)}, result, options, _NoHooks())
        self._hook_names = list(rules.hooks) if options.verify else []
        self._lacking = Filters(git, {f"filter.{name}.clean": "" for name in rules.filters}, result.filters)

    async def apply(self, commits: Sequence[LoggedCommit], tip: str) -> str:
        name = self.options.name
        if commits and self._hook_names:
            raise _for_a_person(
                name, f"has to pass your hooks ({some(self._hook_names)}), which may run its code"
            )
        for commit, changes in (await staging.changes_of(self.git, [each.id for each in commits])).items():
            if await self._lacking.are_used(changes, commit):
                raise _for_a_person(name, "has files that have to pass your clean filters")
        try:
            async with asyncio.timeout(_SIGNING_SECONDS):
                return await super().apply(commits, tip)
        except TimeoutError:
            raise _for_a_person(name, "could not be signed in time") from None


def summary_of(publication: Publication, job: JobEntry) -> str:
    return opening.for_the_public(
        job.record.status.last_message, job.record.worktree.path, publication.issues
    )


def branch_of(publication: Publication) -> RemoteBranch | None:
    route = publication.route
    return pushing.find_branch(publication, route.remote, route.branch)


def pushed_commit(publication: Publication) -> str:
    return pushing.last_push(branch_of(publication) or RemoteBranch()).commit


@dataclass
class Publisher:
    publications: Publications
    forges: Forges
    repositories: Repositories

    async def push(self, publication: Publication, job: JobEntry, subject: str, *, verify: bool) -> bool:
        """Returns whether the branch has changed. Raises Behind. `subject` stands in for a summary."""
        turns = job.record.status.turns
        name, route, remotes = publication.name, publication.route, await self.forges.remotes(publication)
        result = await self.repositories.fetch_result(await job.host.reach(), publication.id, lambda _: None)
        if job.record.status.turns != turns or job.record.successor:
            raise FleetError(Code.JOB_RUNNING, f"{name} has begun another turn")
        if result.project.id != publication.project.id:
            raise FleetError(Code.FAILED, f"{job.host.name} gave work of another repository for {name}")
        pushing.check_whole(name, result)
        if inner := [shown(each.path) for each in result.submodules if each.commit != each.base]:
            raise _for_a_person(name, f"changes the submodule {some(inner)}")
        base_commit = await self.fetch_base(publication, remotes)
        if not branch_of(publication):
            route.branch = await pushing.free_name(remotes.head, route.branch, publication.id)
        own = copy.deepcopy(branch_of(publication) or RemoteBranch(remote=route.remote, name=route.branch))
        options = Options(
            name,
            lambda _: None,
            verify=verify,
            summaries={name: telling(summary_of(publication, job), subject)},
        )

        async def save() -> None:
            pushing.merge_branch(publication, own)
            await self.keep_objects(publication)
            await self.publications.save(publication)

        with scratch_folder("orca-fleet-rules-") as folder:
            (folder / "ignored").write_bytes(route.rules.ignored)
            (folder / "attributes").write_bytes(route.rules.attributes)
            identity = {"user.name": route.rules.user_name, "user.email": route.rules.user_email}
            git = remotes.git.using(
                f"core.excludesFile={folder / 'ignored'}",
                f"core.attributesFile={folder / 'attributes'}",
                *(f"{key}={value}" for key, value in identity.items() if value),
            )
            git = await work_trees.identified(git)
            pusher = Pusher(git, remotes.head, own, [base_commit], save, has_worktree=True, may_replace=False)
            return await pusher.push(result, partial(_Unattended, git, route.rules, options))

    async def keep_objects(self, publication: Publication) -> None:
        """The job's next snapshot replaces this one, which the next push has to be compared with."""
        git = self.repositories.bare(publication.project)
        if publication.host:
            pushes = [
                push for each in publication.branches for push in (pushing.last_push(each), each.pushes[-1])
            ]
            commits = await git.present(
                commit for each in pushes for commit in (each.work, each.commit) if commit
            )
            folder = result_refs(publication.host, publication.id)
            await git.set_refs({f"{folder}/pushed-{at}": commit for at, commit in enumerate(commits)})

    async def fetch_base(self, publication: Publication, remotes: Remotes) -> str:
        base = publication.route.base
        if not (commit := (await remotes.base.heads(base)).commits.get(base)):
            hint = f"`orca-fleet pr {publication.name} --base BRANCH` names another."
            raise FleetError(Code.NOT_FOUND, f"{remotes.base.name} has no branch {base}", hint)
        await remotes.base.fetch(base, commit)
        return commit

    async def open(self, publication: Publication, job: JobEntry, given: Proposal | None = None) -> None:
        """What is `given` takes the place of the usual title or body."""
        route, view, remotes = (
            publication.route,
            publication.pull_request,
            await self.forges.remotes(publication),
        )
        commit = pushed_commit(publication)
        await remotes.head.fetch(route.branch, commit)
        base_commit, summary = await self.fetch_base(publication, remotes), summary_of(publication, job)
        proposal = await opening.describe(
            remotes.git, route, commit, base_commit, telling(summary, ""), publication.issues
        )
        forge = await self.forges.forge(publication)
        number = await opening.open_once(
            forge, route, proposal.overridden(given or Proposal()), draft=view.draft
        )
        view.MergeFrom((await opening.look_at(forge, Pull(route.repository.name, number))).view)
