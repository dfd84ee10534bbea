"""The verbs `stay` and `uninstall`. They run outside the relay, and find jobs by the holders' files."""

import contextlib
import fcntl
import os
import shutil
import time

from orca_machine import processes
from orca_machine.daemon import lifecycle
from orca_machine.files import atomic, globbing
from orca_machine.processes import Finding, Identity
from orca_proto.errors import Code, FleetError
from orca_relay.admin import autostart, handover
from orca_relay.holder.files import JobFiles, Started
from orca_relay.paths import RelayPaths
from orca_relay.supervisor import RelaySupervisor

_POLL_SECONDS = 1.0


def _running(paths: RelayPaths) -> list[Identity]:
    starts = (JobFiles(str(folder)).read_start() for folder in globbing.glob(paths.jobs, "*"))
    return [
        each
        for start in starts
        if isinstance(start, Started)
        for each in (start.holder, start.child)
        if processes.examine(each) is Finding.RUNNING
    ]


def stay(paths: RelayPaths) -> None:
    """Runs while a bridge is open or a job runs, since WSL stops a distribution that no wsl.exe is using."""
    lifecycle.stop(paths.staying_lock)
    if not lifecycle.take_lock(paths.staying_lock):
        return
    while True:
        with paths.bridge_lock.open("a") as bridges:
            fcntl.flock(bridges, fcntl.LOCK_EX)
        running = _running(paths)
        if not running:
            return
        while any(processes.examine(each) is Finding.RUNNING for each in running):
            time.sleep(_POLL_SECONDS)


def uninstall(paths: RelayPaths) -> list[str]:
    """Deletes only what we made, as the folder may be one that the user named. Returns notices."""
    root, supervisor = paths.root, RelaySupervisor(paths)
    with handover.locked(paths, fcntl.LOCK_EX):
        supervisor.stop()
        if _running(paths):
            supervisor.ensure()
            raise FleetError(Code.JOB_RUNNING, "processes of some job are still running", "Stop them first.")
        lifecycle.stop(paths.staying_lock)
        notices = list(filter(None, [autostart.of_relay(paths).disable()]))
        # Some tools, such as Go's module cache, make their folders read-only.
        for parent, names, _ in os.walk(paths.state):
            for path in (os.path.join(parent, name) for name in names):
                if not os.path.islink(path):
                    os.chmod(path, 0o700)
        shutil.rmtree(paths.state)
        shutil.rmtree(paths.runtime)
    if globbing.glob(root, "machine-*"):
        return [*notices, f"another machine shares {root}, so the install and that machine's files stay"]
    (root / "current").unlink()
    atomic.remove_leftovers(root, "current")
    for name in ("bundles", "layers"):
        # On NFS the files that this very process has open cannot go until it has ended.
        shutil.rmtree(root / name, ignore_errors=True)
    with contextlib.suppress(OSError):
        root.rmdir()
    if root.exists():
        notices.append(f"{root} stays, as it holds {', '.join(sorted(os.listdir(root))[:5])}")
    return notices
