"""The link to an `exec:` host: any command that runs `sh` somewhere, with our stdio."""

import os
import shlex
from contextlib import AbstractAsyncContextManager

from orca_controller.links.base import HostLink, Transport, shell_through
from orca_deploy.link import Command
from orca_proto.errors import Code, FleetError

PREFIX = "exec:"
_SHELLS = ("sh", "bash", "dash", "ash", "ksh")
_EXAMPLE = "Write it as 'exec:kubectl exec -i POD --'; `sh` is added at its end."


def parse(target: str) -> list[str]:
    """Split as a shell would, with nothing expanded."""
    try:
        argv = shlex.split(target.removeprefix(PREFIX))
    except ValueError as error:
        raise FleetError(Code.BAD_INPUT, f"the command cannot be read: {error}", _EXAMPLE) from None
    if not argv or "\0" in target:
        raise FleetError(Code.BAD_INPUT, f"{target!r} names no command", _EXAMPLE)
    return argv if os.path.basename(argv[-1]) in _SHELLS else [*argv, "sh"]


class CommandLink(HostLink):
    transport = Transport.EXEC

    def __init__(self, argv: list[str]) -> None:
        self._argv = argv

    def shell(self) -> AbstractAsyncContextManager[Command]:
        return shell_through(self._argv)

    def no_shell(self, said: str) -> FleetError:
        """A command's failures cannot be told apart, and a pod or a network may come back, so we retry."""
        return FleetError(
            Code.UNREACHABLE,
            f"{os.path.basename(self._argv[0])} gave no shell{f': {said}' if said else ''}",
            "Check that its pod, container or allocation still runs. "
            "With `sh` at its end, the command has to pass its input on (-i), with no terminal (no -t).",
        )
