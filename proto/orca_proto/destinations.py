"""What a sandbox may connect to: NAME or *.NAME or an address, with one port or all. Holders import this."""

import ipaddress
import re
from collections.abc import Iterable
from typing import NamedTuple

from orca_proto.errors import Code, FleetError

# Each is in every replica of the sandbox's jobs.
MOST_ALLOWED = 200
MOST_REFUSED = 50
# Inside a sandbox, these lead to its own loopback.
LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")

_FORM = re.compile(r"(?:\[(?P<address>[0-9a-f:.]+)\]|(?P<name>[^\s:/@]+))(?::(?P<port>[0-9]{1,5}))?")
_NAME = re.compile(r"(\*\.)?([a-z0-9_][a-z0-9_-]{0,62}\.)*[a-z0-9_][a-z0-9_-]{0,62}")
_LONGEST_NAME = 253
# Nothing in a sandbox may listen below this.
_FIRST_FREE_PORT = 1024


class Destination(NamedTuple):
    name: str
    # 0 stands for every port.
    port: int = 0

    def __str__(self) -> str:
        name = f"[{self.name}]" if ":" in self.name else self.name
        return f"{name}:{self.port}" if self.port else name

    @property
    def is_wildcard(self) -> bool:
        return self.name.startswith("*")

    @property
    def is_forwarded(self) -> bool:
        """Whether it is a port of the host's loopback, which then appears on the sandbox's own."""
        return self.name in LOOPBACK_NAMES and self.port >= _FIRST_FREE_PORT

    def covers(self, other: "Destination") -> bool:
        has_name = other.name.endswith(self.name[1:]) if self.is_wildcard else other.name == self.name
        return has_name and self.port in (0, other.port)


def parse(text: str) -> Destination:
    """Raises ValueError, with the cause."""
    if not (form := _FORM.fullmatch(text.strip().lower())):
        raise ValueError("it is no NAME or NAME:PORT")
    port = int(form["port"] or 0)
    if form["port"] and not 0 < port < 1 << 16:
        raise ValueError("a port is from 1 to 65535")
    if form["address"]:
        return Destination(str(ipaddress.IPv6Address(form["address"])), port)
    name = form["name"].removesuffix(".")
    if not name.isascii():
        name = name.encode("idna").decode()
    if len(name) > _LONGEST_NAME or not _NAME.fullmatch(name):
        raise ValueError("a name has only letters, digits, dots and dashes, and may start with *.")
    if name.rpartition(".")[2].isdigit():
        name = str(ipaddress.IPv4Address(name))
    return Destination(name, port)


def check(text: str) -> str:
    """For one that a person has written. Returns its usual spelling."""
    try:
        found = parse(text)
    except ValueError as error:
        hint = "Write it as example.org, *.example.org or example.org:8443, with no https:// and no path."
        raise FleetError(Code.BAD_INPUT, f"{text[:100]!r} cannot be allowed: {error}", hint) from None
    if found.name in LOOPBACK_NAMES and not found.is_forwarded:
        fault = f"{found} cannot be allowed: the host's loopback needs a port, from {_FIRST_FREE_PORT} up"
        raise FleetError(
            Code.BAD_INPUT, fault, f"Write it as {found.name}:PORT, and have the server listen there."
        )
    return str(found)


def is_allowed(wanted: Destination, rules: Iterable[str]) -> bool:
    return any(parse(rule).covers(wanted) for rule in rules)
