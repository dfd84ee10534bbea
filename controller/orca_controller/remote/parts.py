"""What a controller is made of that depends on where it sits."""

import asyncio

from orca_controller.alerts.rules import Rules
from orca_controller.hosts.dialer import Dialer
from orca_controller.hosts.hosts import Hosts
from orca_controller.parts import Parts
from orca_controller.remote.migrate import Leaving
from orca_controller.remote.server_side import ServerDialer, ServerHosts, Serving
from orca_controller.replicas.events import Events
from orca_controller.replicas.job_replicas import JobReplicas
from orca_controller.store.store import Store
from orca_machine.daemon.controller_location import ControllerLocation
from orca_machine.daemon.service import Tasks
from orca_proto import rpc
from orca_proto.names import LOCAL
from orca_proto.v1.remote_pb2_grpc import add_SeatServicer_to_server, add_ServingServicer_to_server


def hosts(
    seat: ControllerLocation, store: Store, events: Events, replicas: JobReplicas, tasks: Tasks
) -> tuple[Dialer, Hosts]:
    if seat.identity.exists():
        own = ServerDialer(seat, store.controller_id)
        return own, ServerHosts(store, events, replicas, own, tasks)
    dialer = Dialer(seat.home, seat.paths.runtime, store.controller_id)
    return dialer, Hosts(store, events, replicas, dialer, tasks)


def mount(
    server: rpc.Server, seat: ControllerLocation, parts: Parts, rules: Rules, stopping: asyncio.Event
) -> None:
    if seat.identity.exists():
        rpc.mount(add_ServingServicer_to_server, Serving(parts, rules), server)
    else:
        rpc.mount(add_SeatServicer_to_server, Leaving(seat, parts.dialer, parts, rules, stopping), server)


async def retire_local(hosts: Hosts) -> None:
    if host := hosts.find(LOCAL):
        await hosts.retire(host)
