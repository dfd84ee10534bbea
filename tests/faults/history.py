"""What was asked, what was done to the system, and what it said meanwhile. Times are one machine's."""

import contextlib
import threading
import time
from dataclasses import dataclass, field

import psutil

from orca_fleet import FleetError
from orca_proto.errors import NO_ANSWER

_TRIES = 3
_RETRY_SECONDS = 0.5
_LOOK_SECONDS = 0.2


def is_witness(pid, job):
    """Whether it still runs. A long run uses every pid several times."""
    try:
        return psutil.Process(pid).environ().get("ORCA_FLEET_JOB") == job
    except psutil.Error:
        return False


@dataclass
class Operation:
    kind: str
    # Of the witnesses that it is about.
    keys: list
    details: dict
    began: float = field(default_factory=time.monotonic)
    # "ok", "failed" or "unknown".
    outcome: str = "unknown"
    error: FleetError | None = None
    result: object = None


@dataclass
class Fault:
    kind: str
    # A host's name, a holder's pid, or None.
    target: object
    began: float = field(default_factory=time.monotonic)
    ended: float = float("inf")
    # False for a frozen process that another fault has killed meanwhile.
    held: bool = True


@dataclass(frozen=True)
class Sighting:
    asked_at: float
    answered_at: float
    job: str
    host: str
    verdict: str
    # Looked at before the question, and again after the answer.
    dead_since: float | None
    running_after: bool


class History:
    def __init__(self, rig):
        self.rig = rig
        self.operations, self.faults, self.sightings = [], [], []
        # What else has to come about, by what it is called.
        self.expected = {}
        self._dead_since = {}
        self._numbers = iter(range(1, 1 << 30))

    def key(self):
        return f"k{next(self._numbers)}"

    def perform(self, kind, keys, call, *, twice=False, **details):
        """`call` takes a request id. It is repeated while no answer comes, and `twice` regardless."""
        operation, request_id = Operation(kind, keys, details), self.key()
        self.operations.append(operation)
        maybe = False
        for _ in range(_TRIES):
            try:
                operation.result, operation.outcome = call(request_id), "ok"
            except FleetError as error:
                maybe |= error.code == "outcome_unknown"
                if operation.outcome != "ok":
                    operation.error, operation.outcome = (
                        error,
                        "unknown" if maybe and error.code in NO_ANSWER else "failed",
                    )
                if error.code not in NO_ANSWER:
                    break
                time.sleep(_RETRY_SECONDS)
            else:
                if not twice:
                    break
                twice = False
        return operation

    def look(self):
        asked_at = time.monotonic()
        pids = {each["job"]: each["pid"] for each in self.rig.witnessed() if each["kind"] == "start"}
        for job, pid in pids.items():
            if job not in self._dead_since and not is_witness(pid, job):
                self._dead_since[job] = asked_at
        jobs, answered_at = self.rig.fleet.jobs(all=True), time.monotonic()
        for job in jobs:
            running = job.id in pids and job.id not in self._dead_since and is_witness(pids[job.id], job.id)
            if job.verdict == "live" or running:
                self.sightings.append(
                    Sighting(
                        asked_at,
                        answered_at,
                        job.id,
                        job.host,
                        job.verdict,
                        self._dead_since.get(job.id),
                        running,
                    )
                )

    def __enter__(self):
        """Looks all the while."""
        self._over = threading.Event()

        def watch():
            while not self._over.wait(_LOOK_SECONDS):
                with contextlib.suppress(FleetError):
                    self.look()

        self._watcher = threading.Thread(target=watch)
        self._watcher.start()
        return self

    def __exit__(self, *_):
        self._over.set()
        self._watcher.join()
