"""Finding a Python on a host, and asking it what the host is."""

import errno
import shlex
import sys
from importlib import resources
from typing import TypeVar

import msgspec

from orca_deploy import shell
from orca_deploy.link import Link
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


class Facts(msgspec.Struct, frozen=True):
    root: str
    system: str
    machine: str
    glibc: str
    python: str
    python_version: str
    abi: str
    has_git: bool
    layers: list[str]
    bundle: str


class _Failure(msgspec.Struct):
    error: str = ""
    errno: int | None = None


def on_host(*arguments: str) -> str:
    """What follows a Python in a script, to run on_host.py."""
    source = resources.files("orca_deploy").joinpath("on_host.py").read_text()
    return shlex.join(["-I", "-S", "-X", "utf8", "-c", source, *arguments])


def answer(finished: Finished, kind: type[_Answer], doing: str) -> _Answer:
    try:
        failure = msgspec.json.decode(finished.output, type=_Failure)
        if not failure.error:
            return msgspec.json.decode(finished.output, type=kind)
    except msgspec.DecodeError:
        failure = _Failure(finished.complaint)
    full = failure.errno in (errno.ENOSPC, errno.EDQUOT)
    raise FleetError(
        Code.NO_SPACE if full else Code.UNSUPPORTED_HOST,
        f"{doing} failed: {printable(failure.error)}",
        f"{'Free some space' if full else 'Mend that'}, or choose another folder with --dir.",
    )


async def probe(link: Link, folder: str, python: str) -> Facts:
    script = f"""
        recent='import sys; sys.exit(sys.version_info < (3, 11))'
        for python in {shlex.join([python] if python else _PYTHONS)}; do
            case $python in "~/"*) python=$HOME/${{python#"~/"}};; esac
            if "$python" -c "$recent" </dev/null >/dev/null 2>&1; then
                exec "$python" {on_host("probe", folder or DEFAULT_DIR)}
            fi
        done
        {shlex.quote(python or "python3")} -V 2>/dev/null
        exit {_NO_PYTHON}
    """
    finished = await shell.run(link, script)
    if finished.status == _NO_PYTHON:
        found = printable(shown(finished.output)).strip()
        what = (
            f"{python} is {found or 'not a Python that runs'}"
            if python
            else f"it has {found or 'none on its PATH'}"
        )
        raise FleetError(
            Code.UNSUPPORTED_HOST,
            f"the relay needs Python 3.11 or later, and {what}",
            "Install one there, or name one with --python PATH.",
        )
    return answer(finished, Facts, "looking at the host")
