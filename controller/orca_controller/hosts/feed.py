"""Following a relay's feed: a snapshot, then mutations with no gap, all of one epoch."""

from typing import NamedTuple

from orca_proto import names
from orca_proto.errors import Code, FleetError
from orca_proto.v1.model_pb2 import JobRecord
from orca_proto.v1.relay_pb2 import Mutation, Snapshot

# Far more than a host can run or a user keep. It bounds what a faulty relay can make us hold.
MOST_JOBS_PER_HOST = 100_000


class Update(NamedTuple):
    changed: list[JobRecord]
    removed: list[str]
    # `changed` is all that the host has.
    whole: bool = False


def _broken(what: str) -> FleetError:
    """Ends the link. The next one starts from a new snapshot."""
    return FleetError(Code.UNREACHABLE, f"the relay sent {what}")


def _checked(record: JobRecord) -> JobRecord:
    try:
        names.check_name(record.name, "job")
    except FleetError:
        raise _broken("a job with a name that no job can have") from None
    if not names.is_job_id(record.id):
        raise _broken("a job with an id that no job can have")
    record.ClearField("corrections")  # those are ours to make
    return record


class FeedReader:
    def __init__(self) -> None:
        self.epoch: str | None = None
        self.revision = 0
        self._parts: list[JobRecord] = []

    def snapshot(self, part: Snapshot) -> Update | None:
        self._parts += map(_checked, part.jobs)
        if len(self._parts) > MOST_JOBS_PER_HOST:
            raise _broken(f"more than {MOST_JOBS_PER_HOST} jobs")
        if not part.last:
            return None
        self.epoch, self.revision = part.epoch, part.revision
        jobs, self._parts = self._parts, []
        return Update(jobs, [], whole=True)

    def mutation(self, mutation: Mutation) -> Update:
        if (mutation.epoch, mutation.revision) != (self.epoch, self.revision + 1):
            raise _broken("a change out of order")
        self.revision += 1
        match mutation.WhichOneof("kind"):
            case "job_changed":
                return Update([_checked(mutation.job_changed)], [])
            case "job_removed":
                return Update([], [mutation.job_removed])
        return Update([], [])
