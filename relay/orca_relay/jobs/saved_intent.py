"""How a job was started, for another that takes over. The file goes with the job, as it holds variables."""

import copy

from orca_machine.files import atomic
from orca_proto.errors import Code, FleetError
from orca_proto.v1.model_pb2 import Intent
from orca_relay.jobs.job import Job

_FILE = "intent"


def write(job: Job, intent: Intent, *, flush: bool) -> None:
    """Blocks. It leaves out the job's role, which its record has, and which not every successor gets."""
    saved = copy.deepcopy(intent)
    for name in ("task", "control", "parent", "size"):
        saved.ClearField(name)
    atomic.write(job.folder / _FILE, saved.SerializeToString(), mode=0o600, flush=flush)


async def read(job: Job, hint: str) -> Intent:
    try:
        return Intent.FromString(await job.read_start_file(_FILE))
    except FileNotFoundError:
        message = f"the host no longer has how {job.record.name} was started"
        raise FleetError(Code.NOT_FOUND, message, hint) from None
