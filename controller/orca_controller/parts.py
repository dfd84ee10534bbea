"""What the controller's services are built from."""

from dataclasses import dataclass
from pathlib import Path

from orca_controller.agents.deferred_prompts import DeferredPrompts
from orca_controller.callers.grants import Grants
from orca_controller.code.result_refs import ResultRefs
from orca_controller.events import Events
from orca_controller.hosts.dialer import Dialer
from orca_controller.hosts.hosts import Hosts
from orca_controller.jobs import listing
from orca_controller.jobs.control import JobControl
from orca_controller.jobs.ledger import Ledger
from orca_controller.plans.book import Book
from orca_controller.plans.results import PlanResults
from orca_controller.requests import Requests
from orca_controller.store.store import Store
from orca_machine.paths import DaemonPaths
from orca_machine.service import Tasks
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
    ledger: Ledger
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
        return listing.as_of_now(answer, self.hosts, self.ledger)
