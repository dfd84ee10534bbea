"""Following a pull request: each has a task, which takes a step whenever its job or its forge has news.

- A round is stored before it is sent, under an id that the host takes once. What it deals with is marked as
  handled in the same write, so nothing reaches the agent twice and nothing is lost.
- Nothing is sent or pushed while the agent works. Failures and conflicts count only for the newest commit.
- Whatever a step cannot do is told to a person once, and following goes on by itself if that passes.
"""

import logging
from dataclasses import dataclass, field
from functools import partial

from orca_controller.pull_requests import decisions
from orca_controller.pull_requests.decisions import Standing
from orca_controller.pull_requests.forges import Forges
from orca_controller.pull_requests.observer import Observer, Watch
from orca_controller.pull_requests.poller import Poller, interval
from orca_controller.pull_requests.publications import Publications, is_watched, key_of
from orca_controller.pull_requests.publisher import Publisher, pushed_commit
from orca_controller.pull_requests.rounds import Rounds, task_with_agent
from orca_controller.replicas.job_replicas import JobEntry
from orca_machine import clock
from orca_machine.daemon.service import Changes, Tasks
from orca_machine.forges import opening
from orca_machine.forges.base import Limited, Look
from orca_machine.git import pushing
from orca_machine.git.pushing import Behind
from orca_machine.git.remotes import Moved
from orca_machine.git.run import some
from orca_proto import plurals, request_ids
from orca_proto.errors import NO_ANSWER, Code, FleetError
from orca_proto.v1 import pull_requests_pb2 as api
from orca_proto.v1.agents_pb2 import STATE_WORKING
from orca_proto.v1.pull_requests_pb2 import Publication, Round

log = logging.getLogger(__name__)

# An outage that has lasted this long is told to a person.
_PATIENCE_SECONDS = 900.0


def _told(error: FleetError) -> str:
    return f"{error.message}\n{error.hint}".strip()


def _is_passing(error: FleetError) -> bool:
    return error.code in NO_ANSWER or error.code == Code.JOB_RUNNING or isinstance(error, Moved)


