"""Which jobs count against a host's slots."""

from orca_proto.v1.agents_pb2 import STATE_DONE
from orca_proto.v1.model_pb2 import PHASE_EXITED, JobRecord


def holds_slot(record: JobRecord) -> bool:
    idle = record.status.state == STATE_DONE and not record.status.outdated
    return record.phase != PHASE_EXITED and not idle and (not record.shell or bool(record.agent))
