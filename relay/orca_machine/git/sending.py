"""The sender's side of a transfer of code: from the user to the controller, or from there to a host.

`git push` would list every ref at each start, download all that a partial clone lacks, and have each hop
index a first pack anew. So the two ends agree on what is missing, and git only makes the packs.
"""

import asyncio
import hashlib
import io
import os
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable
from contextlib import aclosing
from pathlib import Path

from orca_machine.git import packs, repository_settings
from orca_machine.git.packs import Flow
from orca_machine.git.run import OFFLINE, Git, as_lines
from orca_proto.errors import Code, FleetError
from orca_proto.v1.workspace_pb2 import CodeFrame, Offer, OfferReply, SentCode

# How much of a file is read at once. A thread for each frame would cost as much as sending it.
_BLOCK_BYTES = 4 << 20
_PACK = ("pack-objects", "--revs", "--quiet", "--delta-base-offset")
_Frames = AsyncGenerator[CodeFrame, None]


def whole_pack_name(sent: SentCode) -> str:
    """By this name the controller finds a pack with just what a host needs, and forwards it unchanged."""
    return "pack-" + hashlib.sha256(sent.commit.encode() + sent.settings).hexdigest()[:40]


async def fetch_missing_files(source: Git, commit: str, say: Callable[[str], None]) -> None:
    """Has a partial clone fetch the files of this one commit, as a checkout of it would."""
    if not packs.is_partial(await source.common_folder()):
        return
    listed = await source.lines("rev-list", "--objects", "--missing=print", f"{commit}^{{tree}}")
    if count := sum(line.startswith("?") for line in listed):
        say(f"this partial clone lacks {count} files of {commit[:12]}, and fetches them from its remote")
        empty = await source("hash-object", "-t", "tree", "--stdin")
        # A diff asks the remote for all of them at once.
        finished = await source.attempt("diff-tree", "-r", "--shortstat", empty, commit)
        if finished.status:
            raise FleetError(
                Code.FAILED,
                f"this partial clone cannot fetch the files of {commit[:12]}: {finished.complaint}",
                "Try again when its remote answers.",
            )


async def frames(
    source: Git, commit: str, settings: bytes, negotiate: Callable[[Offer], Awaitable[OfferReply]], flow: Flow
) -> _Frames:
    source, folder = source.using(**OFFLINE), await source.common_folder()
    sent = SentCode(commit=commit, shallow=packs.shallow_commits(folder), partial=packs.is_partial(folder))
    wanted = [commit]
    reply = await negotiate(Offer(ids=wanted, settings=repository_settings.name_of(settings)))
    if not reply.has_settings:
        refs = repository_settings.refs_of(repository_settings.unpacked(settings))
        wanted, sent.settings = await source.present([commit, *(ref.tip for ref in refs)]), settings
        reply = await negotiate(Offer(ids=wanted))
    known = await source.present(map(packs.commit_id, [*reply.ids, *reply.bases]))
    revisions = [
        *(f"--shallow {each}" for each in await source.present(map(packs.commit_id, reply.shallow))),
        *wanted,
        *(f"^{each}" for each in known),
    ]
    options = ["--missing=allow-any"] if sent.partial else []
    parts = []
    if not known and (pack := folder / "objects" / "pack" / f"{whole_pack_name(sent)}.pack").exists():
        parts.append(_files(pack, flow))
    elif not known and os.access(folder / "objects", os.W_OK):
        parts.append(_whole_pack(source, revisions, options, flow))
    elif set(wanted) - set(known):
        parts.append(_thin_pack(source, revisions, options, flow))
    if known and sent.partial:
        # The receiver may have a commit without its files.
        whole = (f"^{each}^{{tree}}" for each in known if each in reply.bases)
        parts.append(_thin_pack(source, [f"{commit}^{{tree}}", *whole], [], flow))
    try:
        for part in parts:
            async with aclosing(part):
                async for frame in part:
                    yield frame
    except FleetError as error:
        error.hint = error.hint or "The repository may be damaged; `git fsck` in it says what is missing."
        raise
    await flow.spend(len(sent.settings))
    yield CodeFrame(sent=sent)


async def _thin_pack(source: Git, revisions: Iterable[str], options: list[str], flow: Flow) -> _Frames:
    if packs.is_partial(await source.common_folder()):
        source = source.using(packs.NO_DELTAS)
    async with source.streaming(*_PACK, "--thin", "--stdout", *options) as program:
        program.stdin.write(as_lines(revisions))
        program.stdin.close()
        while data := await flow.read(program.stdout):
            yield CodeFrame(pack=data)
    yield CodeFrame(pack=b"")


async def _whole_pack(source: Git, revisions: Iterable[str], options: list[str], flow: Flow) -> _Frames:
    """Sends the index too. Building it is most of the cost of a first clone, and packing yields it."""
    async with packs.scratch_objects(source) as (scratch, folder):
        packing = scratch.using("pack.packSizeLimit=0", "core.fsync=none")
        await packing.lines(*_PACK, *options, str(folder / "pack"), stdin=revisions)
        (pack,) = folder.glob("*.pack")
        async with aclosing(_files(pack, flow)) as parts:
            async for frame in parts:
                yield frame


async def _files(pack: Path, flow: Flow) -> _Frames:
    # Both are opened at once, as a repack may delete them.
    with pack.open("rb", 0) as objects, pack.with_suffix(".idx").open("rb", 0) as index:
        for file in (objects, index):
            while block := await asyncio.to_thread(file.read, _BLOCK_BYTES):
                rest = io.BytesIO(block)
                while data := rest.read(flow.frame):
                    await flow.spend(len(data))
                    yield CodeFrame(pack_file=data) if file is objects else CodeFrame(index_file=data)
