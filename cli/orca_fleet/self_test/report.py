"""What a self-test says of the machine: enough to find a fault, and nothing of its owner."""

import asyncio
import contextlib
import os
import platform
import pwd
import re
from importlib import metadata
from pathlib import Path

from orca_fleet.client.models.hosts import SelfTest
from orca_machine import programs
from orca_machine.daemon import lifecycle
from orca_proto import VERSION
from orca_proto.names import printable

_LIBRARIES = ("grpcio", "protobuf", "psutil", "ptyprocess", "pyghostty", "pygit2", "sqlalchemy", "uvloop")
# A program gives its version at once, unless it is macOS's stub, which may be asking to install the real one.
_VERSION_SECONDS = 5.0
# Paths that are the same on every machine.
_PUBLIC = re.compile(r"(?:/(?:usr/)?(?:s?bin|lib)/|/dev/|/proc/|/tmp/orca-fleet-)[\w./-]*")
# A path in quotes goes on to the closing quote. Any other ends where a clause or a line does, spaces and all.
_PATH = re.compile(r"""(?<=')~?/[^'\n]+|(?<=")~?/[^"\n]+|(?<![\w>./~-])~?/[^\s/](?:(?![:,;)] )[^\n])*""")
_LINE_LIMIT = 1000


async def _version_of(*argv: str) -> str | None:
    """The number alone: a wrapper may print anything."""
    try:
        async with asyncio.timeout(_VERSION_SECONDS):
            finished = await programs.run(argv)
    except OSError:
        return None
    found = re.search(rb"(?:git version |OpenSSH_)(\d[\w.]*)", finished.output + finished.errors)
    return found[1].decode() if found else None


def _version_of_library(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None


async def versions() -> dict[str, str | None]:
    return {
        "orca-fleet": VERSION,
        "python": platform.python_version(),
        "git": await _version_of("git", "--version"),
        "ssh": await _version_of("ssh", "-V"),
        **{name: _version_of_library(name) for name in _LIBRARIES},
    }


def without_private(text: str, scratch: Path) -> str:
    """Hides paths and the user's names. Paths under the scratch folder or Python's lose only that prefix."""

    def hide(path: re.Match[str]) -> str:
        public = _PUBLIC.match(path[0])
        return public[0] + _PATH.sub(hide, path[0][public.end() :]) if public else "<path>"

    text = text.replace(str(scratch), "<scratch>")
    for folder in sorted(lifecycle.module_path(), key=len, reverse=True):
        if Path(folder) not in (Path("/"), Path.home()):  # `python -m` puts the current folder there
            text = text.replace(f"{folder}/", "<python>/")
    text = _PATH.sub(hide, text)
    for name, label in _names().items():
        text = re.sub(rf"(?<![\w<-]){re.escape(name)}(?![\w>-])", label, text, flags=re.IGNORECASE)
    lines = printable(text).splitlines()
    return "\n".join(line if len(line) <= _LINE_LIMIT else f"{line[:_LINE_LIMIT]} [cut]" for line in lines)


def _names() -> dict[str, str]:
    host = platform.node()
    names = {host: "<host>", host.partition(".")[0]: "<host>"}
    with contextlib.suppress(KeyError):  # a container may have no entry for its user
        user = pwd.getpwuid(os.getuid())
        names |= {user.pw_gecos.partition(",")[0]: "<user>", user.pw_name: "<user>"}
    return {name: label for name, label in names.items() if name}


def as_text(result: SelfTest) -> str:
    found = ", ".join(f"{name} {version or 'not found'}" for name, version in result.versions.items())
    lines = [f"orca-fleet self-test: {'passed' if result.ok else 'FAILED'} in {result.seconds:.1f} s", ""]
    width = max(len(step.name) for step in result.steps)
    for step in result.steps:
        seconds = "" if step.seconds is None else f"{step.seconds:.1f} s"
        lines.append(f"  {step.status:<7}  {step.name:<{width}}  {seconds:>6}".rstrip())
        lines += [f"           {line}" for line in (step.cause or "").splitlines()]
    lines += ["", f"platform: {result.platform}", f"versions: {found}"]
    for name, log in result.logs.items():
        lines += ["", f"The end of the {name}'s log:", *(f"  {line}" for line in log.splitlines())]
    return "\n".join(lines)
