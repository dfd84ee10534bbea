"""Commits with their LFS objects, between a repository here and one behind the Objects service."""

import contextlib
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass

from orca_machine import large_files, packs
from orca_machine.git import Git
from orca_machine.large_files import Shelf
from orca_machine.packs import Flow
from orca_proto import rpc
from orca_proto.credit import Credit
from orca_proto.rpc import Context, served
from orca_proto.sizes import amount
from orca_proto.v1.code_pb2 import Result
from orca_proto.v1.code_pb2_grpc import ObjectsStub
from orca_proto.v1.workspace_pb2 import LargeFrame, LargeObjects, PackFrame, Project

Say = Callable[[str], None]

# A transfer is worth a word once it is this large, or has gone on this long and is more than a greeting.
_NOTABLE_BYTES = 1 << 20
_GREETING_BYTES = 64 << 10
_REPORT_SECONDS = 2.0


@contextlib.contextmanager
def _metered(what: str, say: Say, credit: Credit | None) -> Iterator[Flow]:
    began = said_at = time.monotonic()
    total = 0

    def moved(count: int) -> None:
        nonlocal total, said_at
        total += count
        if time.monotonic() - said_at >= _REPORT_SECONDS and total > _GREETING_BYTES:
            said_at = time.monotonic()
            say(f"{what}: {amount(total)} so far, at {amount(total / (said_at - began))}/s")

    yield Flow(credit, moved)
    if total >= _NOTABLE_BYTES or said_at > began:
        say(f"{what}: {amount(total)}, done")


@dataclass(frozen=True)
class Peer:
    """The controller to a client, or a relay to the controller."""

    name: str
    channel: rpc.Channel
    metadata: tuple[tuple[str, str], ...] = ()
    credit: Credit | None = None

    async def send(self, source: Git, project: Project, commit: str, say: Say) -> list[str]:
        """Returns the LFS objects that neither side has."""
        stub = ObjectsStub(self.channel)
        absent: list[str] = []
        with _metered(f"sending code to {self.name}", say, self.credit) as flow:
            # These go first, so that a commit which has arrived can be checked out.
            if wanted := await large_files.named(source, commit):
                shelf = await Shelf.of(source)
                answer = await stub.FindLacking(
                    LargeObjects(project=project, ids=wanted), metadata=self.metadata
                )
                lacking = sorted(set(answer.ids) & set(wanted))
                absent = shelf.lacking(lacking)
                await self._send_large(project, shelf.read(lacking, flow))
            await packs.send(source, project, commit, stub.ReceivePack(metadata=self.metadata), flow)
        return absent

    async def fetch(self, into: Git, results: Sequence[Result], say: Say, *, shallow: bool = False) -> None:
        """Brings the commits of results of one project, and moves no ref."""
        stub, project = ObjectsStub(self.channel), results[0].project
        commits = list(dict.fromkeys(commit for each in results for commit in (each.commit, each.base)))
        with _metered(f"fetching code from {self.name}", say, self.credit) as flow:
            if not await packs.has_whole(into, commits):
                first = PackFrame(project=project, refs=results[0].refs)
                call = stub.UploadPack(metadata=self.metadata)
                await packs.fetch(into, first, commits, call, flow, shallow=shallow)
            for result in results:
                if wanted := await large_files.named(into, result.commit, since=result.base):
                    shelf = await Shelf.of(into)
                    request = LargeObjects(project=project, ids=shelf.lacking(wanted))
                    await shelf.write(aiter(stub.UploadLarge(request, metadata=self.metadata)), flow)

    async def _send_large(self, project: Project, frames: AsyncIterator[LargeFrame]) -> None:
        call = ObjectsStub(self.channel).ReceiveLarge(metadata=self.metadata)
        try:
            await rpc.write(call, LargeFrame(project=project))
            async for frame in frames:
                if not await rpc.write(call, frame):
                    break
            await call.done_writing()
            await call.read()
        finally:
            call.cancel()


@dataclass
class ObjectsServicer:
    # Gives the project's repository and the link's pace for the length of a call. The flag says that
    # something is about to be written there.
    opened: Callable[[Project, Context, bool], AbstractAsyncContextManager[tuple[Git, Flow]]]

    @served
    async def ReceivePack(self, frames: AsyncIterator[PackFrame], context: Context) -> None:
        async with self.opened((await rpc.first(frames)).project, context, True) as (bare, _):
            await packs.receive(bare, frames, context.write)

    @served
    async def UploadPack(self, frames: AsyncIterator[PackFrame], context: Context) -> None:
        first = await rpc.first(frames)
        async with self.opened(first.project, context, False) as (bare, flow):
            await packs.upload(bare, first.refs, frames, context.write, flow)

    @served
    async def FindLacking(self, request: LargeObjects, context: Context) -> LargeObjects:
        async with self.opened(request.project, context, True) as (bare, _):
            return LargeObjects(ids=(await Shelf.of(bare)).lacking(request.ids))

    @served
    async def ReceiveLarge(self, frames: AsyncIterator[LargeFrame], context: Context) -> None:
        async with self.opened((await rpc.first(frames)).project, context, True) as (bare, flow):
            await (await Shelf.of(bare)).write(frames, flow)

    @served
    async def UploadLarge(self, request: LargeObjects, context: Context) -> None:
        async with self.opened(request.project, context, False) as (bare, flow):
            async for frame in (await Shelf.of(bare)).read(request.ids, flow):
                await context.write(frame)
