"""The sandbox that a caller asks for, by flags and in the checkout's orca-fleet.toml."""

from collections.abc import Iterable, Sequence
from typing import TypedDict

from orca_proto import destinations
from orca_proto.errors import Code, FleetError
from orca_proto.v1.model_pb2 import Sandbox

# Each is a mount, and is in every replica of the job.
_MOST_PATHS = 100


class SandboxOptions(TypedDict, total=False):
    # None leaves it to `default` under [sandbox] in orca-fleet.toml, which is for agents.
    sandbox: bool | None
    allow_hosts: Sequence[str]
    # Paths on the host.
    allow_read: Sequence[str]
    allow_write: Sequence[str]


def _path(text: str) -> str:
    if not (text == "~" or text.startswith(("/", "~/"))) or not text.isprintable():
        fault = f"{text[:100]!r} cannot be allowed: it is no full path on the host"
        raise FleetError(Code.BAD_INPUT, fault, "Start it with / or ~/.")
    return text.rstrip("/") or "/"


def policy(hosts: Iterable[str], read: Iterable[str], write: Iterable[str]) -> Sandbox:
    """Checks them, and drops repeats."""
    if any(isinstance(each, str) for each in (hosts, read, write)):
        raise FleetError(Code.BAD_INPUT, "the hosts and the paths of a sandbox are lists")
    found = Sandbox(
        hosts=dict.fromkeys(map(destinations.check, hosts)),
        read=dict.fromkeys(map(_path, read)),
        write=dict.fromkeys(map(_path, write)),
    )
    if len(found.hosts) > destinations.MOST_ALLOWED or len(found.read) + len(found.write) > _MOST_PATHS:
        fault = f"a sandbox allows at most {destinations.MOST_ALLOWED} hosts and {_MOST_PATHS} paths"
        raise FleetError(
            Code.BAD_INPUT, fault, "Name domains as *.example.org, and folders in place of files."
        )
    return found


def wanted(options: SandboxOptions, project: Sandbox, *, by_default: bool) -> Sandbox | None:
    """`project` is what orca-fleet.toml allows."""
    given = policy(
        options.get("allow_hosts", ()), options.get("allow_read", ()), options.get("allow_write", ())
    )
    chosen = options.get("sandbox")
    if by_default if chosen is None else chosen:
        return policy(
            [*project.hosts, *given.hosts], [*project.read, *given.read], [*project.write, *given.write]
        )
    if given.ByteSize():
        fault = "--allow-host, --allow-read and --allow-write go with --sandbox"
        raise FleetError(Code.BAD_INPUT, fault, "Add that, or leave them out.")
    return None
