"""A controller seen from outside: where it runs, which database it uses, and stopping it."""

import json
import subprocess
from pathlib import Path
from typing import TYPE_CHECKING

from orca_machine.daemon import lifecycle
from orca_machine.daemon.paths import controller_paths
from orca_machine.files import atomic
from orca_proto.errors import Code, FleetError

if TYPE_CHECKING:
    from orca_proto.v1.remote_pb2 import ControllerCommand, ControllerReport

SQLITE = "sqlite"


class ControllerLocation:
    def __init__(self, home: Path) -> None:
        self.home = home
        self.paths = controller_paths(home)
        # On the user's machine: the KnownHost whose controller is in use.
        self.server = self.paths.state / "server"
        # On a server: its own name and target as a host, in JSON.
        self.identity = home / "identity.json"
        self.supervisor_lock = self.paths.runtime / "supervisor.lock"
        # On a server: exists from `controller stop` to the next start, so that a reboot does not undo it.
        self.stopped = self.paths.state / "stopped"
        self.database = self.paths.state / "database.json"

    @property
    def command(self) -> list[str]:
        """Starts the daemon. On a server nobody may be there to start it again, so it is supervised."""
        if self.identity.exists():
            return lifecycle.python_command("orca_relay.remote_controller", "launch", str(self.home))
        return lifecycle.python_command("orca_controller", str(self.home))

    def chosen_database(self) -> tuple[str, str]:
        """The database's URL, with and without its secrets."""
        try:
            chosen = json.loads(self.database.read_bytes())
            return str(chosen["url"]), str(chosen["shown"])
        except FileNotFoundError:
            return SQLITE, SQLITE
        except (ValueError, LookupError, TypeError):
            raise FleetError(
                Code.FAILED, f"{self.database} is damaged", "Delete it, and choose the database again."
            ) from None

    def choose_database(self, url: str, shown: str) -> None:
        atomic.remove_leftovers(self.paths.state, self.database.name)  # one may hold an old password
        atomic.write(self.database, json.dumps({"url": url, "shown": shown}).encode(), mode=0o600, flush=True)

    def stop(self) -> None:
        lifecycle.stop(self.supervisor_lock)
        lifecycle.stop(self.paths.lock)

    def perform(self, order: "ControllerCommand") -> "ControllerReport":
        from orca_proto.v1.remote_pb2 import ControllerReport

        report = ControllerReport()
        if self.paths.runtime.exists():
            self.paths.make()  # refuses a folder that another user has put there
        if order.verb == order.STOP:
            self.stop()
            if self.identity.exists() and self.paths.state.exists():
                self.stopped.touch()
        elif order.verb == order.LOGS:
            report.log = lifecycle.logs(self.paths)
        elif order.verb == order.SET_DATABASE:
            from orca_machine.programs import whole_input

            # On stdin, as other users can read a command line.
            command = lifecycle.python_command("orca_controller.store", str(self.home))
            with whole_input(order.database.encode()) as stdin:
                done = subprocess.run(command, stdin=stdin, capture_output=True)
            if done.returncode:
                complaint = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
                raise FleetError(Code.FAILED, f"the database was not changed: {complaint}")
            report.MergeFromString(done.stdout)
        report.running = lifecycle.lock_owner(self.paths.lock) is not None
        report.database = self.chosen_database()[1]
        return report
