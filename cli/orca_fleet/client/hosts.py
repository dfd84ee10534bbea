"""The client's calls about hosts."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict, Unpack

from orca_fleet.client import convert
from orca_fleet.client.connection import Connection
from orca_fleet.client.host_models import Host, Relay
from orca_fleet.client.models import Job
from orca_proto import request_ids, rpc
from orca_proto.errors import Code, FleetError
from orca_proto.names import check_name
from orca_proto.v1 import hosts_pb2
from orca_proto.v1.controller_pb2 import Listing, ListRequest
from orca_proto.v1.host_admin_pb2 import HostRequest
from orca_proto.v1.host_admin_pb2_grpc import HostAdminStub
from orca_proto.v1.hosts_pb2 import HostSettings

if TYPE_CHECKING:
    from orca_proto.v1.controller_pb2_grpc import ControllerAsyncStub

MOST_SLOTS = 10_000


class HostOptions(TypedDict, total=False):
    ssh_config: str | os.PathLike[str] | None
    identity: str | os.PathLike[str] | None
    labels: Mapping[str, str]
    slots: int | None
    dir: str | None
    python: str | None
    # True accepts whatever key an unknown host shows; a fingerprint accepts that key alone.
    accept_new_host_key: bool | str
    # Hears the step, the bytes sent and the bytes to send.
    progress: Callable[[str, int, int], None] | None
    request_id: str | None


def _file(path: str | os.PathLike[str] | None) -> str | None:
    """The controller has another working folder. An empty path clears the setting."""
    if not path:
        return None if path is None else ""
    return str(Path(path).expanduser().absolute())


def _host(wire: hosts_pb2.Host) -> Host:
    settings = wire.settings
    return Host(
        name=wire.name,
        target=settings.target,
        contact=convert.word(hosts_pb2.Contact.Name(wire.contact)),
        reason=wire.reason or None,
        hint=wire.hint or None,
        labels=dict(sorted(settings.labels.items())),
        slots=settings.slots,
        slots_used=wire.slots_used,
        relay=Relay(
            pid=convert.optional(wire, "relay_pid"),
            version=wire.relay_version or None,
            route=wire.route or None,
        ),
        ssh_config=settings.ssh_config or None,
        identity=settings.identity or None,
        dir=settings.dir or None,
        python=settings.python or None,
        warnings=list(wire.warnings),
    )


class HostCalls:
    def __init__(self, connection: Connection, notice: Callable[[str], None]) -> None:
        self.connection = connection
        self._notice = notice

    async def add_host(self, name: str, target: str | None = None, **options: Unpack[HostOptions]) -> Host:
        """Looks at the machine, installs the relay there and connects. Adding it again changes nothing."""
        return await self._change_host("AddHost", check_name(name, "host"), target, options)

    async def set_host(self, name: str, target: str | None = None, **options: Unpack[HostOptions]) -> Host:
        """Changes what is given, and dials again a host that refused us. An empty label is removed."""
        return await self._change_host("SetHost", name, target, options)

    async def remove_host(self, name: str, *, request_id: str | None = None) -> Host:
        """Forgets the host. Its jobs and files stay there."""
        request = HostRequest(request_id=request_id or request_ids.generate(), name=name)
        return self._only_host(
            await self.connection.ask(lambda channel: HostAdminStub(channel).RemoveHost(request))
        )

    async def hosts(self) -> list[Host]:
        return (await self.listing(ListRequest(hosts_only=True)))[1]

    async def host(self, name: str) -> Host:
        return (await self.listing(ListRequest(hosts_only=True, host=check_name(name, "host"))))[1][0]

    async def host_log(self, name: str) -> str:
        """The end of the relay's own log."""
        return (
            await self.connection.ask(
                lambda channel: HostAdminStub(channel).ReadHostLog(HostRequest(name=name))
            )
        ).text

    async def listing(self, request: ListRequest) -> tuple[list[Job], list[Host]]:
        async def collect(stub: "ControllerAsyncStub") -> list[Listing]:
            return [part async for part in stub.List(request)]

        parts = await self.connection.call(collect)
        return (
            [convert.job(job) for part in parts for job in part.jobs],
            [_host(host) for part in parts for host in part.hosts],
        )

    def _only_host(self, answer: Listing) -> Host:
        for notice in answer.notices:
            self._notice(notice)
        return _host(answer.hosts[0])

    async def _change_host(self, method: str, name: str, target: str | None, options: HostOptions) -> Host:
        if unknown := options.keys() - HostOptions.__annotations__:
            raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
        if not 0 <= (options.get("slots") or 0) <= MOST_SLOTS:
            raise FleetError(Code.BAD_INPUT, f"a host has from 0 to {MOST_SLOTS} slots")
        consent = options.get("accept_new_host_key", False)
        request = HostRequest(
            request_id=options.get("request_id") or request_ids.generate(),
            name=name,
            settings=HostSettings(
                target=target,
                ssh_config=_file(options.get("ssh_config")),
                identity=_file(options.get("identity")),
                labels=options.get("labels"),
                slots=options.get("slots"),
                dir=options.get("dir"),
                python=options.get("python"),
            ),
            accept_new_host_key=consent is True,
            accept_fingerprint=consent if isinstance(consent, str) else "",
            ssh_agent=os.environ.get("SSH_AUTH_SOCK", ""),
        )

        async def follow(channel: rpc.Channel) -> Listing:
            result = Listing()
            async for update in getattr(HostAdminStub(channel), method)(request):
                result = update.result
                if update.step and (progress := options.get("progress")):
                    progress(update.step, update.done, update.total)
            return result

        return self._only_host(await self.connection.ask(follow))
