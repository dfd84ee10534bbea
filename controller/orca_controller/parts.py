"""What the controller's services are built from."""

from dataclasses import dataclass
from pathlib import Path

from orca_controller.auth.grants import Grants
from orca_controller.hosts.dialer import Dialer
from orca_controller.hosts.hosts import Hosts
from orca_controller.jobs.control import JobControl
from orca_controller.jobs.deferred_prompts import DeferredPrompts
from orca_controller.plans.plan_store import Book
from orca_controller.plans.results import PlanResults
from orca_controller.replicas import listing
from orca_controller.replicas.events import Events
from orca_controller.replicas.job_replicas import JobReplicas
from orca_controller.repos.result_refs import ResultRefs
from orca_controller.store.requests import Requests
from orca_controller.store.store import Store
from orca_machine.daemon.paths import DaemonPaths
from orca_machine.daemon.service import Tasks
from orca_proto.v1.controller_pb2 import Listing


def repositories(paths: DaemonPaths) -> Path:
    return paths.state / "repos"


@dataclass(frozen=True)
class Parts:
    paths: DaemonPaths
    tasks: Tasks
    store: Store
    events: Events
    requests: Requests
    dialer: Dialer
    hosts: Hosts
    replicas: JobReplicas
    control: JobControl
    deferred: DeferredPrompts
    book: Book
    results: PlanResults
    grants: Grants
    result_refs: ResultRefs

    @property
    def repositories(self) -> Path:
        return repositories(self.paths)

    def as_of_now(self, answer: Listing) -> Listing:
        return listing.as_of_now(answer, self.hosts, self.replicas)
