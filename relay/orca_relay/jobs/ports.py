"""The port that each job gets in ORCA_FLEET_PORT. Nothing listens on it until the job does."""

import contextlib
import errno
import socket
import zlib
from collections.abc import Callable, Iterable, Iterator

from orca_proto import job_variables
from orca_proto.errors import Code, FleetError
from orca_relay.jobs.job import Job

# Below what Linux and macOS give to outgoing connections, and what Kubernetes gives to services.
PORTS = range(20_000, 30_000)
# On macOS, a listener on the loopback address does not keep another from binding to all addresses.
_ADDRESSES = (
    *((socket.AF_INET, "127.0.0.1"), (socket.AF_INET, "0.0.0.0")),
    *((socket.AF_INET6, "::1"), (socket.AF_INET6, "::")),
)


def is_free(port: int) -> bool:
    for family, address in _ADDRESSES:
        try:
            with socket.socket(family) as probe:
                probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)  # closed connections do not count
                probe.bind((address, port))
        except OSError as error:
            if error.errno == errno.EADDRINUSE:  # any other is of a host that lacks that address
                return False
    return True


def variables(port: int) -> dict[str, str]:
    return {job_variables.PORT: str(port)}


class Ports:
    """No method waits, so two jobs that start at once cannot get the same port."""

    def __init__(self, jobs: Callable[[], Iterable[Job]]) -> None:
        self._jobs = jobs
        self._reserved: dict[str, int] = {}

    def choose(self, owner: str, earlier: int = 0) -> int:
        """The caller puts it in a job's record at once. `earlier` is that of the job that it takes over from.

        `owner` is the id of the job's worktree, or else its own. The search starts at a port derived from
        it. So a worktree's jobs mostly get the port that its setup had, and two users' jobs seldom meet.
        """
        if reserved := self._reserved.pop(owner, 0):
            return reserved
        taken = {job.record.port for job in self._jobs() if not job.exited} | set(self._reserved.values())
        if earlier and earlier not in taken and is_free(earlier):
            return earlier
        start = zlib.crc32(owner.encode())
        for offset in range(len(PORTS)):
            if (port := PORTS[(start + offset) % len(PORTS)]) not in taken and is_free(port):
                return port
        fault = f"every port from {PORTS[0]} to {PORTS[-1]} is in use"
        raise FleetError(Code.FAILED, fault, "Each job needs one, so end what listens on them.")

    @contextlib.contextmanager
    def reserved(self, worktree_id: str) -> Iterator[int]:
        """For the setup of a worktree that has no job yet. A job that starts there in the block gets it."""
        port = self._reserved[worktree_id] = self.choose(worktree_id)
        try:
            yield port
        finally:
            self._reserved.pop(worktree_id, None)
