"""Where our files and sockets live."""

import hashlib
import os
import stat
from pathlib import Path

from orca_proto.errors import Code, FleetError

HOME_VARIABLE = "ORCA_FLEET_HOME"


def fleet_home() -> Path:
    """The folder of the controller's files and the `local` host's."""
    if chosen := os.environ.get(HOME_VARIABLE):
        return Path(chosen).expanduser().resolve()
    import platformdirs

    return platformdirs.user_data_path("orca-fleet").resolve()


def private_folder(path: Path) -> Path:
    """Makes a folder that only this user can enter, and refuses one that is someone else's."""
    try:
        for folder in (*(each for each in reversed(path.parents) if not each.exists()), path):
            folder.mkdir(mode=0o700, exist_ok=True)  # `parents` would give those above the umask's mode
    except OSError as error:
        raise FleetError(
            Code.FAILED, f"cannot make the folder {path}: {error.strerror}", "Check its parent folder."
        ) from None
    found = path.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid():
        raise FleetError(Code.FAILED, f"{path} is a link, or belongs to another user", "Have it removed.")
    if found.st_mode & 0o077:
        path.chmod(0o700)
    return path


def runtime_folder(state: Path) -> Path:
    """The folder for the sockets and locks of the daemon whose files are in `state`.

    A socket's path has to fit in about 100 bytes and be on a local disk. XDG_RUNTIME_DIR goes at
    logout, and TMPDIR differs from one login to the next, so this is in /tmp.
    """
    key = hashlib.sha256(os.fsencode(state)).hexdigest()[:12]
    return Path(f"/tmp/orca-fleet-{os.getuid()}-{key}")


class DaemonPaths:
    """The files of one daemon."""

    def __init__(self, state: Path, name: str) -> None:
        self.state = state
        self.runtime = runtime_folder(state)
        self.socket = self.runtime / f"{name}.sock"
        self.lock = self.runtime / f"{name}.lock"
        self.log = state / f"{name}.log"
        # What the process itself printed: a crash before logging began, or in native code.
        self.crash_log = state / f"{name}.stderr"

    def make(self) -> None:
        private_folder(self.state)
        private_folder(self.runtime)


def controller_paths(home: Path) -> DaemonPaths:
    return DaemonPaths(home / "controller", "controller")
