"""Trusting a host's key as OpenSSH does, from the same known_hosts files. A changed key is never accepted."""

import base64
import contextlib
import hmac
import os
import shlex
from pathlib import Path

import asyncssh
from asyncssh.public_key import get_default_certificate_algs, get_default_public_key_algs

from orca_controller.links.login import Login
from orca_controller.links.ssh_config import SshConfig
from orca_proto.errors import Code, FleetError


def _load(path: Path) -> asyncssh.SSHKnownHosts:
    known = asyncssh.SSHKnownHosts()
    with contextlib.suppress(OSError):  # like ssh, pass over a file that is missing
        for line in path.read_text(errors="replace").splitlines():
            with contextlib.suppress(ValueError):  # and a line that makes no sense
                known.load(line)
    return known


class HostKeys(asyncssh.SSHClient):
    """Checks the host's key for one connection. The constructor reads files."""

    def __init__(self, config: SshConfig, login: Login) -> None:
        self.refusal: FleetError | None = None
        self.revoked: list[asyncssh.SSHKey] = []
        self.trusted: list[asyncssh.SSHKey] = []
        self._authorities: list[asyncssh.SSHKey] = []
        self._config = config
        self._login = login
        self._name = f"[{config.key_name}]:{config.key_port}" if config.key_port else config.key_name
        self._accepted: asyncssh.SSHKey | None = None
        self._source = Path()
        for path in config.user_known_hosts + config.global_known_hosts:
            matches = _load(path).match(config.key_name, "", config.key_port)
            if matches[0] and not self.trusted:
                self._source = path
            self.trusted += matches[0]
            self._authorities += matches[1]
            self.revoked += matches[2]

    def algorithms(self) -> list[str]:
        """Those of the known keys first, then all others, so that a key of a new type is seen too."""
        usable = get_default_public_key_algs()
        known = [algorithm for key in self.trusted for algorithm in key.sig_algorithms if algorithm in usable]
        certificates = get_default_certificate_algs() if self._authorities else []
        return [algorithm.decode() for algorithm in dict.fromkeys([*certificates, *known, *usable])]

    def validate_host_public_key(self, host: str, addr: str, port: int, key: asyncssh.SSHKey) -> bool:
        """Always called, as asyncssh is given no trusted keys: it would then negotiate only their types."""
        if key in self.trusted or key == self._accepted:
            return True
        offered = key.get_fingerprint()
        policy = self._config.strict_host_keys
        if self.trusted:
            self.refusal = FleetError(
                Code.HOST_KEY_CHANGED,
                f"the host key of {self._name} has changed: it is now {offered}, and {self._source} has "
                + ", ".join(known.get_fingerprint() for known in self.trusted),
                "Someone may be intercepting the connection. "
                "If you know why the key changed, remove the old one: "
                f"{shlex.join(['ssh-keygen', '-R', self._name, '-f', str(self._source)])}",
            )
        elif (
            self._login.any_new_key or self._login.fingerprint == offered or policy in ("accept-new", "false")
        ):
            self._accepted = key
        else:
            self.refusal = FleetError(
                Code.HOST_KEY_UNKNOWN,
                f"{self._name} is not a known host; its {key.get_algorithm()} key is {offered}",
                "If that is its key, add --accept-new-host-key.",
                fingerprint=offered if policy == "ask" else "",
            )
        return self.refusal is None

    def validate_host_ca_key(self, host: str, addr: str, port: int, key: asyncssh.SSHKey) -> bool:
        return key in self._authorities

    def remember(self) -> None:
        """Adds a newly accepted key to the user's known_hosts."""
        if not self._accepted or not self._config.user_known_hosts:
            return
        name = self._name.encode()
        if self._config.hash_known_hosts:
            salt = os.urandom(20)
            name = b"|1|%s|%s" % (base64.b64encode(salt), base64.b64encode(hmac.digest(salt, name, "sha1")))
        path = self._config.user_known_hosts[0]
        try:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            line = name + b" " + self._accepted.export_public_key()
            if path.is_file() and path.read_bytes()[-1:] not in (b"", b"\n"):
                line = b"\n" + line
            with path.open("ab") as file:
                file.write(line)
        except OSError as error:
            raise FleetError(
                Code.FAILED,
                f"the host key cannot be added to {path}: {error.strerror}",
                "Make that file writable.",
            ) from None
