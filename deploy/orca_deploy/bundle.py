"""Building what a host needs: our code, and the libraries. The host never downloads or compiles."""

import hashlib
import importlib.util
import os
import re
import sys
import sysconfig
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

from orca_deploy import archives, pip_settings, platforms
from orca_deploy.archives import Layer, Member
from orca_deploy.platforms import Platform
from orca_deploy.probe import Facts

PACKAGES = ("orca_proto", "orca_machine", "orca_relay", "orca_fleet")
# The dashboard and the web gateway. Like their libraries, they go only where a controller does.
_WATCHING = ("orca_fleet/top", "orca_fleet/views", "orca_fleet/web")
# Python has it built in from 3.14 on, so a host may need it though this machine does not, or the reverse.
_ZSTD, _ZSTD_VERSION, _ZSTD_BUILT_IN = "backports.zstd", "1.9.0", (3, 14)
LIBRARIES = (
    *("grpcio", "json5", "msgspec", "protobuf", "psutil", "ptyprocess", "pyghostty", "pygit2", "uvloop"),
    *("platformdirs", "python-dotenv", "rich", "typer", _ZSTD),
)
# In place of pyghostty, which has no wheel for musl.
_REDUCED_MODEL = "pyavt==0.1.2"
# The last that have wheels for an Intel Mac, as in pyproject.toml. A controller there needs them.
_ON_AN_INTEL_MAC = {"bcrypt": "bcrypt<5.1", "cryptography": "cryptography<49"}
_UV = Path("bin/uv")


def layers(facts: Facts, cache: Path, env: Mapping[str, str] = os.environ) -> list[Layer]:
    """Our code, then the libraries. Blocks for seconds when the second is not cached."""
    theirs = libraries(facts, cache, env=env)
    return [archives.layer(archives.pack(relay_files(), cache / "code.tar.gz")), theirs]


def libraries(
    facts: Facts, cache: Path, names: Sequence[str] = LIBRARIES, env: Mapping[str, str] = os.environ
) -> Layer:
    platform = facts.platform
    cache.mkdir(parents=True, exist_ok=True)
    installed = _closure(each for each in names if each != _ZSTD or sys.version_info < _ZSTD_BUILT_IN)
    if facts.abi == sysconfig.get_config_var("SOABI") and all(_runs_on(each, facts) for each in installed):
        archive = _name(cache, _pins(installed, platform), platform, f"{facts.python_version}-installed")
        if not archive.exists():
            archives.pack(filter(_is_wanted, _installed_files(installed)), archive)
        return archives.used(archive)
    return fetched(platform, facts.python_version, cache, env, names)


def fetched(
    platform: Platform,
    python_version: str,
    cache: Path,
    env: Mapping[str, str],
    names: Sequence[str] = LIBRARIES,
) -> Layer:
    """With exact pins: left to choose, uv silently takes older versions that have wheels."""
    cache.mkdir(parents=True, exist_ok=True)
    pins = _pins(_closure(each for each in names if each != _ZSTD), platform)
    if _ZSTD in names and platforms.version(python_version) < _ZSTD_BUILT_IN:
        pins.append(f"{_ZSTD}=={_ZSTD_VERSION}")
    archive = _name(cache, pins, platform, python_version)
    if not archive.exists():
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            folder, index = Path(scratch), pip_settings.for_uv(env)
            archives.fetch(
                [
                    *("pip", "install", "--python", sys.executable, "--target", scratch),
                    *("--python-platform", platform.wheels, f"--python-version={python_version}"),
                    *("--only-binary", ":all:", *index.arguments, *pins),
                ],
                folder,
                {**env, **index.env},
                f"the relay's libraries for Python {python_version} on {platform.name}",
                "This machine needs to reach a package index once: the one that uv or pip is set to use. "
                f"Or run `orca-fleet hosts bundle {platform.name} --python-version {python_version}` "
                f"on one that does, and copy the file into {cache}.",
            )
            archives.pack(filter(_is_wanted, archives.files_in(folder, folder)), archive)
    return archives.used(archive)


def _name(cache: Path, pins: list[str], platform: Platform, python: str) -> Path:
    key = hashlib.sha256(repr(pins).encode()).hexdigest()[:12]
    return cache / f"libraries-{platform.name}-{python}-{key}.tar.gz"


def _pins(libraries: Iterable[metadata.Distribution], platform: Platform) -> list[str]:
    instead = {}
    if platform.is_musl:
        instead = {"pyghostty": _REDUCED_MODEL}
    elif platform.name == "macos-x86_64":
        instead = _ON_AN_INTEL_MAC
    return sorted(instead.get(each.name, f"{each.name}=={each.version}") for each in libraries)


def _closure(names: Iterable[str]) -> list[metadata.Distribution]:
    found: dict[str, metadata.Distribution] = {}
    pending = list(names)
    while pending:
        library = metadata.distribution(pending.pop())
        if library.name not in found:
            found[library.name] = library
            needs = map(Requirement, library.requires or ())
            pending += [need.name for need in needs if not need.marker or need.marker.evaluate({"extra": ""})]
    return list(found.values())


def _runs_on(library: metadata.Distribution, facts: Facts) -> bool:
    """By its wheel's tags. One that was compiled here may need libraries that only this machine has."""
    tags = re.findall(r"^Tag: \S+-(\S+)$", library.read_text("WHEEL") or "", re.MULTILINE)
    machine = re.escape(facts.machine)
    for tag in ".".join(tags).split(".") if library.files else ():
        # The older tags, such as manylinux2014, name no version, and all need less than LEAST_GLIBC.
        if glibc := re.fullmatch(rf"manylinux(?:_(\d+_\d+)|\d+)_{machine}", tag):
            if "glibc" in facts.libc and platforms.version(glibc[1] or "") <= platforms.version(facts.libc):
                return True
        elif macos := re.fullmatch(rf"macosx_(\d+_\d+)_(?:{machine}|universal2)", tag):
            if platforms.version(macos[1]) <= platforms.version(facts.macos):
                return True
        elif tag == "any":
            return True
    return False


def _is_wanted(member: Member) -> bool:
    name = member[0]
    # A controller that runs from these files needs uv, and packs them again by their RECORDs.
    return name == _UV or (not {"..", "bin"} & set(name.parts[:-1]) and name.name != ".lock")


def _installed_files(libraries: Iterable[metadata.Distribution]) -> Iterator[Member]:
    for library in libraries:
        for file in library.files or ():
            yield _UV if file.match(str(_UV)) else Path(file), Path(file.locate())


def relay_files() -> Iterator[Member]:
    for name, source in our_files(PACKAGES):
        if not any(name.is_relative_to(folder) for folder in _WATCHING):
            yield name, source


def our_files(packages: Iterable[str]) -> Iterator[Member]:
    """From the packages' folders: an editable install records only a .pth file."""
    for package in packages:
        spec = importlib.util.find_spec(package)
        assert spec
        folder = Path(str(spec.origin)).parent
        yield from archives.files_in(folder, folder.parent)
