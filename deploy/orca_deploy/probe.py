"""Finding a Python on a host, and asking it what the host is."""

import errno
import shlex
import sys
from importlib import resources
from typing import Annotated, NamedTuple, TypeVar

import msgspec

from orca_deploy import platforms, shell
from orca_deploy.link import Link
from orca_deploy.platforms import Platform
from orca_machine.programs import Finished
from orca_proto.errors import Code, FleetError
from orca_proto.names import printable, shown

_Answer = TypeVar("_Answer")

DEFAULT_DIR = "~/.orca-fleet"
_NO_PYTHON = 90
# The controller's own version comes first: for that, the bundle needs no download.
_PYTHONS = [
    "python{}.{}".format(*sys.version_info),
    "python3",
    *(f"python3.{minor}" for minor in range(15, 10, -1)),
]
# One that was compiled without SQLite or libffi cannot run the relay, and no wheels suit the others.
SUITABLE = (
    "import sys, sysconfig, ctypes, sqlite3, ssl, zlib; "
    "fits = sys.version_info >= (3, 11) and sys.implementation.name == 'cpython' "
    "and not sysconfig.get_config_var('Py_GIL_DISABLED'); "
    "sys.exit(None if fits else 'it is Python %d.%d.%d' % sys.version_info[:3])"
)
# A small container image may have glibc and no getconf. The library prints its version when it is run.
_ASK_GLIBC = (
    'for folder in /lib64 "/lib/$(uname -m)-linux-gnu" /lib; do "$folder/libc.so.6" && break; done '
    r"</dev/null 2>/dev/null | sed -n 's/^GNU C Library.* version \([0-9]*\.[0-9]*\).*/glibc \1/p'"
)


class Facts(msgspec.Struct, frozen=True):
    root: str
    system: str
    machine: str
    libc: str
    python: str
    # It becomes part of a file's name here.
    python_version: Annotated[str, msgspec.Meta(pattern=r"\A3\.[0-9]{1,2}\Z")]
    abi: str
    has_git: bool
    layers: list[str]
    # Of the relay that is installed; empty if there is none.
    version: str
    macos: str = ""
    # A relay has run from that folder before.
    has_state: bool = False

    @property
    def platform(self) -> Platform:
        return platforms.of(self.system, self.machine, self.libc)


class NoPython(NamedTuple):
    platform: Platform
    # The version line of the unsuitable Python that it has, if any.
    found: str


class _Failure(msgspec.Struct):
    error: str = ""
    errno: int | None = None
    does_not_load: bool = False


class DoesNotLoad(FleetError):
    """The bundle was unpacked, and its code cannot be imported."""


def on_host(verb: str) -> str:
    """The arguments that make a Python run on_host.py. The folder has to follow them."""
    source = resources.files("orca_deploy").joinpath("on_host.py").read_text()
    return shlex.join(["-I", "-S", "-X", "utf8", "-c", source, verb])


def _from_home(path: str) -> str:
    return f'"$HOME"{shlex.quote(path[1:])}' if f"{path}/".startswith("~/") else shlex.quote(path)


def find_root(folder: str) -> str:
    """A line of script that sets $root."""
    folder = folder.rstrip("/") or DEFAULT_DIR
    return "root=" + _from_home(folder if f"{folder}/".startswith(("/", "~/")) else f"~/{folder}")


def answer(finished: Finished, kind: type[_Answer], doing: str) -> _Answer:
    try:
        failure = msgspec.json.decode(finished.output, type=_Failure)
        if not failure.error:
            return msgspec.json.decode(finished.output, type=kind)
    except msgspec.DecodeError:
        failure = _Failure(finished.complaint)
    message = f"{doing} failed: {printable(failure.error)}"
    if failure.errno in (errno.ENOSPC, errno.EDQUOT):
        raise FleetError(Code.NO_SPACE, message, "Free some space, or choose another folder with --dir.")
    if failure.errno:
        raise FleetError(Code.UNSUPPORTED_HOST, message, "Fix that, or choose another folder with --dir.")
    error_type = DoesNotLoad if failure.does_not_load else FleetError
    raise error_type(Code.FAILED, message, "Fix that, and try again.")


async def probe(link: Link, folder: str, python: str = "", layer: str = "") -> Facts | NoPython:
    """With `python` or the portable one in `layer`; by default the host's own, or one that we once sent."""
    candidates = _from_home(python) if python else f'"$root"/layers/{layer or "python-*"}/bin/python3'
    script = f"""
        {find_root(folder)}
        for python in {"" if python or layer else shlex.join(_PYTHONS)} {candidates}; do
            if "$python" -I -S -c {shlex.quote(SUITABLE)} </dev/null >/dev/null 2>&1; then
                exec "$python" {on_host("probe")} "$root"
            fi
        done
        libc=$(getconf GNU_LIBC_VERSION 2>/dev/null) || {{ ls /lib/ld-musl-* >/dev/null 2>&1 && libc=musl; }}
        [ -n "$libc" ] || libc=$({_ASK_GLIBC})
        printf '%s\\n' "$(uname -s)" "$(uname -m)" "$libc"
        {_from_home(python or "python3")} -V </dev/null 2>/dev/null
        exit {_NO_PYTHON}
    """
    finished = await shell.run(link, script)
    if finished.status != _NO_PYTHON:
        return answer(finished, Facts, "looking at the host")
    system, machine, libc, found, *_ = [*printable(shown(finished.output)).splitlines(), "", "", "", ""]
    if python:
        raise FleetError(
            Code.UNSUPPORTED_HOST,
            "the relay needs CPython 3.11 or later with sqlite3, ssl and ctypes, "
            f"and {python} is {found or 'not a Python that runs'}",
            "Name another with --python PATH, or leave that out to have one found or sent.",
        )
    return NoPython(platforms.of(system, machine, libc), found)
