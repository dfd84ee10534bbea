"""A Python for a host that has none: one that uv fetches, or an archive that the user names."""

import re
import shlex
import sys
import tarfile
import tempfile
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from orca_deploy import archives, probe, shell
from orca_deploy.archives import Layer
from orca_deploy.link import Link
from orca_deploy.platforms import Platform
from orca_proto.errors import Code, FleetError
from orca_proto.names import printable

# With the controller's own version, a host of the same platform needs no libraries fetched.
OWN_VERSION = "{}.{}".format(*sys.version_info)
_PROGRAM = re.compile(r"(?:\./)?((?:[\w+@][\w.+@-]*/){0,2})bin/python3")


class Portable(NamedTuple):
    layer: Layer
    # The folder in the archive that holds bin/python3.
    top: str

    @property
    def name(self) -> str:
        return f"python-{self.layer.digest}"


def from_archive(path: Path) -> Portable:
    try:
        with tarfile.open(path, "r|gz") as tar:
            top = next((match[1] for entry in tar if (match := _PROGRAM.fullmatch(entry.name))), None)
        fault = "it holds no bin/python3"
    except (OSError, EOFError, tarfile.TarError, zlib.error) as error:
        top, fault = None, str(error)
    if top is None:
        raise FleetError(
            Code.BAD_INPUT,
            f"{path} is not a portable Python: {fault}",
            "Name a .tar.gz of CPython 3.11 or later, such as python-build-standalone's install_only.",
        )
    return Portable(archives.layer(path), top)


def fetched(platform: Platform, version: str, cache: Path, env: Mapping[str, str]) -> Portable:
    cache.mkdir(parents=True, exist_ok=True)
    archive = cache / f"python-{platform.name}-{version}.tar.gz"
    if not archive.exists():
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            archives.fetch(
                ["python", "install", "--no-bin", "-i", scratch, f"cpython-{version}-{platform.python}"],
                Path(scratch),
                env,
                f"a portable Python {version} for {platform.name}",
                "Name a Python 3.11 or later on the host with --python PATH, or an archive of one here with "
                f"--python-archive FILE. Or run `orca-fleet hosts bundle {platform.name} --with-python` "
                f"on a machine with internet, and copy the files into {cache}.",
            )
            top = next(Path(scratch).glob("cpython-*/bin")).parent.resolve()
            members = [
                (Path("python", path.relative_to(top)), path)
                for path in top.rglob("*")
                if path.is_symlink() or path.is_file()
            ]
            archives.pack(members, archive, keep_links_and_modes=True)
    return Portable(archives.used(archive), "python/")


async def send(link: Link, python: Portable, folder: str, sent: Callable[[int], None]) -> None:
    """Needs only `sh` and `tar`. It is moved into place once it has run and has verified its own archive."""
    verify = (
        "import hashlib, sys; digest = hashlib.file_digest(open(sys.argv[1], 'rb'), 'sha256').hexdigest(); "
        f"sys.exit(None if digest == {python.layer.digest!r} else 'the upload does not match its checksum')"
    )
    script = f"""
        {probe.find_root(folder)}
        new=$root/layers/.new-$$ layer=$root/layers/{python.name}
        trap 'rm -rf "$new"; rmdir "$root/layers" "$root" 2>/dev/null' EXIT
        trap 'exit 1' HUP INT TERM PIPE
        umask 077
        top=$new/files/{shlex.quote(python.top)}
        mkdir -p "$new/files" && cat >"$new/archive" && (cd "$new/files" && tar -xzof ../archive) &&
            "$top/bin/python3" -I -S -c {shlex.quote(probe.SUITABLE)} &&
            "$top/bin/python3" -I -S -c {shlex.quote(verify)} "$new/archive" &&
            rm -rf "$layer" && mv "${{top%/}}" "$layer"
    """
    finished = await shell.run(link, script, python.layer.pieces(), sent)
    if finished.status:
        complaint = printable(finished.complaint)
        raise FleetError(
            Code.NO_SPACE if re.search("No space|[Qq]uota", complaint) else Code.UNSUPPORTED_HOST,
            f"the portable Python could not be set up: {complaint}",
            "It has to be built for this host, and its folder needs room and no noexec; --dir names another.",
        )