@dataclass
class Follower:
    publications: Publications
    poller: Poller
    forges: Forges
    publisher: Publisher
    observer: Observer
    rounds: Rounds
    changes: Changes
    tasks: Tasks
    # The ids of the records that have a task.
    _watching: set[int] = field(default_factory=set)

    async def run(self) -> None:
        while True:
            changed = self.publications.changes.since_now()
            for each in self.publications:
                if is_watched(each) and id(each) not in self._watching:
                    self._watching.add(id(each))
                    self.tasks.retry(f"the pull request of {each.name}", partial(self._watch, each))
            await self.publications.changes.until(changed)

    async def _watch(self, publication: Publication) -> None:
        watch = Watch(publication)

        def news(job: JobEntry | None) -> object:
            facts = job and (job.record, job.prompt_pending, job.host.session)
            return facts, self.poller.answers.get(key_of(publication)), publication.pull_request.following

        while is_watched(publication):
            if job := self.publications.agent(publication):
                await self.publications.follow_move(publication, job)
            seen = news(job)
            async with self.publications.lock(publication):
                if is_watched(publication):
                    await self._step(watch, job)
                    await self.publications.save(publication)
            await self.changes.until(lambda: news(job) != seen, interval())  # noqa: B023
        self._watching.remove(id(publication))

    async def _step(self, watch: Watch, job: JobEntry | None) -> None:
        publication, view = watch.publication, watch.publication.pull_request
        try:
            await self.observer.take_in(watch)
            if view.following and view.state == api.PULL_OPEN:
                view.waiting = await self._follow(watch, job)
            watch.failing_since = None
        except FleetError as error:
            if isinstance(error, Limited):
                self.forges.limited(publication.route, error)
            if watch.failing_since is None:
                watch.failing_since = clock.now()
                log.info("the pull request of %s: %s", publication.name, error.message)
            is_lasting = not _is_passing(error) or clock.now() - watch.failing_since > _PATIENCE_SECONDS
            if is_lasting and view.following and not view.waiting:
                view.waiting = _told(error)

    async def _follow(self, watch: Watch, job: JobEntry | None) -> str:
        """Returns why a person is needed, if one is."""
        publication, following = watch.publication, watch.publication.following
        if not job:
            return await self._for_plan(watch)
        if not (standing := decisions.standing(job.view())):
            is_working = not job.exited and job.record.status.state == STATE_WORKING
            return "" if is_working else publication.pull_request.waiting
        if following.HasField("round") and not following.round.sent:
            return standing.deaf or await self._send(publication, job)
        has_news = following.HasField("round") or standing.turn not in ("", following.pushed_turn)
        is_unopened = not publication.pull_request.number and bool(
            standing.unfit or pushed_commit(publication)
        )
        is_behind = bool(watch.look) and publication.pull_request.commit != pushed_commit(publication)
        if has_news or is_unopened or is_behind:
            if standing.unfit and following.accepted_turn != f"{job.record.id} {standing.turn}":
                return standing.unfit
            if (
                publication.pull_request.waiting
                and following.refused_turn == f"{job.record.id} {standing.turn}"
            ):
                return publication.pull_request.waiting
            return await self._publish(watch, job, standing)
        return await self._begin_due(watch, job, standing) if watch.look else publication.pull_request.waiting

    async def _publish(self, watch: Watch, job: JobEntry, standing: Standing) -> str:
        publication, following = watch.publication, watch.publication.following
        view, before = publication.pull_request, pushed_commit(publication)
        try:
            if conflict := await self.push(publication, job):
                return await self._begin(publication, job, standing, conflict)
        except FleetError as error:
            if _is_passing(error) or error.code == Code.AUTH_FAILED:
                raise
            following.refused_turn = f"{job.record.id} {standing.turn}"
            return _told(error)
        if not view.number:
            await self.publisher.open(publication, job)
        if (commit := pushed_commit(publication)) != before:
            view.commit, view.conflict, watch.look = commit, False, None
            view.checks = api.CHECKS_PENDING if view.checks else api.CHECKS_NONE
            self.poller.outdate(publication)
        if following.round.reviewers:
            await self.rounds.reply(publication, job, commit)
        following.ClearField("round")
        following.pushed_turn = standing.turn
        return ""

    async def push(self, publication: Publication, job: JobEntry, *, verify: bool = True) -> Round | None:
        """Returns a round to begin, if someone else's commits conflict with the job's work."""
        route, issues = publication.route, publication.issues
        # A later prompt tells of a follow-up, and not of the work.
        prompt = job.record.status.prompt if job.record.status.turns <= 1 else ""
        subject = publication.following.round.subject or opening.subject_without_summary(
            publication.name, prompt, issues, is_first=not pushed_commit(publication)
        )
        for _ in range(pushing.TRIES):
            try:
                if await self.publisher.push(publication, job, subject, verify=verify):
                    self.publications.teller.did(publication, "pushed", pushed_commit(publication), job)
                return None
            except Behind as behind:
                try:
                    for order in behind.orders:
                        await self.rounds.merge(publication, job, order)
                except FleetError as error:
                    if error.code != Code.CONFLICT:
                        raise
                    return Round(merge=order.commit, label=order.label, subject=f"Merge {order.label}")
        raise Moved(Code.CONFLICT, f"{route.branch} keeps changing")

    def _is_due(self, watch: Watch, look: Look) -> bool:
        """Remarks wait for one poll, as a reviewer may be in the middle of writing more."""
        following, view = watch.publication.following, watch.publication.pull_request
        has_conflict = view.conflict and decisions.conflict_key(look) not in following.handled
        has_remarks = following.remarks and not watch.has_fresh_remarks
        return bool(has_conflict or has_remarks or decisions.new_failures(look, following.handled))

    async def _begin_due(self, watch: Watch, job: JobEntry, standing: Standing) -> str:
        publication, following, look = watch.publication, watch.publication.following, watch.look
        view, route = publication.pull_request, publication.route
        assert look
        if any(each.commit for each in following.remarks):
            await (await self.forges.remotes(publication)).head.fetch(route.branch, view.commit)
            await self.rounds.still_standing(publication, view.commit)
        if not self._is_due(watch, look):
            failed = [each.name for each in look.checks if each.state == api.CHECKS_FAILED]
            left = "a conflict" if view.conflict else f"the failure of {some(failed)}" if failed else ""
            return left and f"{job.record.name} has been told of {left}, and has pushed no fix"
        if refusal := self._refusal(publication, standing):
            return refusal
        if view.conflict and (key := decisions.conflict_key(look)) not in following.handled:
            commit = await self.publisher.fetch_base(publication, await self.forges.remotes(publication))
            label = f"{route.base_remote.name}/{route.base}"
            new, keys = Round(merge=commit, label=label, upstream=True, subject=f"Merge {label}"), [key]
        else:
            failures = decisions.new_failures(look, following.handled)
            new = await self.rounds.of_feedback(publication, view.commit, failures)
            keys = [decisions.failure_key(view.commit, each) for each in failures]
        following.handled.extend(keys)
        return await self._begin(publication, job, standing, new)

    def _refusal(self, publication: Publication, standing: Standing) -> str:
        """Why no round can begin. Following stops once they are used up."""
        view, name = publication.pull_request, publication.name
        if view.rounds_used < view.rounds:
            return standing.deaf
        view.following = False
        used = plurals.count(view.rounds, "round")
        return (
            f"#{view.number} needs more after {used}; `orca-fleet pr {name} --follow` gives it as many again"
        )

    async def _begin(self, publication: Publication, job: JobEntry, standing: Standing, new: Round) -> str:
        if refusal := self._refusal(publication, standing):
            return refusal
        view, current = publication.pull_request, publication.following.round
        view.rounds_used += 1
        new.id, new.commit = request_ids.generate(), current.commit or pushed_commit(publication)
        new.reviewers.extend(current.reviewers)  # of a round whose push has met a conflict
        current.CopyFrom(new)
        view.waiting = ""
        await self.publications.save(publication)
        self.publications.teller.did(
            publication, "round", f"{view.rounds_used} of {view.rounds}: {new.subject}", job
        )
        return await self._send(publication, job)

    async def _send(self, publication: Publication, job: JobEntry) -> str:
        current = publication.following.round
        try:
            await self.rounds.send(publication, job)
        except FleetError as error:
            # After these the host keeps the prompt, and the job's own status says what became of it.
            if error.code not in (Code.NOT_DELIVERED, Code.UNCONFIRMED):
                raise
        current.sent, current.prompt = True, ""
        return ""

    async def _for_plan(self, watch: Watch) -> str:
        publication = watch.publication
        if not (task := task_with_agent(self.publications.tasks(publication))):
            return ""  # its job has just been removed
        if watch.look and self._is_due(watch, watch.look):
            await self.rounds.hand_over(publication, task, publication.pull_request.commit)
        return ""
