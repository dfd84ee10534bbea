"""Archives that are named by their content, and the controller's cache of them."""

import gzip
import hashlib
import os
import subprocess
import tarfile
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import uv

from orca_machine.programs import Finished
from orca_proto.errors import Code, FleetError

# Within a tenth of the best size, at a quarter of the time.
_COMPRESSION = 4
# Enough for every platform with two Pythons, and a few more.
_KEPT = 16
_PIECE_BYTES = 128 << 10

# A name in the archive, and the file or link that it stands for.
Member = tuple[Path, Path]


@dataclass(frozen=True)
class Layer:
    path: Path
    digest: str
    size: int

    def pieces(self) -> Iterator[bytes]:
        with self.path.open("rb") as archive:
            yield from iter(lambda: archive.read(_PIECE_BYTES), b"")


def layer(path: Path) -> Layer:
    with path.open("rb") as file:
        return Layer(path, hashlib.file_digest(file, "sha256").hexdigest(), path.stat().st_size)


def files_in(folder: Path, root: Path) -> Iterator[Member]:
    return ((path.relative_to(root), path) for path in folder.rglob("*") if path.is_file())


def pack(files: Iterable[Member], archive: Path, *, keep_links_and_modes: bool = False) -> Path:
    """The same files give the same bytes, so a host that has them is sent nothing."""
    with tempfile.TemporaryDirectory(dir=archive.parent) as scratch:
        draft = Path(scratch, "archive")
        with (
            draft.open("wb") as raw,
            gzip.GzipFile("", "wb", _COMPRESSION, raw, mtime=0) as zipped,
            tarfile.open(fileobj=zipped, mode="w|", bufsize=1 << 20) as tar,
        ):
            for name, path in sorted(file for file in files if "__pycache__" not in file[0].parts):
                entry = tarfile.TarInfo(str(name))
                if keep_links_and_modes and path.is_symlink():
                    entry.type, entry.linkname = tarfile.SYMTYPE, os.readlink(path)
                    tar.addfile(entry)
                    continue
                entry.size = path.stat().st_size
                entry.mode = 0o755 if keep_links_and_modes and os.access(path, os.X_OK) else 0o644
                with path.open("rb") as content:
                    tar.addfile(entry, content)
        return draft.replace(archive)


def used(archive: Path) -> Layer:
    """Marks it as used, and deletes the least recently used archives of its kind."""
    archive.touch()
    kind = archive.name.partition("-")[0]
    for old in sorted(archive.parent.glob(f"{kind}-*"), key=os.path.getmtime)[:-_KEPT]:
        old.unlink()
    return layer(archive)


def fetch(arguments: list[str], folder: Path, env: Mapping[str, str], what: str, hint: str) -> None:
    command = [uv.find_uv_bin(), "--quiet", *arguments]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, cwd=folder, env=env)
    if done.returncode:
        complaint = Finished(done.returncode, done.stdout, done.stderr).complaint
        raise FleetError(Code.FAILED, f"{what} could not be fetched: {complaint}", hint)
