"""The client's calls about hosts."""

import asyncio
import inspect
import os
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, Unpack, cast

from orca_fleet.client import convert
from orca_fleet.client.models.hosts import Check, Host, Relay, SelfTest
from orca_fleet.client.models.jobs import Job
from orca_fleet.client.transfers import Progress, TransferCalls
from orca_machine.bundles import is_newer
from orca_machine.checks import warning
from orca_proto import VERSION, fetch_env, request_ids, rpc
from orca_proto.errors import Code, FleetError
from orca_proto.names import check_name
from orca_proto.v1 import hosts_pb2
from orca_proto.v1.controller_pb2 import Listing, ListRequest
from orca_proto.v1.host_admin_pb2 import BundleRequest, Health, HostRequest, LoginAnswer, LoginQuestion
from orca_proto.v1.host_admin_pb2_grpc import HostAdminStub
from orca_proto.v1.hosts_pb2 import HostSettings
from orca_proto.v1.model_pb2 import Variable

if TYPE_CHECKING:
    from orca_proto.v1.job_calls_pb2_grpc import ControllerAsyncStub

MOST_SLOTS = 10_000


class LoginOptions(TypedDict, total=False):
    # True accepts whatever key an unknown host shows; a fingerprint accepts that key alone.
    accept_new_host_key: bool | str
    # Is given a login's question, and whether its answer may be shown. None gives the login up.
    ask: Callable[[str, bool], str | Awaitable[str | None] | None] | None
    progress: Progress | None
    request_id: str | None


class HostOptions(LoginOptions, total=False):
    ssh_config: str | os.PathLike[str] | None
    identity: str | os.PathLike[str] | None
    transport: str | None
    labels: Mapping[str, str]
    slots: int | None
    drained: bool | None
    dir: str | None
    python: str | None
    python_archive: str | os.PathLike[str] | None


def _file(path: str | os.PathLike[str] | None) -> str | None:
    """The controller has another working folder. An empty path clears the setting."""
    if not path:
        return None if path is None else ""
    return str(Path(path).expanduser().absolute())


def host_from(wire: hosts_pb2.Host) -> Host:
    settings, vitals = wire.settings, wire.vitals if wire.HasField("vitals") else None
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
        python_archive=settings.python_archive or None,
        drained=settings.drained,
        warnings=list(wire.warnings),
        transport=cast(Any, wire.transport or None),
        load=round(vitals.load, 2) if vitals else None,
        cores=vitals.cores if vitals else None,
        memory_total=vitals.memory_total if vitals else None,
        memory_available=vitals.memory_available if vitals else None,
        round_trip_ms=round(1000 * wire.round_trip, 1) if vitals else None,
    )


def _settings(target: str | None, options: HostOptions) -> HostSettings:
    if not 0 <= (options.get("slots") or 0) <= MOST_SLOTS:
        raise FleetError(Code.BAD_INPUT, f"a host has from 0 to {MOST_SLOTS} slots")
    return HostSettings(
        target=target,
        ssh_config=_file(options.get("ssh_config")),
        identity=_file(options.get("identity")),
        transport=options.get("transport"),
        labels=options.get("labels"),
        slots=options.get("slots"),
        drained=options.get("drained"),
        dir=options.get("dir"),
        python=options.get("python"),
        python_archive=_file(options.get("python_archive")),
    )


async def _answer(question: LoginQuestion, options: LoginOptions) -> LoginAnswer:
    ask = options["ask"]
    assert ask
    text = await asyncio.to_thread(ask, question.text, question.echo)
    return LoginAnswer(id=question.id, text=await text if inspect.isawaitable(text) else text)


