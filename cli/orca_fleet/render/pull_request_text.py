"""Pushes and pull requests as text."""

from orca_fleet.client.models.pull_requests import Opened, PullRequest, Push
from orca_fleet.client.outcomes import pull_request_summary
from orca_fleet.render.layout import joined
from orca_proto.names import printable


def short(pull: PullRequest | None) -> str | None:
    """For a column: the one thing that matters most. A question mark follows what may be out of date."""
    if not pull:
        return None
    word: str = "draft" if pull.draft else "open"
    if pull.state != "open":
        word = pull.state
    elif pull.conflict:
        word = "conflict"
    elif pull.checks in ("failed", "cancelled"):
        word = pull.checks
    elif pull.review == "changes_requested":
        word = "changes"
    elif pull.checks == "pending":
        word = "pending"
    elif pull.review or pull.checks:
        word = pull.review or "passed"
    return f"#{pull.number} {word}{'?' if pull.stale else ''}"


def following(pull: PullRequest) -> str | None:
    return f"yes; {pull.rounds_used} of {pull.rounds} rounds used" if pull.following else None


def pushed(push: Push) -> str:
    verb = "pushed to" if push.changed else "is already on"
    return f"{push.name} {verb} {push.branch} of {printable(push.remote)}, at {push.commit[:7]}"


def opened(done: Opened) -> str:
    pull = done.pull_request
    state = joined("; ", pull_request_summary(pull), "it is followed" if pull.following else None)
    return f"{pushed(done.push)}\n{state}\n{printable(pull.url)}"
