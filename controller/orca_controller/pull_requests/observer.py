"""Taking in what the poller has seen of a pull request: its state, a conflict, and new remarks."""

from dataclasses import dataclass, field

from orca_controller.pull_requests import decisions
from orca_controller.pull_requests.forges import Forges
from orca_controller.pull_requests.poller import Answer, Poller, pull_of
from orca_controller.pull_requests.publications import Publications, key_of
from orca_controller.pull_requests.publisher import Publisher, branch_of, pushed_commit
from orca_machine.forges.base import Limited, Look
from orca_machine.git import merges
from orca_proto.errors import FleetError
from orca_proto.names import printable
from orca_proto.v1 import pull_requests_pb2 as api
from orca_proto.v1.pull_requests_pb2 import Publication, RemoteBranch

# How long a forge may take to show a push.
_LAG_SECONDS = 60.0
_CHECKS_NAMED = 20


@dataclass
class Watch:
    """What is known of one pull request only in memory."""

    publication: Publication
    answer: Answer | None = None
    look: Look | None = None
    # The look's `activity` when remarks were last read, and whether that found new ones.
    activity: str = ""
    has_fresh_remarks: bool = False
    # By the two commits that were last tried.
    conflicts: dict[tuple[str, str], bool] = field(default_factory=dict)
    failing_since: float | None = None


@dataclass
class Observer:
    publications: Publications
    poller: Poller
    forges: Forges
    publisher: Publisher

    async def take_in(self, watch: Watch) -> None:
        """Brings the view up to date with the poller's newest answer."""
        publication, view = watch.publication, watch.publication.pull_request
        answer = self.poller.answers.get(key_of(publication))
        if not answer or answer.pull != pull_of(publication):
            watch.look, watch.activity = None, ""
            return
        if isinstance(look := answer.outcome, FleetError):
            view.stale = f"{'it limits our requests' if isinstance(look, Limited) else look.message}"
            raise FleetError(look.code, look.message, look.hint)
        if answer is watch.answer or self._lags(publication, look):
            return
        for name in ("url", "state", "checks", "review", "draft", "commit"):
            setattr(view, name, getattr(look.view, name))
        failed = [printable(each.name[:100]) for each in look.checks if each.state == api.CHECKS_FAILED]
        view.failed_checks[:] = failed[:_CHECKS_NAMED]
        view.stale, publication.route.base = "", look.base
        if view.state != api.PULL_OPEN:
            view.following, view.conflict, view.waiting = False, False, ""
            return
        if look.may_conflict and (pair := (view.commit, look.base_commit)) not in watch.conflicts:
            watch.conflicts = {pair: await self._conflicts(publication)}
        view.conflict = look.may_conflict and watch.conflicts[pair]
        watch.has_fresh_remarks = False
        if not view.following:
            watch.activity = ""
        elif look.activity != watch.activity:
            watch.has_fresh_remarks = await self._read_remarks(publication)
            watch.activity = look.activity
        watch.answer, watch.look = answer, look

    def _lags(self, publication: Publication, look: Look) -> bool:
        """The forge still shows the commit before one that has just been pushed."""
        earlier = {each.commit for each in (branch_of(publication) or RemoteBranch()).pushes}
        is_earlier = (
            look.view.commit in earlier - {pushed_commit(publication)} and look.view.state == api.PULL_OPEN
        )
        return is_earlier and self.poller.since_change(publication) < _LAG_SECONDS

    async def _conflicts(self, publication: Publication) -> bool:
        remotes, commit = await self.forges.remotes(publication), publication.pull_request.commit
        await remotes.head.fetch(publication.route.branch, commit)
        base_commit = await self.publisher.fetch_base(publication, remotes)
        return not (await merges.trees(remotes.git, [(commit, base_commit)]))[0].clean

    async def _read_remarks(self, publication: Publication) -> bool:
        """Returns whether there are new ones for the agent."""
        following = publication.following
        remarks = await (await self.forges.forge(publication)).remarks(pull_of(publication))
        for_agent, for_inbox = decisions.sort(remarks, set(following.handled))
        self.publications.teller.withheld(
            publication, for_inbox, "their authors are not known to have write access"
        )
        following.handled.extend(each.id for each in (*for_agent, *for_inbox))
        for each in for_agent:
            if each.commit == publication.pull_request.commit:
                each.commit = ""
        # One that waits may have been edited, resolved or deleted since.
        now = {each.id: each for each in remarks if not each.settled}
        for at, each in reversed(list(enumerate(following.remarks))):
            if each.id in now:
                each.text = now[each.id].text
            else:
                del following.remarks[at]
        following.remarks.extend(for_agent)
        return bool(for_agent)