class HostCalls(TransferCalls):
    # Notices that every listing repeats, and that have been passed on.
    _standing: tuple[str, ...] = ()

    async def add_host(self, name: str, target: str | None = None, **options: Unpack[HostOptions]) -> Host:
        """Looks at the machine, installs the relay there and connects. Adding it again changes nothing."""
        request = HostRequest(name=check_name(name, "host"), settings=_settings(target, options))
        return await self._change_host("AddHost", request, options, HostOptions)

    async def set_host(self, name: str, target: str | None = None, **options: Unpack[HostOptions]) -> Host:
        """Changes what is given. An empty label is removed."""
        request = HostRequest(name=name, settings=_settings(target, options))
        return await self._change_host("SetHost", request, options, HostOptions)

    async def log_in(self, name: str, **options: Unpack[LoginOptions]) -> Host:
        """Dials a host that is not connected, putting the login's questions to `ask`."""
        return await self._change_host("LogIn", HostRequest(name=name), options)

    async def upgrade_host(self, name: str, *, force: bool = False, **options: Unpack[LoginOptions]) -> Host:
        """Puts this version's relay in the place of the host's. `force` does so even if they are the same."""
        connection = self.connection
        if is_newer(VERSION, (await connection.greet()).version) and not connection.in_job:
            if connection.seat.server.exists():
                raise FleetError(
                    Code.FAILED,
                    f"the controller in use is older than {VERSION}, and can send only its own relay",
                    "`orca-fleet controller use HOST`, with the host that it is on, upgrades it.",
                )
            self._notice("the controller is from before this version was installed, and is restarted")
            await asyncio.to_thread(connection.seat.stop)
        return await self._change_host("UpgradeHost", HostRequest(name=name, force=force), options)

    async def self_test(self) -> SelfTest:
        """Takes a job through its life in a scratch fleet on this machine. Your own fleet is not used."""
        from orca_fleet.self_test import runner

        return await runner.run(self._notice)

    async def doctor(self, name: str | None = None) -> list[Check]:
        """Checks one host, or the controller and every host."""
        request = HostRequest(name="" if name is None else check_name(name, "host"))
        diagnosis = await self.connection.ask(lambda channel: HostAdminStub(channel).Diagnose(request))
        if name is None and is_newer(VERSION, version := (await self.connection.greet()).version):
            detail = f"it is {version}, and this command is {VERSION}"
            diagnosis.examinations[0].checks.append(
                warning("upgrade", detail, "Run `orca-fleet hosts upgrade`.")
            )
        return [
            Check(
                host=examination.host or None,
                name=check.name,
                status=convert.word(Health.Name(check.health))
                if check.health in Health.values()
                else "failed",
                detail=check.detail,
                fix=check.fix or None,
            )
            for examination in diagnosis.examinations
            for check in examination.checks
        ]

    async def build_bundle(self, platform: str, python_version: str | None, with_python: bool) -> list[str]:
        """Fetches ahead what a host of that platform needs, and returns the files in the cache."""
        request = BundleRequest(
            platform=platform,
            python_version=python_version or "",
            with_python=with_python,
            fetch_env=self._fetch_env(),
        )
        return list(
            (await self.connection.ask(lambda channel: HostAdminStub(channel).BuildBundle(request))).paths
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
        for notice in (notice for part in parts for notice in part.notices if notice not in self._standing):
            self._standing += (notice,)
            self._notice(notice)
        return (
            [convert.job(job) for part in parts for job in part.jobs],
            [host_from(host) for part in parts for host in part.hosts],
        )

    def _fetch_env(self) -> list[Variable]:
        """A controller on another machine has a network and files of its own."""
        return [] if self.connection.seat.server.exists() else fetch_env.chosen(os.environ)

    async def _change_host(
        self, method: str, request: HostRequest, options: LoginOptions, known: type = LoginOptions
    ) -> Host:
        if unknown := options.keys() - known.__annotations__:
            raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
        consent = options.get("accept_new_host_key", False)
        request.request_id = options.get("request_id") or request_ids.generate()
        request.accept_new_host_key = consent is True
        request.accept_fingerprint = consent if isinstance(consent, str) else ""
        request.ssh_agent = os.environ.get("SSH_AUTH_SOCK", "")
        request.interactive = bool(options.get("ask"))
        request.fetch_env.extend(self._fetch_env())

        async def follow(channel: rpc.Channel) -> Listing:
            stub, result = HostAdminStub(channel), Listing()
            call = getattr(stub, method)(request)
            try:
                async for update in call:
                    result = update.result
                    if update.notice:
                        self._notice(update.notice)
                    if update.HasField("question"):
                        await stub.AnswerLogin(await _answer(update.question, options))
                    if update.step and (progress := options.get("progress")):
                        progress(update.step, update.done, update.total)
            finally:
                call.cancel()
            return result

        answer = await self.connection.ask(follow)
        for notice in answer.notices:
            self._notice(notice)
        return host_from(answer.hosts[0])
