"""The objects of Git LFS. They are plain files named by their hash, so moving them needs no git-lfs."""

import asyncio
import contextlib
import hashlib
import os
import re
import tempfile
from collections.abc import AsyncIterator, Iterable
from pathlib import Path

from orca_machine.git import Git
from orca_machine.packs import Flow
from orca_proto.errors import Code, FleetError
from orca_proto.v1.workspace_pb2 import LargeFrame

# The specification has a pointer under this size, with its keys in this order.
_POINTER_BYTES = 1024
_POINTER = re.compile(
    r" blob \d+\nversion https://git-lfs\.github\.com/spec/v1\n(?:ext-.*\n)*oid sha256:([0-9a-f]{64})\n"
)


async def is_used(git: Git, commit: str) -> bool:
    found = await git.optional("grep", "-q", "-F", "filter=lfs", commit, "--", ":(glob)**/.gitattributes")
    return found is not None


async def named(git: Git, commit: str, *, since: str | None = None) -> list[str]:
    """Those that the commit's files point to; with `since`, that any commit after that one adds."""
    if not await is_used(git, commit):
        return []
    span = [commit, "--not", since] if since else [f"{commit}^{{tree}}"]
    small = await git(
        "rev-list", "--objects", "--no-object-names", f"--filter=blob:limit={_POINTER_BYTES}", *span
    )
    return sorted(set(_POINTER.findall(await git("cat-file", "--batch", stdin=small.encode()))))


class Shelf:
    """Where one repository keeps them."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @classmethod
    async def of(cls, git: Git) -> "Shelf":
        common, chosen = await asyncio.gather(
            git("rev-parse", "--git-common-dir"), git.optional("config", "lfs.storage")
        )
        return cls(git.folder / common / (chosen or "lfs"))

    def path(self, name: str) -> Path:
        if not re.fullmatch(r"[0-9a-f]{64}", name):
            raise FleetError(Code.BAD_INPUT, f"{name[:80]!r} does not name an LFS object")
        return self.folder / "objects" / name[:2] / name[2:4] / name

    def lacking(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if not self.path(name).exists()]

    async def read(self, names: Iterable[str], flow: Flow) -> AsyncIterator[LargeFrame]:
        for name in names:
            with contextlib.suppress(FileNotFoundError), self.path(name).open("rb") as file:
                while data := await asyncio.to_thread(file.read, flow.frame):
                    await flow.spend(len(data))
                    yield LargeFrame(id=name, data=data)
                yield LargeFrame(id=name)

    async def write(self, frames: AsyncIterator[LargeFrame], flow: Flow) -> None:
        """An object gets its place only once its content has proved to have that hash."""
        (self.folder / "tmp").mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self.folder / "tmp") as drafts:
            draft = Path(drafts, "object")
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
