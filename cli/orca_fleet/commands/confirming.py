"""Asking before things are removed."""

import sys

from orca_fleet.terminal import console
from orca_proto.errors import Code, FleetError


def removal(listed: str) -> None:
    """Shows what would be removed, and raises unless the user agrees."""
    print(listed, file=sys.stderr)
    if not console.is_present():
        raise FleetError(
            Code.BAD_INPUT, "there is no terminal to ask on, so nothing was removed", "Add --yes."
        )
    print("Remove these for good? [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise FleetError(Code.FAILED, "nothing was removed")
