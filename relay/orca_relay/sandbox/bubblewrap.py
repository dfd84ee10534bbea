"""bubblewrap's command, and whether it works on this host."""

import os
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path

from orca_machine import programs
from orca_machine.files.atomic import write_if_changed
from orca_proto.errors import Code, FleetError
from orca_relay.paths import RelayPaths
from orca_relay.sandbox import system_calls

# --unshare-all would go on without a user namespace if it could make none.
_ISOLATION = ("--unshare-all", "--unshare-user", "--cap-drop", "ALL", "--seccomp", "9")
_INSTALL = "Install it there: `sudo apt-get install bubblewrap`, or `sudo dnf install bubblewrap`."
# A setting under /proc/sys, the value with which it bars the sandbox, and what root can do about that.
_BARS = (
    (
        "kernel/apparmor_restrict_unprivileged_userns",
        "1",
        "AppArmor bars it, as on Ubuntu 24.04. Run `sudo apt-get install apparmor-profiles`, "
        "`sudo cp /usr/share/apparmor/extra-profiles/bwrap-userns-restrict /etc/apparmor.d/` and "
        "`sudo apparmor_parser -r /etc/apparmor.d/bwrap-userns-restrict`.",
    ),
    ("kernel/unprivileged_userns_clone", "0", "Run `sudo sysctl kernel.unprivileged_userns_clone=1`."),
    ("user/max_user_namespaces", "0", "Run `sudo sysctl user.max_user_namespaces=10000`."),
)
_OTHERWISE = "It needs user namespaces, which a container has only if it was started with --privileged."


def command(paths: RelayPaths, login: Mapping[str, str]) -> list[str]:
    """Blocks. The start of it, to which the mounts and the program are added."""
    if sys.platform != "linux":
        raise FleetError(
            Code.FAILED, "there is no sandbox on a Mac yet", "Choose a Linux host, or add --no-sandbox."
        )
    folders = ["/usr/bin", *filter(os.path.isabs, os.get_exec_path(login))]
    if not (program := shutil.which("bwrap", path=":".join(folders))):
        raise FleetError(Code.FAILED, "a sandbox needs bubblewrap, which is not installed", _INSTALL)
    rules = paths.state / "seccomp"
    write_if_changed(rules, system_calls.program())
    return ["/bin/sh", "-c", 'exec "$@" 9<"$0"', str(rules), program, *_ISOLATION]


def fix(settings: Path = Path("/proc/sys")) -> str:
    for name, value, what_to_do in _BARS:
        if (settings / name).exists() and (settings / name).read_text().strip() == value:
            return what_to_do
    return _OTHERWISE


async def try_it(paths: RelayPaths, login: Mapping[str, str]) -> None:
    """Raises, with the fix, unless a sandbox can be made."""
    mounts = ("--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev")
    answer = await programs.query([*command(paths, login), *mounts, "--as-pid-1", "/bin/sh", "-c", ":"], {})
    if not answer or answer.status:
        raise FleetError(Code.FAILED, f"no sandbox can be made: {answer and answer.complaint}", fix())
