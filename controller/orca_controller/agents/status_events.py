"""The events that a change of a job's status makes."""

from collections.abc import Iterator

from orca_proto.names import printable
from orca_proto.v1.agents_pb2 import STAGE_FAILED, STATE_NONE, State, Status

_DETAIL_LIMIT = 300


def between(before: Status, after: Status) -> Iterator[tuple[str, str, float]]:
    """From the history, so that states that came and went while the link was down are told too.

    Each has its type, its detail and the host's time for it, or 0.
    """
    known = list(before.history)
    for change in after.history:
        if change not in known and change.state != STATE_NONE and change.state in State.values():
            word = State.Name(change.state).removeprefix("STATE_").lower()
            yield f"job.{word}", printable(change.reason[:_DETAIL_LIMIT]), change.at
    was_told = (
        before.delivery.stage == STAGE_FAILED and before.delivery.generation == after.delivery.generation
    )
    if after.delivery.stage == STAGE_FAILED and not was_told:
        yield "job.prompt_failed", printable(after.delivery.reason[:_DETAIL_LIMIT]), after.delivery.failed_at
