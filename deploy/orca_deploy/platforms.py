"""The kinds of host that the relay's libraries are built for."""

import re
from typing import NamedTuple

from orca_proto.errors import Code, FleetError, unknown
from orca_proto.names import printable

# The oldest that the libraries' wheels are built for.
LEAST_GLIBC = (2, 28)


class Platform(NamedTuple):
    name: str
    # As uv calls it: for wheels, and for a portable Python.
    wheels: str
    python: str

    @property
    def is_musl(self) -> bool:
        return self.name.endswith("-musl")


PLATFORMS = {
    platform.name: platform
    for cpu in ("x86_64", "aarch64")
    for platform in (
        Platform(f"linux-{cpu}", f"{cpu}-manylinux_2_28", f"linux-{cpu}-gnu"),
        Platform(f"linux-{cpu}-musl", f"{cpu}-unknown-linux-musl", f"linux-{cpu}-musl"),
        Platform(f"macos-{cpu}", f"{cpu}-apple-darwin", f"macos-{cpu}-none"),
    )
}


def version(text: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d{1,9}", text)[:2]))


def named(name: str) -> Platform:
    if name not in PLATFORMS:
        raise unknown("platform", name, PLATFORMS, f"There are {', '.join(PLATFORMS)}.")
    return PLATFORMS[name]


def of(system: str, machine: str, libc: str) -> Platform:
    """From `uname -s`, `uname -m`, and "glibc VERSION" or "musl"."""
    family = {"Linux": "linux", "Darwin": "macos"}.get(system)
    name = f"{family}-{'aarch64' if machine == 'arm64' else machine}"
    if name not in PLATFORMS:
        needs, found = "Linux or macOS on x86-64 or 64-bit Arm", f"{system} on {machine}"
    elif family == "linux" and libc == "musl":
        return PLATFORMS[f"{name}-musl"]
    elif family == "linux" and version(libc) < LEAST_GLIBC:
        needs, found = "glibc {}.{} or later, or musl".format(*LEAST_GLIBC), libc or "another C library"
    else:
        return PLATFORMS[name]
    raise FleetError(
        Code.UNSUPPORTED_HOST,
        f"the relay needs {needs}, and the host has {printable(found)}",
        "Use another host, or a container there as an `exec:` target.",
    )
