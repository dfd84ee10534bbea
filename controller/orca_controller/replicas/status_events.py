"""The events that a change of a job's status makes."""

from collections.abc import Iterator

from orca_proto.names import printable
from orca_proto.v1.agents_pb2 import STAGE_FAILED, STATE_NONE, Delivery, State, Status

_DETAIL_LIMIT = 300


def between(before: Status, after: Status) -> Iterator[tuple[str, str, float]]:
    """From the history, so that states that came and went while the link was down get events too.

    Each has its type, its detail and the host's time for it, or 0.
    """
    known = {(each.state, each.at, each.reason) for each in before.history}
    for change in after.history:
        is_new = (change.state, change.at, change.reason) not in known
        if is_new and change.state != STATE_NONE and change.state in State.values():
            word = State.Name(change.state).removeprefix("STATE_").lower()
            yield f"job.{word}", printable(change.reason[:_DETAIL_LIMIT]), change.at
    reported = {(each.generation, each.failed_at) for each in _failures(before)}
    for each in _failures(after):
        if (each.generation, each.failed_at) not in reported:
            yield "job.prompt_failed", printable(each.reason[:_DETAIL_LIMIT]), each.failed_at


def _failures(status: Status) -> list[Delivery]:
    return [each for each in (*status.earlier_failures, status.delivery) if each.stage == STAGE_FAILED]
