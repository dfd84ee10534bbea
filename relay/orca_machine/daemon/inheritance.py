"""Resetting what a daemon inherits from the process that happened to start it.

`lifecycle.spawn` has given it a session, a folder and descriptors of its own already. A hard limit or a
priority that has been lowered cannot be raised again without root.
"""

import contextlib
import fnmatch
import os
import resource
import signal
import tempfile
from collections.abc import Mapping

# Set for the `local` relay, whose environment is not that of a login.
NO_LOGIN_VARIABLE = "ORCA_FLEET_NO_LOGIN"
# What a login has before its start-up files.
LOGIN_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_LOGIN_UMASK = 0o022
# None is as high as the hard limit allows.
_SOFT_LIMITS = {
    resource.RLIMIT_AS: None,
    resource.RLIMIT_CPU: None,
    resource.RLIMIT_DATA: None,
    resource.RLIMIT_FSIZE: None,
    resource.RLIMIT_NPROC: None,
    resource.RLIMIT_CORE: 0,
    resource.RLIMIT_NOFILE: 1024,
    resource.RLIMIT_STACK: 8 << 20,
}
# These would change the controller's own work. The rest stay, for proxy commands, `exec:` hosts and uv.
# With a job's variables, the controller would be taken for one of that job's processes.
_NOT_THE_CONTROLLERS = (
    *("GIT_*", "TMPDIR", "TEMP", "TMP", "PWD", "OLDPWD", "VIRTUAL_ENV"),
    *("GRPC_*", "PROTOCOL_BUFFERS_*", "ORCA_FLEET_JOB*"),
)


def for_controller(env: Mapping[str, str]) -> dict[str, str]:
    dropped = {name for pattern in _NOT_THE_CONTROLLERS for name in fnmatch.filter(env, pattern)}
    return {name: value for name, value in env.items() if name not in dropped}


def reset() -> None:
    """For every daemon. Its children would inherit any signal that is ignored or blocked."""
    # Python ignores the last two for itself, and `subprocess` restores them.
    for number in signal.valid_signals() - {signal.SIGPIPE, signal.SIGXFSZ}:
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    tempfile.tempdir = "/tmp"  # as for its sockets: TMPDIR may go with the login


def reset_shell_settings() -> None:
    """For a daemon that any shell may start. On a host, these are the login's, and jobs should have them."""
    os.umask(_LOGIN_UMASK)
    for limit, wanted in _SOFT_LIMITS.items():
        hard = resource.getrlimit(limit)[1]
        soft = hard
        if wanted is not None and (hard == resource.RLIM_INFINITY or wanted < hard):
            soft = wanted
        with contextlib.suppress(ValueError, OSError):  # macOS has caps of its own below some hard limits
            resource.setrlimit(limit, (soft, hard))
