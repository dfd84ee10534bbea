"""Telling the user about a pull request: events, the inbox and alerts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from orca_controller.alerts.fleet_alerts import FleetAlerts
from orca_controller.plans.model import MessageType
from orca_controller.plans.plan_store import PlanStore
from orca_controller.replicas.events import Events
from orca_controller.replicas.job_replicas import JobEntry
from orca_proto import plurals
from orca_proto.names import printable
from orca_proto.v1 import pull_requests_pb2 as api
from orca_proto.v1.alerts_pb2 import FleetAlert
from orca_proto.v1.pull_requests_pb2 import Publication, PullRequest, Remark

# Of the remarks in one message, and of each one's text.
_MOST_SHOWN, _SHOWN_CHARACTERS = 10, 600


class Change(NamedTuple):
    # The end of the event's type.
    kind: str
    headline: str
    is_worth_waking_for: bool = False


def changes(before: PullRequest, after: PullRequest) -> Iterator[Change]:
    if after.waiting and after.waiting != before.waiting:
        yield Change("waiting", "waits for you", True)
    if not after.number:
        return
    if after.url != before.url:
        yield Change("opened", "is open")
        before = PullRequest()
    if after.state != before.state:
        word = {api.PULL_MERGED: "merged", api.PULL_CLOSED: "closed"}.get(after.state, "reopened")
        yield Change(word, f"has been {word}", after.state == api.PULL_CLOSED and before.following)
    if after.state != api.PULL_OPEN:
        return
    is_unattended = not after.following and not after.waiting
    if (after.commit, after.checks) != (before.commit, before.checks):
        if after.checks == api.CHECKS_PASSED:
            yield Change("checks_passed", "has passed its checks", True)
        elif after.checks == api.CHECKS_FAILED:
            yield Change("checks_failed", "has failed a check", is_unattended)
    if after.review != before.review and after.review == api.REVIEW_APPROVED:
        yield Change("approved", "has been approved")
    elif after.review != before.review and after.review == api.REVIEW_CHANGES_REQUESTED:
        yield Change("changes_requested", "needs changes", is_unattended)
    if after.conflict and not before.conflict:
        yield Change("conflict", "has a conflict", is_unattended)


@dataclass
class Teller:
    """Messages are stored with the publication's next save."""

    events: Events
    plan_store: PlanStore
    alerts: FleetAlerts

    def changed(
        self, publication: Publication, before: PullRequest, agent: JobEntry | None, *, is_repeat: bool
    ) -> None:
        after, name, host = publication.pull_request, publication.name, publication.host
        job, job_id = (agent.record.name, agent.record.id) if agent else (name, "")
        if (after.waiting, after.state) != (before.waiting, before.state):
            self.plan_store.acknowledge_about_job(name, MessageType.PULL_REQUEST)
        for change in changes(before, after):
            text = after.waiting if change.kind == "waiting" else ""
            if change.kind == "waiting":
                command = f"orca-fleet pr {name} --follow"
                self.plan_store.post_about_job(MessageType.PULL_REQUEST, name, host, text, command)
            elif change.kind == "closed" and before.following:
                text = f"#{after.number} has been closed without a merge, and is no longer followed."
                self.plan_store.post_about_job(
                    MessageType.PULL_REQUEST, name, host, text, f"orca-fleet diff {name}"
                )
            elif change.kind == "merged":
                command = f"orca-fleet pr {name} --clean"
                text = f"#{after.number} has been merged. `{command}` removes {name} and its worktree."
                self.plan_store.post_about_job(MessageType.MERGED, name, host, text, command)
            if is_repeat and change.kind != "waiting":
                continue
            detail = " ".join(filter(None, [after.url, text[:300]]))
            self.events.add(f"pull_request.{change.kind}", host, printable(detail), job=job, job_id=job_id)
            alert = FleetAlert(
                event="pull-request",
                host=host,
                title=f"the pull request of {name} {change.headline}",
                text=f"{after.url}\n{text}",
                job=job,
                job_id=job_id,
                plan="" if agent or host else name,
            )
            self.alerts.add(alert, [host] if host else [], is_minor=not change.is_worth_waking_for)

    def did(self, publication: Publication, kind: str, detail: str, agent: JobEntry) -> None:
        record = agent.record
        self.events.add(f"pull_request.{kind}", agent.host.name, detail, job=record.name, job_id=record.id)

    def withheld(self, publication: Publication, remarks: Sequence[Remark], why: str) -> None:
        """Puts remarks that the agent does not get into the inbox."""
        if not remarks:
            return
        count = plurals.count(len(remarks), "comment")
        lines = [f"{count} on #{publication.pull_request.number} did not go to the agent: {why}"]
        for each in remarks[:_MOST_SHOWN]:
            where = f" on {each.path}:{each.line}" if each.path else ""
            cut = "..." if len(each.text) > _SHOWN_CHARACTERS else ""
            lines += [
                each.url,
                f"{each.author}{where}: {' '.join(each.text[:_SHOWN_CHARACTERS].split())}{cut}",
            ]
        name = publication.name
        command = f"orca-fleet prompt {name} TEXT" if publication.host else "orca-fleet inbox"
        self.plan_store.post_about_job(MessageType.COMMENT, name, publication.host, "\n".join(lines), command)

    def forget(self, publication: Publication) -> None:
        kinds = (MessageType.PULL_REQUEST, MessageType.COMMENT, MessageType.MERGED)
        self.plan_store.acknowledge_about_job(publication.name, *kinds)
