"""The link to a WSL distribution, from a controller that can run wsl.exe."""

import asyncio
import os
import re
import shutil
import subprocess
from contextlib import AbstractAsyncContextManager

from orca_controller.links.base import Transport, shell_through
from orca_controller.links.command import CommandLink
from orca_deploy.link import Command
from orca_deploy.relay import Launcher
from orca_machine import programs
from orca_proto.errors import Code, FleetError, unknown
from orca_proto.names import printable

PREFIX = "wsl:"
# Where it is for those who keep Windows' folders off their PATH.
_SYSTEM32 = "/mnt/c/Windows/System32"
# A listing takes a moment, unless the WSL service hangs.
_LIST_SECONDS = 20.0


def _environment() -> dict[str, str]:
    """wsl.exe writes UTF-16 unless WSL_UTF8 is 1, and older ones always do. So we force UTF-16.

    WSLENV passes the variable on, overriding one that is set on the Windows side.
    """
    shared = [
        each for each in os.environ.get("WSLENV", "").split(":") if each.partition("/")[0] != "WSL_UTF8"
    ]
    return {**os.environ, "WSL_UTF8": "0", "WSLENV": ":".join(filter(None, [*shared, "WSL_UTF8/w"]))}


async def _listed(program: str, *flags: str) -> list[str]:
    """Starts no distribution."""
    try:
        async with asyncio.timeout(_LIST_SECONDS):
            finished = await programs.run([program, "--list", "--quiet", *flags], env=_environment())
    except OSError as error:
        raise FleetError(Code.UNREACHABLE, f"wsl.exe does not run: {error.strerror or 'it hangs'}") from None
    text = printable(finished.output.decode("utf-16-le", "replace"))
    if finished.status:
        raise FleetError(Code.UNREACHABLE, f"wsl.exe --list failed: {' '.join(text.split())[:300]}")
    return text.split()


async def connect(target: str, *, wake: bool) -> "WslLink":
    name = target.removeprefix(PREFIX)
    if not re.fullmatch(r"\w[\w.-]*", name):
        raise FleetError(Code.BAD_INPUT, f"{name!r} cannot name a distribution", "Write wsl:Ubuntu.")
    program = shutil.which("wsl.exe", path=os.pathsep.join([*os.get_exec_path(), _SYSTEM32]))
    if program is None:
        raise FleetError(
            Code.UNSUPPORTED_HOST,
            "there is no wsl.exe here",
            "Run orca-fleet inside WSL with interop enabled, or reach the distribution by SSH.",
        )
    if name.lower() not in map(str.lower, await _listed(program, "--running")):
        installed = await _listed(program)
        if name.lower() not in map(str.lower, installed):
            raise unknown(
                "WSL distribution", name, installed, f"There are: {', '.join(installed) or 'none'}."
            )
        if not wake:
            raise FleetError(
                Code.UNREACHABLE,
                f"the distribution {name} is stopped",
                "A command that needs it starts it, as does `orca-fleet hosts login NAME`.",
            )
    return WslLink([program, "--distribution", name, "--exec", "sh"])


class WslLink(CommandLink):
    transport = Transport.WSL

    def shell(self) -> AbstractAsyncContextManager[Command]:
        return shell_through(self._argv, _environment())

    def no_shell(self, said: str) -> FleetError:
        return FleetError(Code.UNREACHABLE, f"wsl.exe gave no shell: {said}", "Try `wsl.exe --exec sh`.")

    async def keep_awake(self, launcher: Launcher) -> None:
        """A distribution stops soon after its last wsl.exe has. This one outlives the controller."""
        await asyncio.to_thread(
            subprocess.run,
            ["/bin/sh", "-c", '"$@" &', "sh", *self._argv, "-c", launcher("stay")],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
