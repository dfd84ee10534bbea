"""The untracked files that `copy` in orca-fleet.toml puts in every worktree."""

import os
import stat
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path, PurePath

from orca_machine.git.run import Git, readable
from orca_proto.errors import Code, FleetError
from orca_proto.v1.workspace_pb2 import CopiedFile

# They travel in the request that starts the job, and are meant for settings and secrets.
_MOST_BYTES = 8 << 20
_MOST_FILES = 1000


def _check_inside(path: str) -> None:
    parts = PurePath(path).parts
    if not parts or os.path.isabs(path) or "\0" in path or {"..", ".git"} & set(map(str.lower, parts)):
        raise FleetError(
            Code.BAD_INPUT,
            f"`copy` names {path!r}, which is not among the repository's files",
            "Give paths from the top of the repository.",
        )


async def gather(tree: Git, patterns: Iterable[str], notice: Callable[[str], None]) -> list[CopiedFile]:
    """Reads the untracked files that match. Links are followed."""
    paths: dict[str, os.stat_result] = {}
    for pattern in patterns:
        _check_inside(pattern)
        listed = await tree.entries("ls-files", "--others", "--", f":(glob){pattern}")
        found = {path: (tree.folder / path).stat() for path in listed if (tree.folder / path).is_file()}
        if not found:
            notice(f"`copy` names {pattern}, and no untracked or ignored file matches that")
        paths |= found
        if len(paths) > _MOST_FILES or sum(each.st_size for each in paths.values()) > _MOST_BYTES:
            raise FleetError(
                Code.BAD_INPUT,
                f"with {pattern}, `copy` names more than {_MOST_FILES} files or {_MOST_BYTES >> 20} MiB",
                "Have `setup` build or download what is large.",
            )
    try:
        return [
            CopiedFile(
                path=os.fsencode(path),
                data=(tree.folder / path).read_bytes(),
                mode=stat.S_IMODE(facts.st_mode),
            )
            for path, facts in paths.items()
        ]
    except PermissionError as error:
        raise FleetError(
            Code.BAD_INPUT, f"`copy` names {error.filename}, which cannot be read", "Check its permissions."
        ) from None


def place(files: Sequence[CopiedFile], top: Path) -> None:
    for file in files:
        name = os.fsdecode(file.path)
        _check_inside(name)
        path = top / name
        if path.resolve() != top.resolve() / name:
            raise FleetError(
                Code.BAD_INPUT,
                f"`copy` names {readable(name)}, and the commit has a link there",
                "Take it out of `copy`.",
            )
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)  # the commit's own file there may be open to more people
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, file.mode & 0o777), "wb") as copy:
            copy.write(file.data)
