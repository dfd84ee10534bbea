"""What clients ask about pushes and pull requests."""

import asyncio
import copy
from dataclasses import dataclass

from orca_controller.jobs.starting import Starter
from orca_controller.pull_requests import decisions
from orca_controller.pull_requests.forges import Forges
from orca_controller.pull_requests.poller import Poller
from orca_controller.pull_requests.publications import Publications, key_of
from orca_controller.pull_requests.publisher import Publisher, branch_of
from orca_controller.pull_requests.rounds import task_with_agent
from orca_machine.daemon.service import Tasks
from orca_machine.git import packs, pushing
from orca_machine.git.transfer import Say
from orca_proto.errors import Code, FleetError
from orca_proto.v1.code_pb2 import Confirmation, WorktreeRef
from orca_proto.v1.controller_pb2 import Listing
from orca_proto.v1.pull_requests_pb2 import PULL_MERGED, Publication, PullRequest
from orca_proto.v1.run_pb2 import RunRequest


@dataclass
class PullRequestControl:
    publications: Publications
    forges: Forges
    poller: Poller
    publisher: Publisher
    starter: Starter
    tasks: Tasks

    async def start_job(self, request: RunRequest, say: Say) -> Listing:
        """Starts it, and records the issue that it is for and the pull request that it is to have."""
        if not request.HasField("publication"):
            return await self.starter.start(request, say)
        wanted = copy.deepcopy(request.publication)
        request.ClearField("publication")
        if wanted.pull_request.following:
            await self.check_logins(wanted)

        async def start() -> Listing:
            listing = await self.starter.start(request, say)
            for job in listing.jobs:
                tree = job.record.worktree
                if tree.id and not self.publications.get((job.host, tree.id)):
                    own = Publication(host=job.host, id=tree.id, name=tree.name, project=wanted.project)
                    publication = self.publications.add(own)
                    publication.MergeFrom(wanted)
                    publication.route.branch = wanted.route.branch or f"orca/{tree.name}"
                    await self.publications.save(publication)
            return listing

        return await asyncio.shield(self.tasks.shared("starting a job for a pull request", start()))

    async def read(self, given: Publication) -> Publication:
        await self.publications.tidy()
        found = Publication()
        found.MergeFrom(self.publications.get(key_of(given)) or Publication())
        found.ClearField("following")
        tasks = self.publications.tasks(given)
        found.issues.extend(
            each.spec.issue for each in tasks if each.spec.issue.number and each.record.commit
        )
        return found

    async def save_push(self, given: Publication) -> None:
        publication = self.publications.add(given)
        async with self.publications.lock(publication):
            (branch,) = given.branches
            pushing.merge_branch(publication, branch)
            own = branch_of(publication)
            if own and own.name == branch.name and own.remote == branch.remote:
                publication.following.refused_turn = ""
                if (agent := self.publications.agent(publication)) and (
                    standing := decisions.standing(agent.view())
                ):
                    publication.following.accepted_turn = f"{agent.record.id} {standing.turn}"
                self.poller.outdate(publication)
            await self.publisher.keep_objects(publication)
            await self.publications.save(publication)

    async def save_pull_request(self, given: Publication) -> PullRequest:
        publication, wanted = self.publications.add(given), given.pull_request
        refusal = None
        if wanted.following:
            try:
                if not self.publications.agent(publication) and not task_with_agent(
                    self.publications.tasks(given)
                ):
                    raise FleetError(Code.BAD_INPUT, f"{given.name} has no agent", "Leave --follow out.")
                await self.check_logins(given)
            except FleetError as error:
                refusal = FleetError(
                    error.code, f"{wanted.url} is open, and not followed: {error}", error.hint
                )
                wanted.following = False
        async with self.publications.lock(publication):
            view = publication.pull_request
            if view.number and view.url != wanted.url:
                publication.ClearField("following")
                self.publications.teller.forget(publication)
            elif not wanted.following:  # it goes on as it was
                wanted.following, wanted.rounds, wanted.rounds_used = (
                    view.following,
                    view.rounds,
                    view.rounds_used,
                )
            wanted.name, wanted.conflict = given.name, view.conflict and view.commit == wanted.commit
            view.CopyFrom(wanted)
            publication.route.CopyFrom(given.route)
            publication.following.refused_turn = ""
            self.poller.outdate(publication)
            await self.publications.save(publication)
        if refusal:
            raise refusal
        return view

    async def unfollow(self, worktree: WorktreeRef) -> PullRequest:
        publication = self.publications.get((worktree.host, worktree.id))
        if not publication or not (publication.pull_request.number or publication.pull_request.following):
            raise FleetError(Code.NOT_FOUND, "it has no pull request", "`orca-fleet pr` opens one.")
        async with self.publications.lock(publication):
            publication.pull_request.following, publication.pull_request.waiting = False, ""
            await self.publications.save(publication)
        return publication.pull_request

    def pull_requests(self) -> list[PullRequest]:
        current = (each for each in self.publications if not each.orphaned_at)
        return [each.pull_request for each in current if each.pull_request.number]

    def add_merged(self, confirmation: Confirmation) -> None:
        """Work whose pull request has been merged is stored, and its receipt says so."""
        for receipt in confirmation.receipts:
            publication = self.publications.get((receipt.worktree.host, receipt.worktree.id))
            if (
                publication
                and publication.pull_request.state == PULL_MERGED
                and (branch := branch_of(publication))
            ):
                merged = publication.pull_request.commit
                works = [each.work for each in branch.pushes if each.commit == merged and each.whole]
                receipt.commits.extend(works)
                receipt.merged.extend(works)

    async def check_logins(self, given: Publication) -> None:
        """Raises unless the controller's own logins can use the forge, and push."""
        await packs.ensure(self.forges.repositories.bare(given.project), given.project)
        self.forges.forget(given.route)
        try:
            await (await self.forges.forge(given)).check_access(given.route.repository.name)
            await (await self.forges.remotes(given)).head.check_may_push()
        except FleetError as error:
            if error.code != Code.AUTH_FAILED:
                raise
            where = "Do that on the controller's server, which gets no login of yours."
            if not self.forges.is_on_server:
                where = (
                    "A controller has the variables of its start; `orca-fleet controller stop` renews them."
                )
            raise FleetError(
                error.code, f"for the controller, {error.message}", f"{error.hint} {where}"
            ) from None
