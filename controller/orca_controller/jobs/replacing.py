"""`run --replace`: the jobs that have the name give it up, and go only once the new ones have started."""

import contextlib
from collections.abc import AsyncIterator, Collection, Iterable

from orca_controller.jobs.control import JobControl
from orca_controller.replicas.job_replicas import JobEntry
from orca_proto.errors import FleetError
from orca_proto.v1.relay_pb2 import RemoveJobRequest, SetAsideRequest
from orca_proto.v1.run_pb2 import RunRequest


class Replacement:
    def __init__(self, control: JobControl, request: RunRequest) -> None:
        self.notices: list[str] = []
        self._control = control
        self._request = request
        self._aside: list[tuple[JobEntry, SetAsideRequest]] = []

    async def set_aside(self, holders: Iterable[JobEntry], spared: Collection[str]) -> None:
        for old in dict.fromkeys(holders):
            if old.exited and old.record.id not in spared:
                # A worktree stays if it was not made for that job, or if the new job asks for it.
                tree = old.record.worktree
                with_worktree = tree.id == old.record.id and tree.name != self._request.intent.worktree
                name = old.record.name.removesuffix(f".{old.record.id[:6]}")  # a repeat finds it renamed
                aside = SetAsideRequest(job=old.record.id, name=name, worktree=with_worktree)
                await _send(old, aside)
                self._aside.append((old, aside))

    @contextlib.asynccontextmanager
    async def undone_on_failure(self) -> AsyncIterator[None]:
        try:
            yield
        except FleetError as error:
            await self.put_back()
            error.message = "\n  ".join([error.message, *self.notices])
            raise

    async def put_back(self) -> None:
        for old, aside in self._aside:
            aside.undo = True
            try:
                await _send(old, aside)
            except FleetError:
                self.notices.append(f"the earlier {aside.name} stays, as {old.record.name}")

    async def finish(self) -> None:
        for old, aside in self._aside:
            removal = RemoveJobRequest(worktree=aside.worktree)
            try:
                self.notices += await self._control.remove_one(old, self._request.request_id, removal)
            except FleetError as error:
                self.notices.append(f"the earlier {aside.name} stays, as {old.record.name}: {error.message}")


async def _send(old: JobEntry, aside: SetAsideRequest) -> None:
    session = await old.host.reach()
    await session.applied(session.jobs.SetAside(aside))
