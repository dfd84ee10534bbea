"""Building what a host needs, as archives named by their content. The host never downloads or compiles."""

import gzip
import hashlib
import importlib.util
import os
import re
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

import uv
from packaging.requirements import Requirement

from orca_deploy.probe import Facts
from orca_machine.programs import Finished
from orca_proto.errors import Code, FleetError

_OUR_PACKAGES = ("orca_proto", "orca_machine", "orca_relay", "orca_fleet")
_LIBRARIES = (
    *("grpcio", "msgspec", "protobuf", "psutil", "ptyprocess", "pyghostty", "pygit2", "uvloop"),
    *("platformdirs", "python-dotenv", "rich", "typer"),
)
# The oldest that the libraries' wheels are built for.
LEAST_GLIBC = (2, 28)
_UV_PLATFORMS = {
    ("Linux", "x86_64"): "x86_64-manylinux_2_28",
    ("Linux", "aarch64"): "aarch64-manylinux_2_28",
    ("Darwin", "arm64"): "aarch64-apple-darwin",
    ("Darwin", "x86_64"): "x86_64-apple-darwin",
}
# Within a tenth of the best size, at a quarter of the time.
_COMPRESSION = 4
_ARCHIVES_KEPT = 8


@dataclass(frozen=True)
class Layer:
    path: Path
    digest: str
    size: int


def layers(facts: Facts, cache: Path) -> list[Layer]:
    """Our code, then the libraries. Blocks for seconds when the second is not cached."""
    target = uv_platform(facts)
    cache.mkdir(parents=True, exist_ok=True)
    libraries = _closure()
    pins = sorted(f"{library.name}=={library.version}" for library in libraries)
    as_installed = facts.abi == sysconfig.get_config_var("SOABI") and all(
        _runs_on(each, facts) for each in libraries
    )
    key = hashlib.sha256(repr((pins, facts.abi, target, as_installed)).encode()).hexdigest()[:16]
    archive = cache / f"libraries-{key}.tar.gz"
    if archive.exists():
        archive.touch()
    elif as_installed:
        _pack(_installed_files(libraries), archive)
    else:
        with tempfile.TemporaryDirectory(dir=cache) as folder:
            _download(pins, target, facts, Path(folder))
            _pack(_files_in(Path(folder), Path(folder)), archive)
    code = _pack(_our_files(), cache / "code.tar.gz")
    for old in sorted(cache.glob("libraries-*"), key=os.path.getmtime)[:-_ARCHIVES_KEPT]:
        old.unlink()
    return [_layer(code), _layer(archive)]


def uv_platform(facts: Facts) -> str:
    target = _UV_PLATFORMS.get((facts.system, facts.machine))
    if not target:
        needs, found = "Linux or macOS on x86-64 or 64-bit Arm", f"{facts.system} on {facts.machine}"
    elif facts.system == "Linux" and _version(facts.glibc) < LEAST_GLIBC:
        needs = "glibc {}.{} or later".format(*LEAST_GLIBC)
        found = f"glibc {facts.glibc}" if facts.glibc else "another C library, such as musl"
    else:
        return target
    raise FleetError(
        Code.UNSUPPORTED_HOST, f"the relay needs {needs}, and the host has {found}", "Use another host."
    )


def _version(text: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", text)[:2]))


def _closure() -> list[metadata.Distribution]:
    found: dict[str, metadata.Distribution] = {}
    pending = list(_LIBRARIES)
    while pending:
        library = metadata.distribution(pending.pop())
        if library.name not in found:
            found[library.name] = library
            needs = map(Requirement, library.requires or ())
            pending += [need.name for need in needs if not need.marker or need.marker.evaluate({"extra": ""})]
    return list(found.values())


def _runs_on(library: metadata.Distribution, facts: Facts) -> bool:
    """By its wheel's tags. One that was compiled here may need libraries that only this machine has."""
    platforms = re.findall(r"^Tag: \S+-(\S+)$", library.read_text("WHEEL") or "", re.MULTILINE)
    for tag in ".".join(platforms).split(".") if library.files else ():
        # The older tags, such as manylinux2014, name no version, and all need less than LEAST_GLIBC.
        glibc = re.fullmatch(rf"manylinux(?:_(\d+_\d+)|\d+)_{re.escape(facts.machine)}", tag)
        if tag == "any" or (glibc and _version(glibc[1] or "") <= _version(facts.glibc)):
            return True
    return False


def _download(pins: list[str], target: str, facts: Facts, folder: Path) -> None:
    """With exact pins: left to choose, uv silently takes older versions that have wheels."""
    command = [
        *(uv.find_uv_bin(), "pip", "install", "--quiet", "--python", sys.executable, "--target", str(folder)),
        *("--python-platform", target, f"--python-version={facts.python_version}", "--only-binary", ":all:"),
    ]
    done = subprocess.run([*command, *pins], stdin=subprocess.DEVNULL, capture_output=True, cwd=folder)
    if done.returncode:
        raise FleetError(
            Code.FAILED,
            f"the relay's libraries for Python {facts.python_version} on {target} could not be fetched: "
            + Finished(done.returncode, done.stdout, done.stderr).complaint,
            "For a host that differs from it, this machine needs to reach a package index once.",
        )


def _is_wanted(name: Path) -> bool:
    return not {"__pycache__", "..", "bin"} & set(name.parts[:-1]) and name.name not in ("RECORD", ".lock")


def _installed_files(libraries: Iterable[metadata.Distribution]) -> Iterator[tuple[Path, Path]]:
    for library in libraries:
        for file in library.files or ():
            yield Path(file), Path(file.locate())


def _files_in(folder: Path, root: Path) -> Iterator[tuple[Path, Path]]:
    return ((path.relative_to(root), path) for path in folder.rglob("*") if path.is_file())


def _our_files() -> Iterator[tuple[Path, Path]]:
    """From the packages' folders: an editable install records only a .pth file."""
    for package in _OUR_PACKAGES:
        spec = importlib.util.find_spec(package)
        assert spec
        folder = Path(str(spec.origin)).parent
        yield from _files_in(folder, folder.parent)


def _pack(files: Iterable[tuple[Path, Path]], archive: Path) -> Path:
    """The same files give the same bytes, so a host that has them is sent nothing."""
    with tempfile.TemporaryDirectory(dir=archive.parent) as scratch:
        draft = Path(scratch, "archive")
        with (
            draft.open("wb") as raw,
            gzip.GzipFile("", "wb", _COMPRESSION, raw, mtime=0) as zipped,
            tarfile.open(fileobj=zipped, mode="w|", bufsize=1 << 20) as tar,
        ):
            for name, path in sorted(file for file in files if _is_wanted(file[0])):
                entry = tarfile.TarInfo(str(name))
                entry.size = path.stat().st_size
                with path.open("rb") as content:
                    tar.addfile(entry, content)
        return draft.replace(archive)


def _layer(path: Path) -> Layer:
    with path.open("rb") as file:
        return Layer(path, hashlib.file_digest(file, "sha256").hexdigest(), path.stat().st_size)
