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
        for old in holders:
            if old.exited and old.record.id not in spared and all(old is not each for each, _ in self._aside):
                # A worktree that was not made for that job, or that the new one asks for, stays.
                tree = old.record.worktree
                goes = tree.id == old.record.id and tree.name != self._request.intent.worktree
                name = old.record.name.removesuffix(f".{old.record.id[:6]}")  # a repeat finds it aside
                order = SetAsideRequest(job=old.record.id, name=name, worktree=goes)
                await _ask(old, order)
                self._aside.append((old, order))

    @contextlib.asynccontextmanager
    async def undone_on_failure(self) -> AsyncIterator[None]:
        try:
            yield
        except FleetError as error:
            await self.put_back()
            error.message = "\n  ".join([error.message, *self.notices])
            raise

    async def put_back(self) -> None:
        for old, order in self._aside:
            order.undo = True
            try:
                await _ask(old, order)
            except FleetError:
                self.notices.append(f"the earlier {order.name} stays, as {old.record.name}")

    async def finish(self) -> None:
        for old, order in self._aside:
            removal = RemoveJobRequest(worktree=order.worktree)
            try:
                self.notices += await self._control.remove_one(old, self._request.request_id, removal)
            except FleetError as error:
                self.notices.append(f"the earlier {order.name} stays, as {old.record.name}: {error.message}")


async def _ask(old: JobEntry, order: SetAsideRequest) -> None:
    session = await old.host.reach()
    with session.calling():
        receipt = await session.stub.SetAside(order, metadata=session.metadata)
    await session.caught_up(receipt)
