"""Starting a relay or a remote controller when its machine boots, with no root.

A systemd user unit is used if the user can have linger, and otherwise a line in the user's crontab. Both run
the verb `boot` of whichever build is current. It starts the daemon only if the daemon's own folder has the
note that `enable` leaves, so an entry in a home that machines share does nothing on the others.
"""

import hashlib
import os
import re
import shlex
import subprocess
import sys
from enum import StrEnum
from pathlib import Path

import msgspec

from orca_machine import checks
from orca_machine.files import atomic, disk
from orca_machine.programs import Finished, whole_input
from orca_proto.errors import Code, FleetError
from orca_proto.v1.host_admin_pb2 import Check
from orca_relay.paths import RelayPaths

# These tools answer at once, or hang because their bus does.
_TOOL_SECONDS = 20.0
# cron and systemd set these otherwise than a login does.
_LOGIN_VARIABLES = ("PATH", "SHELL", "USER", "LANG", "LC_ALL", "LC_CTYPE")
# From the crons that descend from Vixie's, and from BusyBox.
_NO_CRONTAB = re.compile(rb"no crontab for|can't open .*No such file")
_UNIT = """[Unit]
Description=The orca-fleet {name}

[Service]
Type=oneshot
RemainAfterExit=yes
Delegate=yes
ExecStart=/bin/sh {launcher} boot

[Install]
WantedBy=default.target
"""


class Method(StrEnum):
    SYSTEMD = "systemd"
    CRON = "cron"


class _Note(msgspec.Struct):
    method: Method
    env: dict[str, bytes]


def _run(*argv: str, data: bytes = b"") -> Finished:
    env = {"XDG_RUNTIME_DIR": f"/run/user/{os.getuid()}", **os.environ, "LC_ALL": "C"}
    try:
        with whole_input(data) as stdin:
            done = subprocess.run(argv, stdin=stdin, capture_output=True, env=env, timeout=_TOOL_SECONDS)
    except FileNotFoundError:
        return Finished(127, b"", f"there is no {argv[0]}".encode())
    except (OSError, subprocess.TimeoutExpired) as error:
        return Finished(126, b"", os.fsencode(str(error)))
    return Finished(done.returncode, done.stdout, done.stderr)


def _check(finished: Finished) -> None:
    if finished.status:
        raise FleetError(Code.FAILED, finished.complaint.partition("\n")[0])


def _lingers() -> bool:
    answer = _run("loginctl", "show-user", str(os.getuid()), "--property=Linger")
    return answer.output.strip() == b"Linger=yes"


def _cron_runs() -> bool:
    """launchd starts cron when there is a crontab. Without pgrep there is no telling."""
    return sys.platform == "darwin" or _run("pgrep", "-x", "f?crond?").status != 1


def _read_crontab() -> list[bytes]:
    """Any other failure must not pass for an empty table, which we would then write over the user's."""
    listed = _run("crontab", "-l")
    if listed.status and _NO_CRONTAB.search(listed.errors):
        return []
    _check(listed)
    return listed.output.removesuffix(b"\n").split(b"\n") if listed.output else []


def systemd_word(path: Path) -> str:
    """systemd undoes backslashes, and then expands % and $."""
    doubled = re.sub(rb"[%$]", rb"\g<0>\g<0>", bytes(path))
    return re.sub(rb"[^\w/.%$-]", lambda found: b"\\x%02x" % found[0][0], doubled).decode()


def of_relay(paths: RelayPaths) -> "Autostart":
    return Autostart("relay", paths.root, paths.state)


