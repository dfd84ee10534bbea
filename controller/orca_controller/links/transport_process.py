"""Subprocesses that provide a connection, such as an ssh or a ProxyCommand, and what their failures mean."""

import contextlib
import os
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence

from orca_controller.links.askpass import NEW_KEY_QUESTION
from orca_controller.links.login import Login
from orca_proto.errors import Code, FleetError
from orca_proto.names import printable, shown

# However the controller ends, the pipe on descriptor 0 closes, and a watcher then kills the process group.
_DIE_WITH_CONTROLLER = 'exec 3<&0; { read -r _ <&3; kill -9 0; } >/dev/null 2>&1 & exec "$@" <&1 3<&-'
_STDERR_BYTES = 8 << 10
_NEW_KEY_HINT = "If that is its key, add --accept-new-host-key."
_SSH_ERRORS = (
    (
        "HOST IDENTIFICATION HAS CHANGED",
        Code.HOST_KEY_CHANGED,
        "Someone may be intercepting the connection. If you know why the key changed, remove the old one.",
    ),
    ("Host key verification failed", Code.HOST_KEY_UNKNOWN, _NEW_KEY_HINT),
    ("Permission denied (", Code.AUTH_FAILED, "Check the user name, the key and the password."),
    ("Too many authentication failures", Code.AUTH_FAILED, "Name the key with --identity."),
    ("Unable to negotiate", Code.UNSUPPORTED_HOST, "Allow one of its algorithms in your ssh config."),
)


class TransportProcess:
    """`stream` is its input and its output."""

    def __init__(self, argv: Sequence[str], env: Mapping[str, str], stream: int = subprocess.DEVNULL) -> None:
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        self._process = subprocess.Popen(
            ["/bin/sh", "-c", _DIE_WITH_CONTROLLER, "sh", *argv],
            stdin=subprocess.PIPE,
            stdout=stream,
            stderr=self._errors,
            env=env,
            start_new_session=True,
        )
        self._stderr = ""

    @property
    def runs(self) -> bool:
        return self._process.poll() is None

    @property
    def stderr(self) -> str:
        """The end of its standard error."""
        if not self._errors.closed:
            errors = self._errors.fileno()
            start = max(0, os.fstat(errors).st_size - _STDERR_BYTES)
            self._stderr = printable(shown(os.pread(errors, _STDERR_BYTES, start))).strip()
        return self._stderr

    def end(self) -> str:
        assert self._process.stdin
        if not self._process.stdin.closed:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)  # the watcher keeps the group's id ours
            self._process.stdin.close()
            self._process.wait()
        stderr = self.stderr
        self._errors.close()
        return stderr


def explain(what: str, stderr: str, login: Login) -> FleetError:
    """Why `what` gave no connection. OpenSSH tells its failures apart only in the text of its errors."""
    if NEW_KEY_QUESTION in login.unanswered:
        about = login.unanswered.partition(" Are you sure")[0]
        return FleetError(Code.HOST_KEY_UNKNOWN, f"{what} met a new host key: {about}", _NEW_KEY_HINT)
    lines = [line for line in stderr.splitlines() if not line.startswith(("@", "Warning: Permanently added"))]
    for text, code, hint in _SSH_ERRORS:
        if text in stderr:
            if code == Code.AUTH_FAILED and login.unanswered:
                break
            shown_lines = lines if code == Code.HOST_KEY_CHANGED else lines[-3:]
            return FleetError(code, f"{what} failed: {' '.join(shown_lines)}", hint)
    if login.unanswered:
        return login.interaction_needed()
    return FleetError(
        Code.UNREACHABLE, f"{what} failed: {' '.join(lines[-2:]) or 'it did not answer'}", "Try it with ssh."
    )
