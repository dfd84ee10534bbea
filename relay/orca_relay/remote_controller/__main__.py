"""A remote controller's entry points: `VERB HOME`. They answer like the relay's, and share its installer.

HOME is the folder `server` inside the relay's. It has the layout of orca_machine.bundles, and the
controller's files.
"""

import contextlib
import importlib
import json
import os
import sys
from pathlib import Path

from orca_machine import bundles
from orca_machine.daemon import inheritance, lifecycle
from orca_machine.daemon.controller_location import ControllerLocation
from orca_machine.daemon.paths import HOME_VARIABLE
from orca_proto.errors import FleetError
from orca_relay import login_session
from orca_relay.admin import handover, job_cli
from orca_relay.admin.autostart import Autostart
from orca_relay.link import bridge
from orca_relay.paths import RelayPaths
from orca_relay.supervisor import Supervisor

# A forwarded ssh-agent would work until the laptop closed, and then fail with nobody there to see it.
_LOGIN_VARIABLE_PREFIXES = ("SSH_", "ORCA_FLEET_")


class ControllerSupervisor(Supervisor):
    """Also restarts a controller that has never served, as its database may be about to come back."""

    name = "controller"
    longest_pause = 4.0

    def __init__(self, location: ControllerLocation) -> None:
        super().__init__(location.home, location.paths, location.supervisor_lock, location.paths.lock)
        self._location = location

    def ensure(self, tries: int = 3) -> None:
        env = inheritance.for_controller(os.environ)
        lifecycle.ensure(self.name, self._location.command, self.paths, env, tries)

    def daemon_command(self) -> list[str]:
        return lifecycle.python_command("orca_controller", str(self.root))

    def is_installed(self) -> bool:
        return self._location.identity.exists()

    def note_crash(self, status: int) -> None:
        """Adds no line, as the crash log's last one is shown as the reason why it did not start."""
        with contextlib.suppress(OSError):
            lifecycle.trim(self.paths.crash_log)


def _check(home: str) -> None:
    with lifecycle.importing():
        for module in ("orca_controller.app", "orca_controller.links.ssh"):
            importlib.import_module(module)
    for folder in sys.path:
        if folder.startswith(home) and (program := Path(folder, "bin/uv")).exists():
            program.chmod(0o700)
    causes = [risk[0]] if (risk := login_session.risk()) else []
    if login_session.in_slurm_step():
        causes.append("it is in the link's Slurm step, and Slurm ends a step's processes with it")
    print(json.dumps({"warnings": [f"the controller will end with the link: {each}" for each in causes]}))


def _say_started(supervisor: Supervisor, **more: object) -> None:
    print(json.dumps({"socket": str(supervisor.paths.socket), **more}), flush=True)


def _serves_this_build(supervisor: Supervisor) -> bool:
    """A daemon's last argument is the path from which it imports."""
    import psutil

    owner = lifecycle.lock_owner(supervisor.daemon_lock)
    if owner and lifecycle.answers(supervisor.paths.socket):
        with contextlib.suppress(psutil.Error):
            return psutil.Process(owner).cmdline()[-1:] == supervisor.daemon_command()[-1:]
    return False


def _take_over(supervisor: Supervisor) -> None:
    home = supervisor.root
    replaced = (home / "current").resolve() != Path(sys.path[0]).resolve()
    # A client that redials may start version 0.1 again in the gap, as that takes no lock. After the first
    # round, `current` is this build, and so the second cannot be overtaken.
    for _ in range(2):
        handover.take_over(supervisor, lambda: not _serves_this_build(supervisor))
    # For `web` and the like, on the server itself.
    job_cli.write_script(home / "orca-fleet", ["env", f"{HOME_VARIABLE}={home}"], flush=True)
    _say_started(supervisor, replaced=replaced)


def _launch(home: str) -> None:
    """Becomes the supervisor, outside the login's session and without its variables."""
    supervise = lifecycle.python_command("orca_relay.remote_controller", "supervise", home)
    command = [*login_session.scope(), *supervise]
    env = {name: value for name, value in os.environ.items() if not name.startswith(_LOGIN_VARIABLE_PREFIXES)}
    os.execvpe(command[0], command, env)


def _direct(location: ControllerLocation) -> None:
    from orca_proto.v1.remote_pb2 import ControllerCommand

    report = location.perform(ControllerCommand.FromString(sys.stdin.buffer.read()))
    sys.stdout.buffer.write(report.SerializeToString())


def _set_autostart(autostart: Autostart, *, enabled: bool) -> None:
    try:
        said = autostart.set(enabled=enabled)
    except FleetError as error:
        said = f"{error.message}. {error.hint}"
    print(json.dumps({"warnings": [said] if said else []}))


def main() -> None:
    verb, home = sys.argv[1:3]
    location = ControllerLocation(Path(home).resolve())
    supervisor = ControllerSupervisor(location)
    autostart = Autostart("controller", location.home, location.paths.state)
    bundles.hold()
    try:
        if verb in ("start", "bridge"):
            handover.start(supervisor)
            _say_started(supervisor)
            if verb == "bridge":
                paths = RelayPaths(location.home.parent)
                paths.make()
                paths.socket = location.paths.socket
                bridge.run(paths)
        elif verb == "boot":
            if autostart.prepare_boot() and not location.stopped.exists():
                handover.start(supervisor)
        elif verb in ("autostart", "no-autostart"):
            _set_autostart(autostart, enabled=verb == "autostart")
        elif verb == "take-over":
            _take_over(supervisor)
        elif verb == "check":
            _check(home)
        elif verb == "prune":
            bundles.prune(home, leftovers=True)
        elif verb == "direct":
            _direct(location)
        elif verb == "launch":
            _launch(home)
        elif verb == "supervise":
            location.stopped.unlink(missing_ok=True)
            supervisor.run()
        else:
            sys.exit(f"unknown verb {verb!r}")
    except FleetError as error:
        sys.exit(f"{error.message}. {error.hint}" if error.hint else error.message)
