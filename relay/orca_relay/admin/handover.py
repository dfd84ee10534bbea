"""Starting a relay, and putting this build in the place of the one that runs. Holders are not touched.

`current` changes last, once the new relay serves, and nobody else starts a relay meanwhile. So wherever
this process is killed, what runs, or what the next dial starts, is a relay that has worked.
"""

import contextlib
import fcntl
import socket
import subprocess
from collections.abc import Iterator
from pathlib import Path

from orca_machine import bundles
from orca_machine.daemon import lifecycle
from orca_machine.files import atomic
from orca_proto import VERSION
from orca_proto.errors import Code, FleetError
from orca_relay import login_session, supervisor
from orca_relay.paths import RelayPaths

# A relay that has been running greets at once, unless it hangs. One that is starting may take longer.
_GREETING_SECONDS = 10.0


def build() -> str:
    return bundles.own() or VERSION


@contextlib.contextmanager
def locked(paths: RelayPaths, how: int) -> Iterator[None]:
    paths.make()
    with paths.handover_lock.open("a") as lock:
        fcntl.flock(lock, how)
        yield


def start(paths: RelayPaths) -> None:
    with locked(paths, fcntl.LOCK_SH):
        supervisor.ensure(paths)


def _serves(paths: RelayPaths, seconds: float = _GREETING_SECONDS) -> bool:
    """An HTTP/2 server speaks first."""
    with socket.socket(socket.AF_UNIX) as probe, contextlib.suppress(OSError):
        probe.settimeout(seconds)
        probe.connect(str(paths.socket))
        return bool(probe.recv(1))
    return False


def _start_serving(paths: RelayPaths) -> None:
    earlier = lifecycle.tail(paths.crash_log)
    supervisor.ensure(paths, tries=1)
    if not _serves(paths, lifecycle.START_SECONDS):
        said = lifecycle.tail(paths.crash_log).removeprefix(earlier).strip().splitlines()[-1:]
        raise FleetError(Code.FAILED, ": ".join(["the new relay does not answer", *said]))


def _check_not_a_batch_scripts(paths: RelayPaths) -> None:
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


def take_over(paths: RelayPaths, *, force: bool) -> bool:
    """Says whether a relay was started."""
    bundle, current = bundles.own(), paths.root / "current"
    with locked(paths, fcntl.LOCK_EX):
        if bundle and (current / bundles.MANIFEST).exists():
            installed = bundles.manifest(str(current))[0]
            if bundles.is_newer(installed, VERSION):
                raise FleetError(Code.FAILED, f"the host has the newer relay {installed}")
        stays = not force and paths.build.exists() and paths.build.read_text() == build() and _serves(paths)
        if not stays:
            _check_not_a_batch_scripts(paths)
        try:
            if not stays:
                supervisor.stop(paths)
                _start_serving(paths)
            if bundle:
                _point(current, Path(bundle))
            return not stays
        except (FleetError, OSError) as error:
            supervisor.stop(paths)
            failure = error
    if bundle and current.exists() and current.resolve() != Path(bundle).resolve():
        back = subprocess.run(["sh", current / "relay", "start"], capture_output=True).returncode == 0
        outcome = "the earlier relay runs again" if back else "the earlier relay does not start either"
        raise FleetError(Code.FAILED, f"{failure}; {outcome}")
    raise FleetError(Code.FAILED, str(failure))


def _point(current: Path, bundle: Path) -> None:
    atomic.symlink(current, Path("bundles", bundle.name))
