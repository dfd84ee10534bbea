"""The client's calls that push a job's work and propose it."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypedDict, TypeVar, Unpack

from orca_fleet.client import checkouts, convert, idempotency
from orca_fleet.client.checkouts import Repository
from orca_fleet.client.listing import ListCalls, locate_one, reference
from orca_fleet.client.models.pull_requests import Opened, PullRequest, Push
from orca_fleet.client.models.results import Pull
from orca_fleet.client.part import Part
from orca_fleet.client.plans import PlanCalls
from orca_fleet.client.pull_merge import PullMergeCalls, check_text
from orca_proto import follow_ups, request_ids
from orca_proto.errors import Code, FleetError
from orca_proto.v1.model_pb2 import Empty
from orca_proto.v1.pull_requests_pb2 import PULL_MERGED, Publication

if TYPE_CHECKING:
    from orca_fleet.client.publishing import Publishing


_Answer = TypeVar("_Answer")


class PushOptions(TypedDict, total=False):
    # A remote's name, or a URL.
    remote: str | None
    branch: str | None
    # For the uncommitted work, or the squash.
    message: str | None
    squash: bool
    # With False, your hooks are skipped.
    verify: bool
    # Takes a plan that has not wholly completed.
    partial: bool
    # Allows a job that started from your uncommitted changes, which are then pushed too.
    dirty: bool
    host: str | None
    repo: Repository
    request_id: str | None


@dataclass
class PullRequestCalls(Part):
    listing: ListCalls
    pulling: PullMergeCalls
    plans: PlanCalls

    async def push(self, job: str, **options: Unpack[PushOptions]) -> Push:
        """Pushes the work of a job or a plan to a remote, with your logins and by your rules.

        Commits that someone else has pushed to the branch are first merged into the job.
        """

        async def work() -> Push:
            return await (await self._publishing(job, options)).push()

        return await self._once(("push", job), options, Push, work)

    async def pr(
        self,
        job: str,
        *,
        base: str | None = None,
        title: str | None = None,
        body: str | None = None,
        draft: bool = False,
        follow: bool = False,
        rounds: int | None = None,
        **options: Unpack[PushOptions],
    ) -> Opened:
        """Pushes, and opens a pull request or updates the one that there is.

        With `follow`, the controller gives its failures, reviews and conflicts to the agent, `rounds` times.
        """
        from orca_machine.forges import finding
        from orca_machine.forges.base import Proposal

        check_text("title", title)
        count = follow_ups.checked_rounds(rounds, "--follow", is_following=follow)

        async def work() -> Opened:
            publishing = await self._publishing(job, options)
            proposal = Proposal(base, title, body)
            return await finding.patiently(
                lambda: publishing.propose(proposal, count, draft=draft), self._notice
            )

        return await self._once(("pr", job, base, title, body, draft, count), options, Opened, work)

    async def pull_requests(self) -> list[PullRequest]:
        """Those of all jobs and plans, as the controller last saw them."""
        listing = await self.connection.pull_requests.ListPullRequests(Empty())
        return list(map(convert.pull_request, listing.pull_requests))

    async def unfollow(self, job: str, *, host: str | None = None) -> PullRequest | None:
        """Stops following its pull request. None if that had yet to be opened."""
        entry = await locate_one(self.connection, job, host)
        view = await self.connection.pull_requests.Unfollow(reference(entry))
        return convert.pull_request(view) if view.number else None

    async def clean_up(self, job: str, *, host: str | None = None, repo: Repository = None) -> Pull:
        """After a merge on the forge: pulls the work, and removes the job and its worktree, or the plan."""
        entry = await locate_one(self.connection, job, host)
        tree = entry.worktree
        asked = Publication(host=entry.host, id=tree.id, name=tree.name)
        record = await self.connection.pull_requests.ReadPublication(asked)
        view = record.pull_request
        if not view.number or view.state != PULL_MERGED:
            raise FleetError(
                Code.FAILED,
                f"#{view.number} has not been seen to be merged"
                if view.number
                else f"{job} has no pull request",
                f"`orca-fleet pull {tree.name}` and `rm --stop --worktree {tree.name}` remove it anyway.",
            )
        pulled = await self.pulling.pull_and_remove(
            await checkouts.find_for(repo, [entry]), entry, quiet=False
        )
        if all(push.work != pulled.commit for branch in record.branches for push in branch.pushes):
            self._notice(f"{tree.name} has changed since its last push; that is only on {pulled.branch}")
        if not entry.host and any(task.plan == tree.name for task in await self.plans.tasks()):
            await self.plans.remove_plan(tree.name)
        await self.connection.pull_requests.ReadPublication(asked)  # which notices that it has gone
        return pulled

    async def _publishing(self, job: str, options: PushOptions) -> "Publishing":
        from orca_fleet.client.publishing import Publishing, Wishes

        check_text("message", options.get("message"))
        given = {name: value for name, value in options.items() if name not in ("host", "repo", "request_id")}
        wishes = Wishes(**given)  # type: ignore[arg-type]
        entry = await locate_one(self.connection, job, options.get("host"))
        checkout = await checkouts.find_for(options.get("repo"), [entry])
        jobs = await self.listing.named(*entry.jobs) if entry.jobs else []
        return await Publishing.of(self.connection, self.pulling, checkout, entry, jobs, wishes)

    async def _once(
        self,
        request: tuple[object, ...],
        options: PushOptions,
        kind: type[_Answer],
        work: Callable[[], Awaitable[_Answer]],
    ) -> _Answer:
        asked = {name: value for name, value in sorted(options.items()) if name not in ("repo", "request_id")}
        state = self.connection.paths.state
        # Only a digest is stored, as a remote's URL may hold a token.
        digest = request_ids.derive(repr((request, asked)))
        return await idempotency.once(state, options.get("request_id"), digest, kind, work)
