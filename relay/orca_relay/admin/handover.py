"""Starting a relay or a remote controller, and replacing the one that runs with this build.

Holders are not touched. `current` changes last, once the new daemon serves, and nobody else starts one
meanwhile. So wherever this process is killed, the daemon that runs or starts next is one that has worked.
"""

import contextlib
import fcntl
import socket
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path

from orca_machine import bundles
from orca_machine.daemon import lifecycle
from orca_machine.daemon.paths import DaemonPaths
from orca_machine.files import atomic
from orca_proto import VERSION
from orca_proto.errors import Code, FleetError
from orca_relay import login_session
from orca_relay.paths import RelayPaths
from orca_relay.supervisor import Supervisor

# A daemon that has been running greets at once, unless it hangs. One that is starting may take longer.
_GREETING_SECONDS = 10.0


def build() -> str:
    return bundles.own() or VERSION


@contextlib.contextmanager
def locked(paths: DaemonPaths, how: int) -> Iterator[None]:
    """An upgrade holds the lock exclusively. Whoever would start the daemon shares it."""
    paths.make()
    with (paths.runtime / "handover.lock").open("a") as lock:
        fcntl.flock(lock, how)
        yield


def start(supervisor: Supervisor) -> None:
    with locked(supervisor.paths, fcntl.LOCK_SH):
        supervisor.ensure()


def _serves(paths: DaemonPaths, seconds: float = _GREETING_SECONDS) -> bool:
    """An HTTP/2 server speaks first."""
    with socket.socket(socket.AF_UNIX) as probe, contextlib.suppress(OSError):
        probe.settimeout(seconds)
        probe.connect(str(paths.socket))
        return bool(probe.recv(1))
    return False


def _start_serving(supervisor: Supervisor) -> None:
    paths = supervisor.paths
    earlier = lifecycle.tail(paths.crash_log)
    supervisor.ensure(tries=1)
    if not _serves(paths, lifecycle.START_SECONDS):
        said = lifecycle.tail(paths.crash_log).removeprefix(earlier).strip().splitlines()[-1:]
        raise FleetError(Code.FAILED, ": ".join([f"the new {supervisor.name} does not answer", *said]))


def _check_not_started_by_batch_script(paths: RelayPaths) -> None:
    """A relay that we start in a Slurm step ends with it, and so would every job from then on."""
    if not login_session.in_slurm_step() or not lifecycle.answers(paths.socket):
        return
    import psutil

    with contextlib.suppress(psutil.Error):
        owner = lifecycle.lock_owner(paths.serving_lock)
        if owner and login_session.STEP_VARIABLE in psutil.Process(owner).environ():
            return
    raise FleetError(
        Code.FAILED,
        "its relay runs outside the link's Slurm step, and a new one would end with the link",
        "Upgrade through an allocation whose script starts no relay; later allocations then get the new one.",
    )


def relay_needs_restart(paths: RelayPaths, *, force: bool) -> bool:
    """Raises if it does, and a restart would cost its jobs their survival."""
    if not force and paths.build.exists() and paths.build.read_text() == build() and _serves(paths):
        return False
    _check_not_started_by_batch_script(paths)
    return True


def take_over(supervisor: Supervisor, needs_restart: Callable[[], bool]) -> bool:
    """Returns whether the daemon was restarted. `needs_restart` is asked under the lock."""
    name, bundle, current = supervisor.name, bundles.own(), supervisor.root / "current"
    with locked(supervisor.paths, fcntl.LOCK_EX):
        if bundle and (current / bundles.MANIFEST).exists():
            installed = bundles.manifest(str(current))[0]
            if bundles.is_newer(installed, VERSION):
                raise FleetError(Code.FAILED, f"the host has the newer {name} {installed}")
        restart = needs_restart()
        try:
            if restart:
                supervisor.stop()
                _start_serving(supervisor)
            if bundle:
                atomic.symlink(current, Path("bundles", Path(bundle).name))
            return restart
        except (FleetError, OSError) as error:
            supervisor.stop()
            failure = error
    if bundle and current.exists() and current.resolve() != Path(bundle).resolve():
        is_back = subprocess.run(["sh", current / "relay", "start"], capture_output=True).returncode == 0
        outcome = "runs again" if is_back else "does not start either"
        raise FleetError(Code.FAILED, f"{failure}; the earlier {name} {outcome}")
    raise FleetError(Code.FAILED, str(failure))
