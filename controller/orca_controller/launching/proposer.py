"""Pushing a job's work and opening its pull request, for a device. It is safe to repeat."""

import copy
from dataclasses import dataclass

from orca_controller.launching import grants
from orca_controller.launching.branches import publication_of
from orca_controller.pull_requests.control import PullRequestControl
from orca_controller.pull_requests.follower import Follower
from orca_controller.pull_requests.forges import Forges
from orca_controller.pull_requests.poller import pull_of
from orca_controller.pull_requests.publications import Publications
from orca_controller.pull_requests.publisher import Publisher, pushed_commit
from orca_controller.replicas.catalog import Catalog
from orca_controller.replicas.job_replicas import JobEntry
from orca_controller.store.requests import Placement, Requests
from orca_machine.forges import opening
from orca_machine.forges.base import Proposal
from orca_machine.git import user_rules
from orca_machine.git.packs import commit_id
from orca_machine.git.run import some
from orca_proto import follow_ups
from orca_proto.errors import Code, FleetError
from orca_proto.names import printable
from orca_proto.plurals import count
from orca_proto.v1.agents_pb2 import STATE_WAITING, STATE_WORKING
from orca_proto.v1.launching_pb2 import LaunchGrant, LaunchRepository, Proposed, ProposeRequest
from orca_proto.v1.model_pb2 import CHECK_FAILED, CHECK_RUNNING
from orca_proto.v1.pull_requests_pb2 import PULL_OPEN, Publication, Route


def _check_can_push(job: JobEntry, publication: Publication) -> None:
    record = job.record
    is_busy = record.status.state in (STATE_WORKING, STATE_WAITING) or record.check.state == CHECK_RUNNING
    if is_busy and not job.exited:
        raise FleetError(Code.JOB_RUNNING, f"{record.name} is still working", "Nothing was pushed.")
    if record.worktree.dirty and not (publication.branches or publication.route.remote.url):
        fault = f"{record.name} started from your uncommitted changes, which a push would publish"
        raise FleetError(Code.FAILED, fault, f"`orca-fleet pr {record.name} --dirty` allows that.")


@dataclass
class Proposer:
    catalog: Catalog
    requests: Requests
    publications: Publications
    forges: Forges
    publisher: Publisher
    follower: Follower
    control: PullRequestControl

    async def propose(self, grant: LaunchGrant, request: ProposeRequest) -> Proposed:
        await self.catalog.hosts.wake()
        job = self.catalog.replicas.latest(self.catalog.replicas.resolve(request.job))
        source = grants.repository_of_job(grant, job)

        async def work(_: Placement) -> Proposed:
            return await self._propose(source, job, request)

        return await self.requests.once(request.request_id, request, Proposed, work)

    async def _propose(self, source: LaunchRepository, job: JobEntry, request: ProposeRequest) -> Proposed:
        tree, answer = job.record.worktree, Proposed()
        if not tree.id:
            raise FleetError(Code.BAD_INPUT, f"the worktree of {job.record.name} has been removed")
        given = Publication(host=job.host.name, id=tree.id, name=tree.name, project=tree.project)
        publication = self.publications.add(given)
        async with self.publications.lock(publication):
            _check_can_push(job, publication)
            await self._check_open(publication)
            route = await self._route(source, job, publication)
            if (hooks := route.rules.hooks) and not request.skip_hooks:
                raise FleetError(
                    Code.FAILED,
                    f"your hooks ({some(hooks)}) run only in your checkout",
                    f"Push without them, or run `orca-fleet pr {tree.name}` there. Nothing was pushed.",
                )
            if not (pushed_commit(publication) or tree.dirty or request.earlier_commits):
                await self._check_only_its_own(
                    Publication(id=tree.id, project=tree.project, route=route), job
                )
            publication.route.CopyFrom(route)
            try:
                await self._publish(publication, job, request)
            finally:
                await self.publications.save(publication)
        if job.record.check.state == CHECK_FAILED:
            answer.notices.append(f"{job.record.name} has failed its check, and is pushed all the same")
        given.MergeFrom(Publication(route=publication.route, pull_request=publication.pull_request))
        given.pull_request.following = request.follow  # without it, following goes on as it was
        if request.follow:
            given.pull_request.rounds, given.pull_request.rounds_used = follow_ups.DEFAULT_ROUNDS, 0
            del given.route.rules.hooks[:]
        answer.pull_request.CopyFrom(await self.control.save_pull_request(given))
        return answer

    async def _check_open(self, publication: Publication) -> None:
        """Asks the forge, since work that is pushed just after a merge would reach nobody."""
        if not publication.pull_request.number:
            return
        look = await opening.look_at(await self.forges.forge(publication), pull_of(publication))
        if look.view.state != PULL_OPEN:
            name = publication.name
            hint = f"`orca-fleet pr {name} --branch NEW-NAME` opens another. Nothing was pushed."
            raise FleetError(Code.FAILED, f"the pull request of {name} is no longer open", hint)

    async def _check_only_its_own(self, publication: Publication, job: JobEntry) -> None:
        """The job's diff does not show the commits that it started from."""
        remotes, repositories = await self.forges.remotes(publication), self.publisher.repositories
        result = await repositories.fetch_result(await job.host.reach(), publication.id, lambda _: None)
        base_commit = await self.publisher.fetch_base(publication, remotes)
        below = await user_rules.log(remotes.git, ["--no-merges", commit_id(result.base), f"^{base_commit}"])
        if extra := [f"{each.id[:7]} {each.subject}" for each in below]:
            raise FleetError(
                Code.UNSAVED_WORK,
                f"a push would also publish {count(len(extra), 'earlier commit')} that "
                f"{remotes.base.name}/{publication.route.base} lacks: {printable(some(extra))}",
                "Tick the box to allow that. Nothing was pushed.",
            )

    async def _route(self, source: LaunchRepository, job: JobEntry, publication: Publication) -> Route:
        """The one that it has had, or else one like the repository's."""
        if publication.pull_request.number or publication.pull_request.following:
            return copy.deepcopy(publication.route)
        grants.check_has_forge(source)
        route, tree = copy.deepcopy(source.route), job.record.worktree
        heads = await (await self.forges.remotes(publication_of(source))).base.heads(tree.base_branch)
        route.base = tree.base_branch if tree.base_branch in heads.commits else heads.default
        pushed = [each.name for each in publication.branches if each.remote.url == route.remote.url]
        route.branch = pushed[-1] if pushed else tree.branch or f"orca/{tree.name}"
        return route

    async def _publish(self, publication: Publication, job: JobEntry, request: ProposeRequest) -> None:
        before = pushed_commit(publication)
        if conflict := await self.follower.push(publication, job, verify=False):
            raise FleetError(
                Code.CONFLICT,
                f"someone has pushed to {conflict.label}, and that conflicts with the work",
                f"`orca-fleet sync {publication.name} --resolve` hands it over. Nothing was pushed.",
            )
        view, route = publication.pull_request, publication.route
        if not view.number:
            body = request.body and opening.with_issues(request.body, publication.issues, route.repository)
            given = Proposal(title=request.title[: opening.TITLE_LIMIT] or None, body=body or None)
            view.draft = request.draft
            await self.publisher.open(publication, job, given)
        if (commit := pushed_commit(publication)) != before and commit != view.commit:
            view.commit, view.conflict = commit, False
            view.ClearField("checks")
