"""What a host does by itself after a job's turn or exit. Until that is over, waits and alerts hold back."""

from orca_proto.errors import Code, FleetError
from orca_proto.v1 import model_pb2 as model
from orca_proto.v1.agents_pb2 import STATE_DONE
from orca_proto.v1.model_pb2 import JobRecord

# How often a failed check goes back to its agent, unless the user says otherwise, and at most.
DEFAULT_FIXES, MOST_FIXES = 3, 20
# How often a pull request's failures, reviews and conflicts go to its agent, likewise.
DEFAULT_ROUNDS, MOST_ROUNDS = 3, 50
# An agent that waits for checks and reviews gives up its slot after this long, by default.
HIBERNATE_SECONDS = 120.0
# Longer than nearly any test suite, and short enough that one which hangs leaves most of the night.
DEFAULT_CHECK_SECONDS = 3600.0
# In characters. It is one argument of sh, and may take four bytes for each.
CHECK_LIMIT = 30_000


def checked_rounds(rounds: int | None, flag: str, *, is_following: bool) -> int:
    """0 if it is not followed. `flag` is what asks for that."""
    if rounds is not None and not is_following:
        raise FleetError(Code.BAD_INPUT, f"--rounds goes with {flag}", "Add that.")
    if rounds is not None and not 0 < rounds <= MOST_ROUNDS:
        raise FleetError(Code.BAD_INPUT, f"--rounds is from 1 to {MOST_ROUNDS}")
    return (rounds or DEFAULT_ROUNDS) if is_following else 0


def is_check_due(record: JobRecord) -> bool:
    """The agent has ended a turn, and the check has no outcome for that turn yet."""
    if not record.HasField("check") or record.ending_provisional:
        return False
    if record.phase == model.PHASE_EXITED:  # an agent with no input box exits at its turn's end
        ended_well = record.ended_by == model.ENDED_BY_ITSELF and record.exit_code == 0
        return ended_well and (has_unchecked_turn(record) or record.check.state == model.CHECK_PENDING)
    return has_unchecked_turn(record)


def has_unchecked_turn(record: JobRecord) -> bool:
    check, status = record.check, record.status
    if not record.HasField("check"):
        return False
    has_new_turn = status.state == STATE_DONE and status.turns > check.turns and not status.interrupted
    return has_new_turn or check.state == model.CHECK_RUNNING


def is_open(record: JobRecord) -> bool:
    is_resuming = record.resuming and record.phase != model.PHASE_EXITED
    return is_resuming or record.recovery == model.RECOVERY_PENDING or is_check_due(record)
