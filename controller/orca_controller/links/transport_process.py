"""The programs that carry a connection, such as an ssh or a ProxyCommand, and what their failures mean."""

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

# The pipe on descriptor 0 closes however the controller ends, and the whole group goes with it.
_TETHER = 'exec 3<&0; { read -r _ <&3; kill -9 0; } >/dev/null 2>&1 & exec "$@" <&1 3<&-'
_SAID_BYTES = 8 << 10
_NEW_KEY_HINT = "If that is its key, add --accept-new-host-key."
_COMPLAINTS = (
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
            ["/bin/sh", "-c", _TETHER, "sh", *argv],
            stdin=subprocess.PIPE,
            stdout=stream,
            stderr=self._errors,
            env=env,
            start_new_session=True,
        )
        self._said = ""

    @property
    def runs(self) -> bool:
        return self._process.poll() is None

    @property
    def said(self) -> str:
        """The end of what it has complained of."""
        if not self._errors.closed:
            errors = self._errors.fileno()
            start = max(0, os.fstat(errors).st_size - _SAID_BYTES)
            self._said = printable(shown(os.pread(errors, _SAID_BYTES, start))).strip()
        return self._said

    def end(self) -> str:
        assert self._process.stdin
        if not self._process.stdin.closed:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)  # the tether keeps the group's id ours
            self._process.stdin.close()
            self._process.wait()
        with self._errors if not self._errors.closed else contextlib.nullcontext():
            return self.said


def explain(what: str, said: str, login: Login) -> FleetError:
    """Why `what` gave no connection, from what an ssh in it said."""
    if NEW_KEY_QUESTION in login.unanswered:
        about = login.unanswered.partition(" Are you sure")[0]
        return FleetError(Code.HOST_KEY_UNKNOWN, f"{what} met a new host key: {about}", _NEW_KEY_HINT)
    lines = [line for line in said.splitlines() if not line.startswith(("@", "Warning: Permanently added"))]
    for complaint, code, hint in _COMPLAINTS:
        if complaint in said:
            if code == Code.AUTH_FAILED and login.unanswered:
                break
            shown_lines = lines if code == Code.HOST_KEY_CHANGED else lines[-3:]
            return FleetError(code, f"{what} failed: {' '.join(shown_lines)}", hint)
    if login.unanswered:
        return login.needed()
    return FleetError(
        Code.UNREACHABLE, f"{what} failed: {' '.join(lines[-2:]) or 'it did not answer'}", "Try it with ssh."
    )
