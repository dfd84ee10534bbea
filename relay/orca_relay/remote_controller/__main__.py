"""A server's entry points: `VERB HOME`. They answer as the relay's do, so one installer serves both.

HOME is the folder `server` in the relay's own. It has the layout of orca_machine.bundles, and the
controller's files.
"""

import contextlib
import importlib
import json
import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

from orca_machine import bundles
from orca_machine.daemon import inheritance, lifecycle
from orca_machine.daemon.controller_location import ControllerLocation
from orca_machine.daemon.paths import HOME_VARIABLE
from orca_machine.files import atomic
from orca_proto.errors import FleetError
from orca_relay import bridge, login_session
from orca_relay.paths import RelayPaths

# The pause before a restart doubles from the first to the second while the controller keeps failing.
_PAUSE_SECONDS = (0.1, 4.0)
# A forwarded ssh-agent would work until the laptop closed, and then fail with nobody there to see it.
_OF_THE_LOGIN = ("SSH_", "ORCA_FLEET_")


def _check() -> None:
    with lifecycle.importing():
        for module in ("orca_controller.app", "orca_controller.links.ssh"):
            importlib.import_module(module)
    for folder in sys.path:
        if folder.startswith(sys.argv[2]) and (program := Path(folder, "bin/uv")).exists():
            program.chmod(0o700)
    causes = [risk[0]] if (risk := login_session.risk()) else []
    if login_session.in_slurm_step():
        causes.append("it is in the link's Slurm step, and Slurm ends a step's processes with it")
    print(json.dumps({"warnings": [f"the controller will end with the link: {each}" for each in causes]}))


def _start(seat: ControllerLocation) -> None:
    lifecycle.ensure("controller", seat.command, seat.paths, inheritance.for_controller(os.environ))


def _say_started(seat: ControllerLocation, **more: object) -> None:
    print(json.dumps({"socket": str(seat.paths.socket), **more}), flush=True)


def _take_over(seat: ControllerLocation) -> None:
    """`current` changes last, so after a failure the next dial starts the controller that worked."""
    bundle, current = Path(sys.path[0]), seat.home / "current"
    replaced = current.resolve() != bundle.resolve()
    if replaced:
        seat.stop()
    try:
        _start(seat)
    except FleetError:
        seat.stop()
        raise
    atomic.symlink(current, Path("bundles", bundle.name))
    _write_cli(seat)
    _say_started(seat, replaced=replaced)


def _write_cli(seat: ControllerLocation) -> None:
    """For `web` and the like, on the server itself."""
    boot = (
        f"import sys; sys.path[:] = {lifecycle.module_path()!a}; "
        "from orca_machine import bundles; bundles.hold(); "
        "from orca_fleet.commands.main import main; main()"
    )
    command = shlex.join(
        ["env", f"{HOME_VARIABLE}={seat.home}", sys.executable, "-I", "-S", "-X", "utf8", "-c", boot]
    )
    script = seat.home / "orca-fleet"
    atomic.write(script, os.fsencode(f'#!/bin/sh\nexec {command} "$@"\n'), mode=0o700, flush=True)


def _supervise(seat: ControllerLocation) -> None:
    inheritance.reset()
    if not lifecycle.take_lock(seat.supervisor_lock):
        return
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))  # whoever stops us stops the controller next
    pause = _PAUSE_SECONDS[0]
    while True:
        began = time.monotonic()
        with contextlib.suppress(OSError):
            lifecycle.trim(seat.paths.crash_log)
        with contextlib.suppress(OSError):  # as when the machine is out of memory
            if not subprocess.run(lifecycle.python_command("orca_controller", str(seat.home))).returncode:
                return
        lasted = time.monotonic() - began > 4 * _PAUSE_SECONDS[1]
        pause = _PAUSE_SECONDS[0] if lasted else min(pause * 2, _PAUSE_SECONDS[1])
        time.sleep(pause)


def _direct(seat: ControllerLocation) -> None:
    from orca_proto.v1.remote_pb2 import ControllerCommand

    sys.stdout.buffer.write(
        seat.perform(ControllerCommand.FromString(sys.stdin.buffer.read())).SerializeToString()
    )


def main() -> None:
    verb, home = sys.argv[1:3]
    seat = ControllerLocation(Path(home).resolve())
    bundles.hold()
    try:
        if verb in ("start", "bridge"):
            _start(seat)
            _say_started(seat)
            if verb == "bridge":
                paths = RelayPaths(seat.home.parent)
                paths.make()
                paths.socket = seat.paths.socket
                bridge.run(paths)
        elif verb == "take-over":
            _take_over(seat)
        elif verb == "check":
            _check()
        elif verb == "prune":
            bundles.prune(home, leftovers=True)
        elif verb == "direct":
            _direct(seat)
        elif verb == "launch":
            command = [
                *login_session.scope(),
                *lifecycle.python_command("orca_relay.remote_controller", "supervise", home),
            ]
            env = {name: value for name, value in os.environ.items() if not name.startswith(_OF_THE_LOGIN)}
            os.execvpe(command[0], command, env)
        elif verb == "supervise":
            _supervise(seat)
        else:
            sys.exit(f"unknown verb {verb!r}")
    except FleetError as error:
        sys.exit(f"{error.message}. {error.hint}" if error.hint else error.message)
