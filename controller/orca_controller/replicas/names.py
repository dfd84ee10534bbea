"""Hosts, jobs, groups and plans share one set of names."""

import contextlib
from collections.abc import Container, Iterator

from orca_controller.hosts.hosts import Hosts
from orca_controller.hosts.session import Session
from orca_controller.replicas.job_replicas import JobReplicas
from orca_proto.errors import Code, FleetError, unknown


class Names:
    def __init__(self, hosts: Hosts, replicas: JobReplicas, plans: Container[str]) -> None:
        self._hosts = hosts
        self._replicas = replicas
        self._plans = plans
        self._hosts_being_added: set[str] = set()

    def check_free(self, name: str) -> None:
        self._hosts.refuse_local_on_server(name)
        if self._hosts.find(name) or name in self._hosts_being_added:
            owner, hint = "a host", "Choose another name."
        elif name in self._plans:
            owner = "a plan"
            hint = f"Choose another name. Once its work is merged, `orca-fleet tasks rm {name}` frees it."
        elif self._replicas.group(name):
            owner, hint = "a group", f"`orca-fleet rm --stop {name}` frees it."
        elif jobs := self._replicas.named(name):
            reuse = (
                "`run --replace` reuses it" if jobs[0].exited else f"`orca-fleet rm --stop {name}` frees it"
            )
            owner, hint = f"a job on {jobs[0].host.name}", f"Choose another name; {reuse}."
        else:
            return
        raise FleetError(Code.NAME_TAKEN, f"{name} is the name of {owner}", hint)

    @contextlib.contextmanager
    def reserved_for_host(self, name: str) -> Iterator[None]:
        self.check_free(name)
        self._hosts_being_added.add(name)
        try:
            yield
        finally:
            self._hosts_being_added.remove(name)

    async def reach_job(self, name: str) -> tuple[Session, str]:
        """The session with the job's host, once that has confirmed the job, and the job's id."""
        await self._hosts.wake()
        entry = self._replicas.resolve(name)
        session = await entry.host.reach()
        await self._replicas.wait_for_confirmation(entry, session)
        if entry.removed:
            raise FleetError(Code.NOT_FOUND, f"{entry.record.name} did not start, or has been removed")
        return session, entry.record.id

    async def reach_host_or_job(self, name: str) -> tuple[Session, str]:
        """The session with its host, and the job's id, which is empty for a host."""
        if host := self._hosts.find(name):
            return await host.reach(), ""
        await self._hosts.wake()
        try:
            entry = self._replicas.resolve(name)
        except FleetError as error:
            if error.code != Code.NOT_FOUND:
                raise
            known = [*(host.name for host in self._hosts), *(entry.record.name for entry in self._replicas)]
            hint = "`orca-fleet hosts list` and `ps --all` list them."
            raise unknown("host or job", name, known, hint) from None
        return await entry.host.reach(), entry.record.id
