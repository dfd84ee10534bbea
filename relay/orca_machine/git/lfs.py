"""The objects of Git LFS. They are plain files named by their hash, so moving them needs no git-lfs."""

import asyncio
import contextlib
import hashlib
import os
import re
import shutil
from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Sequence
from pathlib import Path

from orca_machine.files import globbing
from orca_machine.files.scratch import scratch_folder
from orca_machine.git.packs import Flow
from orca_machine.git.run import Git
from orca_proto.errors import Code, FleetError
from orca_proto.v1.workspace_pb2 import LargeFrame

# The specification has a pointer under this size, with its keys in this order.
_POINTER_BYTES = 1024
# How many tips are searched for a rule that turns LFS on. A command line has room for these.
_TIPS_SEARCHED = 1000
_POINTER = re.compile(
    r" blob \d+\nversion https://git-lfs\.github\.com/spec/v1\n(?:ext-.*\n)*oid sha256:([0-9a-f]{64})\n"
)


async def named(git: Git, commit: str) -> list[str]:
    """The LFS objects that the commit's files point to."""
    return await added(git, [f"{commit}^{{tree}}"], [])


async def added(git: Git, tips: Sequence[str], known: Sequence[str]) -> list[str]:
    """The LFS objects that are added by the commits between `known` and `tips`."""
    search = ("grep", "-q", "-F", "filter=lfs", *tips[:_TIPS_SEARCHED], "--", ":(glob)**/.gitattributes")
    if await git.optional(*search) is None:
        return []
    options = ("--objects", "--no-object-names", f"--filter=blob:limit={_POINTER_BYTES}")
    small = await git.walk(tips, known, *options)
    return sorted(set(_POINTER.findall(await git("cat-file", "--batch", stdin="\n".join(small).encode()))))


class ObjectStore:
    """One repository's LFS objects."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @classmethod
    async def of(cls, git: Git) -> "ObjectStore":
        return cls(await git.common_folder() / (await git.optional("config", "lfs.storage") or "lfs"))

    def path(self, name: str) -> Path:
        if not re.fullmatch(r"[0-9a-f]{64}", name):
            raise FleetError(Code.BAD_INPUT, f"{name[:80]!r} does not name an LFS object")
        return self.folder / "objects" / name[:2] / name[2:4] / name

    def lacking(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if not self.path(name).exists()]

    async def read(self, names: Iterable[str], flow: Flow) -> AsyncGenerator[LargeFrame, None]:
        for name in names:
            with contextlib.suppress(FileNotFoundError), self.path(name).open("rb") as file:
                while data := await asyncio.to_thread(file.read, flow.frame):
                    await flow.spend(len(data))
                    yield LargeFrame(id=name, data=data)
                yield LargeFrame(id=name)

    def take_from(self, git: Git, folder: Path) -> None:
        """Blocks. Copies the objects that it lacks from a git folder's store, if their hashes are right."""
        for file in globbing.glob(folder / "lfs" / "objects", f"??/??/{'[0-9a-f]' * 64}"):
            if (place := self.path(file.name)).exists():
                continue
            place.parent.mkdir(parents=True, exist_ok=True)
            with scratch_folder("draft-", self.folder) as drafts, contextlib.suppress(FileNotFoundError):
                with git.open(file) as source, (drafts / "object").open("w+b") as draft:
                    shutil.copyfileobj(source, draft)
                    draft.seek(0)
                    is_whole = hashlib.file_digest(draft, "sha256").hexdigest() == place.name
                if is_whole:
                    os.replace(drafts / "object", place)

    async def write(self, frames: AsyncIterator[LargeFrame], flow: Flow) -> None:
        """Stores an object only once its content is known to match its hash."""
        (self.folder / "tmp").mkdir(parents=True, exist_ok=True)
        with scratch_folder("draft-", self.folder / "tmp") as drafts:
            draft = drafts / "object"
            while frame := await anext(frames, None):
                place, hashed = self.path(frame.id), hashlib.sha256()
                with draft.open("wb") as file:
                    while frame and frame.data:
                        flow.moved(len(frame.data))
                        hashed.update(frame.data)
                        await asyncio.to_thread(file.write, frame.data)
                        frame = await anext(frames, None)
                if hashed.hexdigest() != place.name:
                    raise FleetError(Code.FAILED, f"the LFS object {place.name} is damaged: its hash differs")
                place.parent.mkdir(parents=True, exist_ok=True)
                os.replace(draft, place)
