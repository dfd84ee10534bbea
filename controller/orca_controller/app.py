"""Puts the controller together, and takes it apart within its deadline."""

import asyncio
from collections.abc import Sequence
from functools import partial

from orca_controller.alerts.rules import Rules
from orca_controller.api import agents as agents_servicer
from orca_controller.api import alerts as alerts_servicer
from orca_controller.api import devices as devices_servicer
from orca_controller.api import hosts as hosts_servicer
from orca_controller.api import overview
from orca_controller.api import plans as plans_servicer
from orca_controller.api import repos as code_servicer
from orca_controller.api.jobs import ControllerServicer
from orca_controller.auth.grants import Grants
from orca_controller.auth.job_endpoint import Gate
from orca_controller.jobs.agent_control import AgentControl
from orca_controller.jobs.control import JobControl
from orca_controller.jobs.deferred_prompts import DeferredPrompts
from orca_controller.jobs.starting import Starter
from orca_controller.jobs.streams import Streams
from orca_controller.parts import Parts, repositories
from orca_controller.plans.plan_store import Book
from orca_controller.plans.results import PlanResults
from orca_controller.remote import parts as seat_parts
from orca_controller.replicas.events import Events
from orca_controller.replicas.job_replicas import JobReplicas
from orca_controller.repos.result_refs import ResultRefs
from orca_controller.store import databases, recovery
from orca_controller.store.requests import Requests
from orca_controller.store.store import Store
from orca_machine.daemon import lifecycle, service
from orca_machine.daemon.controller_location import ControllerLocation
from orca_machine.daemon.service import Step, Tasks
from orca_machine.sqlite import db_repair
from orca_proto import rpc
from orca_proto.v1.job_calls_pb2_grpc import add_ControllerServicer_to_server

_TIDY_SECONDS = 3600.0
# Between rewrites of the database after removals, each of which takes about a second for 100 MB.
_ERASE_SECONDS = 300.0
# Lets short calls finish. Streams would never end by themselves, and their clients carry on elsewhere.
_LAST_CALLS_SECONDS = 0.2


async def _tidy(events: Events, requests: Requests) -> None:
    while True:
        events.tidy()
        await requests.tidy()
        await asyncio.sleep(_TIDY_SECONDS)


async def _erase(store: Store) -> None:
    while True:
        await asyncio.sleep(_ERASE_SECONDS)
        await store.rewrite()


async def _start(seat: ControllerLocation, tasks: Tasks, stopping: asyncio.Event) -> Sequence[Step]:
    paths = seat.paths
    for stale in paths.runtime.glob("link-*.sock"):
        stale.unlink()
    store = recovery.open_store(databases.chosen(seat), stopping.set)
    tasks.retry("holding the database", partial(store.hold, stopping.set))
    events, requests = Events(store), Requests(store, tasks)
    replicas = JobReplicas(store, events)
    dialer, hosts = seat_parts.hosts(seat, store, events, replicas, tasks)
    control = JobControl(hosts, replicas, requests, tasks)
    await hosts.load()
    deferred = DeferredPrompts(store, replicas, tasks)
    await deferred.load()
    book, grants = Book(store, events, replicas.changes), Grants(store)
    await book.load()
    await grants.load()
    results = PlanResults(book, repositories(paths))
    result_refs = ResultRefs(repositories(paths), replicas)
    parts = Parts(
        paths,
        tasks,
        store,
        events,
        requests,
        dialer,
        hosts,
        replicas,
        control,
        deferred,
        book,
        results,
        grants,
        result_refs,
    )
    servicer = ControllerServicer(
        hosts=hosts,
        replicas=replicas,
        events=events,
        starter=Starter(parts),
        control=control,
        streams=Streams(hosts, replicas),
        agents=AgentControl(parts),
        book=book,
        notes=lambda: [*db_repair.notes(paths.state), *tasks.troubles()],
    )
    server = rpc.server(paths.socket)
    rpc.mount(add_ControllerServicer_to_server, servicer, server)
    for subject in (agents_servicer, code_servicer, hosts_servicer, plans_servicer):
        subject.mount(server, parts)
    rules = Rules(parts)
    await rules.open()
    hosts.leaving.append(rules.release)
    alerts_servicer.mount(server, parts, rules)
    seat_parts.mount(server, seat, parts, rules, stopping)
    overview.mount(server, parts)
    await devices_servicer.mount(server, parts)
    await server.start()
    tasks.start("calls from jobs", Gate(parts).run())
    tasks.retry("tidying", partial(_tidy, events, requests))
    tasks.retry("erasing what was removed", partial(_erase, store))
    tasks.retry("tidying the repositories", result_refs.run)
    return [
        ("closing the socket", lambda: server.stop(_LAST_CALLS_SECONDS)),
        ("releasing the local relay", lambda: seat_parts.retire_local(hosts)),
        ("closing links", tasks.close),
        ("closing the store", store.close),
    ]


def run(seat: ControllerLocation) -> None:
    service.start_log(seat.paths.log)
    service.run("controller", partial(_start, seat), (seat.paths.lock, seat.paths.socket), lifecycle.restart)
