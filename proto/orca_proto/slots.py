"""Which jobs count against a host's slots."""

from orca_proto import follow_ups
from orca_proto.v1.agents_pb2 import STATE_DONE
from orca_proto.v1.model_pb2 import PHASE_EXITED, JobRecord


def holds_slot(record: JobRecord) -> bool:
    idle = record.status.state == STATE_DONE and not record.status.outdated
    idle = idle and not record.resuming and not follow_ups.is_check_due(record)
    is_own_work = bool(record.agent) or not (record.shell or record.check_of)
    return record.phase != PHASE_EXITED and not idle and is_own_work
