"""The receiver's side of a transfer of code.

A transfer enters the repository whole or not at all. So a commit that is there has all its history, down
to where the repository is shallow, and all its files, unless it came from a partial clone.
"""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator
from pathlib import Path

from orca_machine.files import disk, globbing
from orca_machine.git import packs, repository_settings
from orca_machine.git.run import Git
from orca_machine.git.sending import whole_pack_name
from orca_proto.errors import Code, FleetError
from orca_proto.v1.workspace_pb2 import CodeFrame, Offer, OfferReply

# Every transfer lists these refs, so only the newest stay. A worktree keeps its own base.
_BASES_KEPT = 50
# Keeps the objects of the user's tags and remote-tracking branches, each under its own id.
USER_TIPS = "refs/orca/home/"
# Past this many, reading each ref from a file of its own slows every command.
_LOOSE_REFS = 100
_WHOLE = "pack-whole"


async def answer_offer(bare: Git, offer: Offer) -> OfferReply:
    offered, bases = await asyncio.gather(
        bare.present(map(packs.commit_id, offer.ids)),
        bare.lines("for-each-ref", "--sort=-committerdate", "--format=%(objectname)", packs.BASES),
    )
    # Pruned before the transfer, so that the commit on its way cannot be among them.
    await bare.set_refs({packs.base_ref(old): None for old in bases[_BASES_KEPT:] if old not in offered})
    return OfferReply(
        ids=offered,
        bases=bases[:_BASES_KEPT],
        shallow=packs.shallow_commits(bare.folder),
        has_settings=repository_settings.has(bare, offer.settings),
    )


async def receive(bare: Git, frames: AsyncIterator[CodeFrame]) -> None:
    async with packs.scratch_objects(bare) as (scratch, folder):
        frame = await _next(frames)
        while (kind := frame.WhichOneof("kind")) != "sent":
            if kind == "pack":
                frame = await _index(scratch, frame, frames)
            elif kind == "pack_file":
                frame = await _store(folder, frame, frames)
            else:
                raise FleetError(Code.BAD_INPUT, "the code came with a part that belongs to no pack")
        sent = frame.sent
        ends = [packs.commit_id(each) for each in sent.shallow]
        new_ends = set(await scratch.present(ends)) - set(await bare.present(ends))
        packs.add_shallow_commits(bare.folder, new_ends)
        name = whole_pack_name(sent)
        if (bare.folder / "objects" / "pack" / f"{name}.pack").exists():  # from a sender at the same time
            name = f"pack-{os.urandom(20).hex()}"
        for file in globbing.glob(folder, f"{_WHOLE}.*"):
            file.rename(file.with_stem(name))
        if sent.partial:
            for pack in globbing.glob(folder, "pack-*.pack"):
                pack.with_suffix(".promisor").touch()
        packs.install(folder)
    await bare.set_refs({packs.base_ref(sent.commit): sent.commit})
    if sent.settings:
        await _keep_tips(bare, sent.settings)
        repository_settings.store(bare, sent.settings)


async def _next(frames: AsyncIterator[CodeFrame]) -> CodeFrame:
    if (frame := await anext(frames, None)) is None:
        raise FleetError(Code.FAILED, "the sender of the code broke off")
    return frame


async def _index(scratch: Git, frame: CodeFrame, frames: AsyncIterator[CodeFrame]) -> CodeFrame:
    """Takes one thin pack, and returns the frame after it."""
    async with scratch.streaming("index-pack", "--stdin", "--fix-thin") as program:
        with contextlib.suppress(ConnectionError):  # git has exited, and its status says why
            while frame.pack and not program.stdin.is_closing():
                program.stdin.write(frame.pack)
                await program.stdin.drain()
                frame = await _next(frames)
        program.stdin.close()
    return await _next(frames)


async def _store(folder: Path, frame: CodeFrame, frames: AsyncIterator[CodeFrame]) -> CodeFrame:
    """Takes a pack and its index as they are, and returns the frame after them."""
    for kind, suffix in (("pack_file", "pack"), ("index_file", "idx")):
        with (folder / f"{_WHOLE}.{suffix}").open("wb") as file:
            while frame.WhichOneof("kind") == kind:
                file.write(getattr(frame, kind))
                frame = await _next(frames)
            file.flush()
            await asyncio.to_thread(disk.flush, file.fileno())
    return frame


async def _keep_tips(bare: Git, settings: bytes) -> None:
    refs = repository_settings.refs_of(repository_settings.unpacked(settings))
    tips = {USER_TIPS + tip: tip for tip in await bare.present(packs.commit_id(ref.tip) for ref in refs)}
    before = await bare.refs(USER_TIPS)
    changes = {name: tips.get(name) for name in tips.keys() ^ before.keys()}
    await bare.set_refs(changes)
    if len(changes) > _LOOSE_REFS:
        await bare.attempt("pack-refs", "--all")


async def has_code(bare: Git, commit: str, settings: str) -> bool:
    """Whether the repository has all that a worktree of this commit needs."""
    if not bare.folder.exists() or not repository_settings.has(bare, settings):
        return False
    if (bare.folder / packs.base_ref(commit)).exists():
        return True
    if not packs.is_partial(bare.folder):
        return bool(await bare.present([commit]))
    return await bare.succeeds("rev-list", "--objects", "--quiet", f"{commit}^{{tree}}")
