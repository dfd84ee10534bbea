"""A name that may be a host's or a job's."""

from orca_controller.hosts.session import Session
from orca_controller.parts import Parts
from orca_proto.errors import Code, FleetError, unknown


async def reach(parts: Parts, place: str) -> tuple[Session, str]:
    """Its host's session, and the job's id or nothing."""
    if host := parts.hosts.find(place):
        return await host.reach(), ""
    await parts.hosts.wake()
    try:
        entry = parts.replicas.resolve(place)
    except FleetError as error:
        if error.code != Code.NOT_FOUND:
            raise
        known = [*(host.name for host in parts.hosts), *(entry.record.name for entry in parts.replicas)]
        raise unknown(
            "host or job", place, known, "`orca-fleet hosts list` and `ps --all` list them."
        ) from None
    return await entry.host.reach(), entry.record.id
