"""Commits with their LFS objects, between a repository here and one behind the Objects service."""

import contextlib
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Any, TypeVar

import grpc

from orca_machine.git import lfs, packs, receiving, sending
from orca_machine.git.lfs import ObjectStore
from orca_machine.git.packs import Flow
from orca_machine.git.run import Git
from orca_proto import rpc
from orca_proto.credit import Credit
from orca_proto.errors import Code, FleetError
from orca_proto.loss_kinds import LossKind
from orca_proto.rpc import Context, served
from orca_proto.side_commits import commits_of, label
from orca_proto.sizes import amount
from orca_proto.v1.code_pb2 import Loss, Result
from orca_proto.v1.code_pb2_grpc import ObjectsStub
from orca_proto.v1.workspace_pb2 import (
    CodeFrame,
    LargeFrame,
    LargeObjects,
    Offer,
    OfferReply,
    PackFrame,
    Project,
)

Say = Callable[[str], None]
_Frame = TypeVar("_Frame")

# Progress is reported for a transfer that is this large, or that lasts and has got past its handshake.
_NOTABLE_BYTES = 1 << 20
_HANDSHAKE_BYTES = 64 << 10
_REPORT_SECONDS = 2.0


@contextlib.contextmanager
def _metered(what: str, say: Say, credit: Credit | None) -> Iterator[Flow]:
    began = said_at = time.monotonic()
    total = 0

    def moved(count: int) -> None:
        nonlocal total, said_at
        total += count
        if time.monotonic() - said_at >= _REPORT_SECONDS and total > _HANDSHAKE_BYTES:
            said_at = time.monotonic()
            say(f"{what}: {amount(total)} so far, at {amount(total / (said_at - began))}/s")

    yield Flow(credit, moved)
    if total >= _NOTABLE_BYTES or said_at > began:
        say(f"{what}: {amount(total)}, done")


@dataclass(frozen=True)
class Peer:
    """The other end of a transfer: the controller for a client, or a relay for the controller."""

    name: str
    channel: rpc.Channel
    metadata: tuple[tuple[str, str], ...] = ()
    credit: Credit | None = None
    # On this machine, where a thin pack would cost more to complete than it saves.
    is_near: bool = False

    async def send(
        self, source: Git, project: Project, commit: str, say: Say, settings: bytes = b""
    ) -> list[str]:
        """Sends `commit` and the refs of `settings`. Returns the LFS objects that neither side has."""
        stub = ObjectsStub(self.channel)
        absent: list[str] = []

        async def negotiate(offer: Offer) -> OfferReply:
            offer.project.CopyFrom(project)
            return await stub.Negotiate(offer, metadata=self.metadata)

        await sending.fetch_missing_files(source, commit, say)
        with _metered(f"sending code to {self.name}", say, self.credit) as flow:
            # These go first, so that a commit which has arrived can be checked out.
            if wanted := await lfs.named(source, commit):
                store = await ObjectStore.of(source)
                answer = await stub.FindLacking(
                    LargeObjects(project=project, ids=wanted), metadata=self.metadata
                )
                lacking = sorted(set(answer.ids) & set(wanted))
                absent = store.lacking(lacking)
                await _stream(
                    stub.ReceiveLarge(metadata=self.metadata),
                    LargeFrame(project=project),
                    store.read(lacking, flow),
                )
            await _stream(
                stub.ReceiveCode(metadata=self.metadata),
                CodeFrame(project=project),
                sending.frames(source, commit, settings, negotiate, flow),
            )
        return absent

    async def fetch(self, into: Git, results: Sequence[Result], say: Say, *, shallow: bool = False) -> None:
        """Fetches the commits of one project's results, and moves no ref. Their submodules are not fetched.

        A side commit that cannot be fetched must not block the rest. It moves to its result's `staying`.
        """
        with _metered(f"fetching code from {self.name}", say, self.credit) as flow:

            async def take(commits: list[str]) -> None:
                if await packs.has_whole(into, commits):
                    return
                one, wanted = results[0], list(dict.fromkeys(commits))
                first = PackFrame(project=one.project, refs=one.refs, worktree=one.worktree)
                call = ObjectsStub(self.channel).UploadPack(metadata=self.metadata)
                await packs.fetch(into, first, wanted, call, flow, shallow=shallow, thin=not self.is_near)

            try:
                await take([commit for each in results for commit in (each.base, *commits_of(each))])
            except FleetError as error:
                if error.code != Code.FAILED or not any(each.side for each in results):
                    raise
                await take([commit for each in results for commit in (each.base, each.commit)])
                for result, side in [(each, side) for each in results for side in each.side]:
                    try:
                        await take([side.commit])
                    except FleetError as cause:
                        if cause.code != Code.FAILED:
                            raise
                        result.staying.append(Loss(kind=LossKind.DAMAGED, count=1, names=[label(side)]))
                        result.side.remove(side)
            await self._fetch_large(into, results, flow)

    async def _fetch_large(self, into: Git, results: Sequence[Result], flow: Flow) -> None:
        tips = [commit for result in results for commit in commits_of(result)]
        if wanted := await lfs.added(into, tips, [result.base for result in results]):
            store = await ObjectStore.of(into)
            request = LargeObjects(project=results[0].project, ids=store.lacking(wanted))
            call = ObjectsStub(self.channel).UploadLarge(request, metadata=self.metadata)
            await store.write(aiter(call), flow)


