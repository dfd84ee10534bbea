"""Puts together the daemon that runs on the user's machine while a remote controller is in use."""

from collections.abc import Sequence

from orca_controller.admin.login_dialogue import LoginDialogues
from orca_controller.api.remote import UserSideServicer
from orca_controller.hosts.dialer import Dialer
from orca_controller.remote.connection import ServerConnection
from orca_controller.remote.installer import ServerInstaller
from orca_controller.remote.proxy import RemoteProxy
from orca_machine.daemon import service
from orca_machine.daemon.controller_location import ControllerLocation
from orca_machine.daemon.service import Step, Tasks
from orca_proto import rpc
from orca_proto.v1.remote_pb2 import KnownHost
from orca_proto.v1.remote_pb2_grpc import add_SeatServicer_to_server


async def _start(location: ControllerLocation, tasks: Tasks) -> Sequence[Step]:
    paths = location.paths
    dialer = Dialer(location.home, paths.runtime, "")
    connection = ServerConnection(KnownHost.FromString(location.server.read_bytes()), dialer, tasks)
    proxy = RemoteProxy(connection, ServerInstaller(paths.state / "bundles"))
    server = rpc.server(paths.socket)
    rpc.mount(add_SeatServicer_to_server, UserSideServicer(proxy, LoginDialogues(dialer)), server)
    server.add_generic_rpc_handlers([proxy])
    await server.start()
    return [
        ("closing the socket", lambda: server.stop(0)),
        ("closing the connection", connection.close),
        ("ending tasks", tasks.close),
    ]


def run(location: ControllerLocation) -> None:
    paths = location.paths
    service.start_log(paths.log)
    service.run("proxy", lambda tasks, _: _start(location, tasks), (paths.lock, paths.socket))