class Autostart:
    def __init__(self, name: str, root: Path, state: Path) -> None:
        """`root` is the folder that the daemon is installed in, and `state` has its files."""
        self._name = name
        self._launcher = root / "current/relay"
        self._note = state / "autostart.json"
        self._label = f"orca-fleet-{name}-{hashlib.sha256(bytes(state)).hexdigest()[:8]}"
        self._unit = state / f"{self._label}.service"

    def prepare_boot(self) -> bool:
        """Returns whether the daemon is to start. If so, gives this process the variables of a login."""
        if note := self._read_note():
            os.environ.update({name: os.fsdecode(value) for name, value in note.env.items()})
        return note is not None

    def enable(self) -> str:
        """Returns what it has done, if anything. Raises if the machine offers no way."""
        note = self._read_note()
        if note and not self._fault(note.method):
            return ""
        self.disable()
        try:
            method, done = Method.SYSTEMD, self._enable_unit()
        except FleetError as no_unit:
            try:
                method, done = Method.CRON, self._add_to_crontab()
            except FleetError as no_cron:
                raise FleetError(
                    Code.UNSUPPORTED_HOST,
                    f"its {self._name} cannot be made to start at boot "
                    f"(systemd: {no_unit.message}; cron: {no_cron.message})",
                    f"Have something there run `{shlex.quote(str(self._launcher))} start` at boot. "
                    "Otherwise work goes on after a reboot only once you connect.",
                ) from None
        env = {name: os.fsencode(os.environ[name]) for name in _LOGIN_VARIABLES if name in os.environ}
        atomic.write(self._note, msgspec.json.encode(_Note(method, env)), flush=True)
        disk.flush_file_system(self._note)  # or a power cut soon after would lose the files that it starts
        return f"its {self._name} now starts at boot, by {done}"

    def disable(self) -> str:
        """Returns what it has done, if anything. Linger stays on, as running jobs may depend on it."""
        note = self._read_note()
        if note is None:
            return ""
        self._note.unlink()
        try:
            if note.method is Method.SYSTEMD:
                _check(_run("systemctl", "--user", "disable", self._unit.name))
                self._unit.unlink(missing_ok=True)
            else:
                self._write_crontab([])
        except FleetError as error:
            return f"{self._entry(note.method)} starts nothing now, but is still there: {error.message}"
        return f"{self._entry(note.method)} is removed, so its {self._name} no longer starts at boot"

    def set(self, *, enabled: bool) -> str:
        return self.enable() if enabled else self.disable()

    def examine(self) -> Check:
        note, fix = self._read_note(), "Run `orca-fleet hosts set NAME --autostart`."
        if note is None:
            return checks.warning("autostart", f"nothing starts the {self._name} at boot", fix)
        if fault := self._fault(note.method):
            return checks.warning("autostart", f"the {self._name} will not start at boot: {fault}", fix)
        return checks.ok("autostart", f"the {self._name} starts at boot, by {self._entry(note.method)}")

    def _read_note(self) -> _Note | None:
        try:
            return msgspec.json.decode(self._note.read_bytes(), type=_Note)
        except (FileNotFoundError, msgspec.DecodeError):
            return None

    def _entry(self, method: Method) -> str:
        if method is Method.SYSTEMD:
            return f"the systemd user unit {self._unit.name}"
        return f"the line {self._label} in the crontab"

    def _fault(self, method: Method) -> str:
        if method is Method.SYSTEMD:
            if _run("systemctl", "--user", "is-enabled", self._unit.name).output.strip() != b"enabled":
                return f"{self._entry(method)} is not enabled"
            return "" if _lingers() else "linger has been turned off"
        if self._cron_line() not in _run("crontab", "-l").output.split(b"\n"):
            return f"{self._entry(method)} is gone"
        return "" if _cron_runs() else "cron is not running"

    def _enable_unit(self) -> str:
        if _run("systemctl", "--user", "show-environment").status:
            raise FleetError(Code.FAILED, "it runs no manager for this user")
        lingered = _lingers()
        if not lingered:
            _check(_run("loginctl", "--no-ask-password", "enable-linger", str(os.getuid())))
        unit = _UNIT.format(name=self._name, launcher=systemd_word(self._launcher))
        atomic.write(self._unit, unit.encode(), flush=True)
        # Given a path, it links the unit into the folder that the user's manager reads.
        _check(_run("systemctl", "--user", "enable", str(self._unit)))
        return self._entry(Method.SYSTEMD) + ("" if lingered else "; linger has been turned on for it")

    def _cron_line(self) -> bytes:
        """cron takes a bare % for a line break. Not every cron removes the backslash, so it is not quoted.

        There is no redirection, as the user's lines may have set SHELL to csh. `boot` prints only errors.
        """
        launcher = r"\%".join(map(shlex.quote, str(self._launcher).split("%")))
        return os.fsencode(f"@reboot /bin/sh {launcher} boot # {self._label}")

    def _add_to_crontab(self) -> str:
        if b"\n" in self._cron_line():
            raise FleetError(Code.FAILED, "the folder's name has a line break")
        if not _cron_runs():
            raise FleetError(Code.FAILED, "it is not running")
        self._write_crontab([self._cron_line()])
        return self._entry(Method.CRON)

    def _write_crontab(self, ours: list[bytes]) -> None:
        before = _read_crontab()
        lines = [line for line in before if not line.endswith(f"# {self._label}".encode())] + ours
        if lines != before:
            _check(_run("crontab", "-", data=b"".join(line + b"\n" for line in lines)))