async def _stream(
    call: "grpc.aio.StreamStreamCall[_Frame, Any]", first: _Frame, frames: AsyncGenerator[_Frame, None]
) -> None:
    """A failure at either end ends it at both."""
    try:
        await rpc.write(call, first)
        async with contextlib.aclosing(frames):
            async for frame in frames:
                if not await rpc.write(call, frame):
                    break
        await call.done_writing()
        await call.read()
    finally:
        call.cancel()


@dataclass
class ObjectsServicer:
    # Gives the project's repository and the link's flow control for one call. The flag means "for writing".
    opened: Callable[[Project, Context, bool], AbstractAsyncContextManager[tuple[Git, Flow]]]
    # Gives the repository that has a worktree's commits, from the project's and the worktree's id.
    of_worktree: Callable[[Git, str], Git] = lambda bare, _: bare
    # Runs after code has arrived.
    tidy: Callable[[Git], object] = lambda _: None

    @served
    async def Negotiate(self, request: Offer, context: Context) -> OfferReply:
        async with self.opened(request.project, context, True) as (bare, _):
            return await receiving.answer_offer(bare, request)

    @served
    async def ReceiveCode(self, frames: AsyncIterator[CodeFrame], context: Context) -> None:
        async with self.opened((await rpc.first(frames)).project, context, True) as (bare, _):
            await receiving.receive(bare, frames)
            self.tidy(bare)

    @served
    async def UploadPack(self, frames: AsyncIterator[PackFrame], context: Context) -> None:
        first = await rpc.first(frames)
        async with self.opened(first.project, context, False) as (bare, flow):
            source = self.of_worktree(bare, first.worktree) if first.worktree else bare
            if packs.is_partial(bare.folder) or packs.is_partial(source.folder):
                source = source.using(packs.NO_DELTAS)
            await packs.upload(source, first.refs, frames, context.write, flow)

    @served
    async def FindLacking(self, request: LargeObjects, context: Context) -> LargeObjects:
        async with self.opened(request.project, context, True) as (bare, _):
            return LargeObjects(ids=(await ObjectStore.of(bare)).lacking(request.ids))

    @served
    async def ReceiveLarge(self, frames: AsyncIterator[LargeFrame], context: Context) -> None:
        async with self.opened((await rpc.first(frames)).project, context, True) as (bare, flow):
            await (await ObjectStore.of(bare)).write(frames, flow)

    @served
    async def UploadLarge(self, request: LargeObjects, context: Context) -> None:
        async with self.opened(request.project, context, False) as (bare, flow):
            async for frame in (await ObjectStore.of(bare)).read(request.ids, flow):
                await context.write(frame)
