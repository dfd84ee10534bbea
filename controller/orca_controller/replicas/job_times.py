"""A job's times on our clock. Each is corrected once, when it is first heard of, so that what has been shown
stays true if either clock is set later."""

from collections.abc import Iterator
from typing import Any

from orca_controller.hosts.host_clock import HostClock
from orca_proto.v1.model_pb2 import Correction, JobRecord

# From a time on the host's clock to that time on ours.
Corrections = dict[float, float]


def _time_fields(record: JobRecord) -> Iterator[tuple[Any, str]]:
    """Each field that holds a time on the host's clock, as a message and a field's name."""
    yield from ((record, name) for name in ("started_at", "exited_at", "exited_before"))
    yield record.status, "since"
    yield from ((each, "failed_at") for each in (record.status.delivery, *record.status.earlier_failures))
    if record.status.resets_by_host_clock:
        yield record.status, "resets_at"
    yield from ((change, "at") for change in record.status.history)


def corrections_for(record: JobRecord, known: Corrections, clock: HostClock, now: float) -> Corrections:
    times = (getattr(message, name) for message, name in _time_fields(record))
    found = {at: known.get(at) or clock.ours(at, now) for at in times if at}
    if (resets_at := record.status.resets_at) in found:  # unlike the others, it is still to come
        found[resets_at] = known.get(resets_at) or resets_at - clock.offset
    return found


def correct(record: JobRecord, corrections: Corrections) -> None:
    if any(theirs != ours for theirs, ours in corrections.items()):
        for message, name in _time_fields(record):
            if ours := corrections.get(getattr(message, name)):
                setattr(message, name, ours)


def stored(record: JobRecord, corrections: Corrections) -> bytes:
    """Protobuf reads two concatenated messages as one, so the record need not be copied."""
    added = JobRecord(
        corrections=[Correction(theirs=theirs, ours=ours) for theirs, ours in corrections.items()]
    )
    return record.SerializeToString() + added.SerializeToString()


def loaded(data: bytes) -> tuple[JobRecord, Corrections]:
    record = JobRecord.FromString(data)
    corrections = {each.theirs: each.ours for each in record.corrections}
    record.ClearField("corrections")
    return record, corrections
