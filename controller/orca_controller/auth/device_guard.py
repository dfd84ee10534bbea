"""Holding each call of a connected device to its scope, and a launcher's to its grant."""

import logging
from functools import partial
from pathlib import Path
from typing import Any

from google.protobuf.message import Message

from orca_controller.auth import scopes
from orca_controller.auth.devices import DeviceRegistry, revoked, scope_name
from orca_controller.auth.proxy import CallGuard, GuardedProxy
from orca_controller.launching import grants
from orca_controller.replicas.job_replicas import JobEntry, JobReplicas
from orca_proto import rpc
from orca_proto.errors import Code, FleetError
from orca_proto.v1.agent_calls_pb2 import PromptRequest
from orca_proto.v1.controller_pb2 import StopRequest
from orca_proto.v1.conversations_pb2 import ResumeRequest

log = logging.getLogger(__name__)


def _disconnected() -> FleetError:
    return FleetError(Code.UNREACHABLE, "this device's connection has ended")


class _DeviceGuard(CallGuard):
    def __init__(self, registry: DeviceRegistry, replicas: JobReplicas, path: str) -> None:
        ticket, _, name = path.partition("/orca.v1.")
        if ticket not in registry.tickets:
            raise _disconnected()
        self._registry, self._replicas, self._ticket, self.name = registry, replicas, ticket, name
        self._device = registry.tickets[ticket]
        if not scopes.has_call(self._device.scope, name):
            raise self._refusal()

    async def check(self, request: Any, *, first: bool) -> None:
        if self._device.revoked_at:
            raise revoked()
        if not scopes.allows(self._device, self.name, request):
            raise self._refusal()
        try:
            self._hold_to_grant(request)
        except FleetError as error:
            self.failed(error)
            raise

    def filter(self, answer: Message) -> bool:
        return not self._device.revoked_at

    def failed(self, error: FleetError) -> None:
        if error.code == Code.NOT_ALLOWED:
            log.warning("refused the device %s (%s): %s", self._device.id, self._device.name, error.message)

    async def raise_when_revoked(self) -> None:
        registry = self._registry
        await registry.changes.until(lambda: self._device.revoked_at or self._ticket not in registry.tickets)
        raise revoked() if self._device.revoked_at else _disconnected()

    def _hold_to_grant(self, request: Any) -> None:
        """Names become ids, so that the job which was checked is the one that is meant."""
        if self.name.startswith("Launching/"):
            request.device = self._device.id
        elif isinstance(request, StopRequest):
            request.jobs[:] = [self._own(each).record.id for each in request.jobs]
        elif isinstance(request, PromptRequest) and request.files:
            request.job = self._own(request.job).record.id
        elif isinstance(request, ResumeRequest):
            job, rows = self._own(request.job).record, self._registry.grant(self._device.id).rows
            if not job.agent:
                raise FleetError(
                    Code.NOT_ALLOWED, f"{job.name} is a command, and a device starts only agents"
                )
            request.CopyFrom(ResumeRequest(request_id=request.request_id, job=job.id, rows=rows))

    def _own(self, text: str) -> JobEntry:
        """The job that has taken over from it has to be the device's too, as a call may go on to that."""
        job, grant = self._replicas.resolve(text), self._registry.grant(self._device.id)
        for each in (job, self._replicas.latest(job)):
            grants.repository_of_job(grant, each)
        return job

    def _refusal(self) -> FleetError:
        device, scope = self._device, scope_name(self._device)
        cause = f"{self.name} is outside the scope {scope}"
        log.warning("refused the device %s (%s): %s", device.id, device.name, cause)
        hint = "Use the command line."
        if wider := scopes.least_with(self.name, above=device.scope):
            hint = f"`orca-fleet pair --scope {wider}` makes a link that allows more."
        return FleetError(Code.NOT_ALLOWED, f"this device is paired as {scope}, and may not do that", hint)


def device_proxy(registry: DeviceRegistry, replicas: JobReplicas, socket: Path) -> GuardedProxy:
    """Takes the calls whose path starts with a connection's ticket. `socket` is the controller's own."""
    return GuardedProxy(rpc.channel(socket), "/device.", partial(_DeviceGuard, registry, replicas))
