"""A task's states, when it is ready, and its guards. The controller and the relays apply these same rules.

- A task runs only once every need has completed and its gate, if any, has been approved by a person.
- `completed` is final. Only a person brings back a task that has failed or been cancelled.
- No timer changes a state: silence only warns.
"""

from collections.abc import Iterable
from typing import TypeAlias

from orca_proto.errors import Code, FleetError
from orca_proto.v1 import plans_pb2
from orca_proto.v1.plans_pb2 import TaskState

State: TypeAlias = TaskState.ValueType
PENDING, GATED, READY = plans_pb2.TASK_PENDING, plans_pb2.TASK_GATED, plans_pb2.TASK_READY
DISPATCHED, COMPLETED, FAILED = plans_pb2.TASK_DISPATCHED, plans_pb2.TASK_COMPLETED, plans_pb2.TASK_FAILED
BLOCKED, CANCELLED = plans_pb2.TASK_BLOCKED, plans_pb2.TASK_CANCELLED

_MOVES = {
    PENDING: {GATED, READY, BLOCKED, CANCELLED},
    GATED: {READY, CANCELLED},
    # Blocked, if the results of its needs conflict. Failed, if its assignment could not be handed over.
    READY: {DISPATCHED, BLOCKED, FAILED, CANCELLED},
    # Ready again, once a person has abandoned it.
    DISPATCHED: {COMPLETED, FAILED, BLOCKED, CANCELLED, READY},
    COMPLETED: set(),
    FAILED: {PENDING},
    BLOCKED: {PENDING, CANCELLED},
    CANCELLED: {PENDING},
}
WAITING = frozenset({PENDING, GATED, READY})
STOPPED = frozenset({FAILED, BLOCKED, CANCELLED})

# Failures in a row that trip the breaker. A command does the same thing each time, so it gets one.
AGENT_ATTEMPTS, COMMAND_ATTEMPTS = 3, 1
# Work on a base this far behind its branch is likely to be wasted.
STALE_COMMITS = 20
HEARTBEAT_SECONDS = 300.0
# Two missed heartbeats.
SILENT_SECONDS = 600.0
SUMMARY_LIMIT = 8000
# The type of a note that says what a running task is doing, and is not for the inbox.
PROGRESS = "progress"


def word(state: State) -> str:
    return TaskState.Name(state).removeprefix("TASK_").lower()


def may_move(before: State, after: State) -> bool:
    return after in _MOVES[before]


def move(before: State, after: State) -> State:
    if not may_move(before, after):
        raise FleetError(Code.FAILED, f"a task that is {word(before)} cannot become {word(after)}")
    return after


def readiness(needs: Iterable[State], *, gate_shut: bool) -> State:
    """The state of a task that has not started."""
    states = set(needs)
    if states & STOPPED:
        return BLOCKED
    if states - {COMPLETED}:
        return PENDING
    return GATED if gate_shut else READY
