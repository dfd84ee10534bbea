"""A host: OpenSSH's sshd as the current user, with a home of its own and a Python without our libraries."""

import getpass
import os
import shlex
import shutil
import socket
import subprocess
import sys
import venv
from pathlib import Path

from tests.lab import system
from tests.lab.proxy import Proxy
from tests.lab.waiting import eventually

SSHD = system.find("sshd")
USER = getpass.getuser()
SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"


def new_key(path, kind="ed25519", passphrase=""):
    for old in (path, Path(f"{path}.pub")):
        old.unlink(missing_ok=True)
    subprocess.run(["ssh-keygen", "-q", "-t", kind, "-N", passphrase, "-C", "", "-f", path], check=True)
    return Path(f"{path}.pub").read_text()


def with_mounts(*mounts):
    """A prefix for a command: it runs with these `mount` arguments applied, in a namespace of its own."""
    as_user = [] if os.geteuid() == 0 else ["--map-current-user", "--keep-caps"]
    script = "".join(f"mount {shlex.join(map(str, mount))} && " for mount in mounts) + 'exec "$@"'
    return ["unshare", "--mount", *as_user, "sh", "-c", script, "sh"]


class SshHost:
    def __init__(self, folder, name, authorized, options=(), prefix=(), shell=None, python=None, home=None):
        """`shell` is the account's login shell, and `python` the folder of the only Python on its PATH."""
        assert SSHD, "sshd is not installed. tests/run names all that is missing."
        self.name = name
        self.is_usual = not python
        self.folder = folder
        self.home = home or folder / "home"
        self.bin = folder / "python" / "bin"
        self.key = folder / "host_key"
        self.authorized_keys = folder / "authorized_keys"
        self.crontab = folder / "crontab"
        self.options = list(options)
        self.path = f"{self.bin}:{SYSTEM_PATH}"
        self.prefix = list(prefix)
        folder.mkdir(parents=True, exist_ok=True)
        self.home.mkdir(parents=True, exist_ok=True)
        self.shell = shutil.which(shell) if shell else "/bin/bash"
        if python:
            self._only_python(python)
        else:
            venv.create(folder / "python", symlinks=True)
            for link in self.bin.glob("python*"):  # not to one another, as a lab may replace one
                link.unlink()
                link.symlink_to(os.path.realpath(sys.executable))
        self._stand_in_for_boot()
        if shell:
            self._log_in_to_shell()
        (self.home / ".profile").write_text(f"PATH={shlex.quote(self.path)}\n. ~/.bashrc\n")
        (self.home / ".bashrc").touch()
        self.authorized_keys.write_text(authorized)
        self.public_key = new_key(self.key)
        self.process = None
        self.port = self.start()
        self.link = Proxy(self.port)

    def start(self):
        if os.geteuid() == 0:
            os.makedirs("/run/sshd", exist_ok=True)  # sshd insists on it, but only as root
        while True:
            with socket.create_server(("127.0.0.1", 0)) as free:
                port = free.getsockname()[1]
            if self._listen(port):
                return port

    def restart(self):
        self.stop()
        self.link.target = self.port = self.start()
        self.link.cut()
        self.link.restore()

    def stop(self):
        self.process.terminate()
        self.process.wait()

    def tool(self, name, script):
        """Puts a program of the test's own first on the host's PATH."""
        (self.bin / name).unlink(missing_ok=True)  # it may be a link to the machine's own
        (self.bin / name).write_text(f"#!/bin/sh\n{script}\n")
        (self.bin / name).chmod(0o755)

    def inside(self, path):
        """A path as the host sees it, mounts and all."""
        return Path(f"/proc/{self.process.pid}/root{path}")

    @property
    def root(self):
        return self.home / ".orca-fleet"

    @property
    def state(self):
        return next(self.root.glob("machine-*"))

    def _stand_in_for_boot(self):
        """`hosts add` must reach neither this machine's systemd nor its user's crontab."""
        table = shlex.quote(str(self.crontab))
        self.tool("systemctl", "exit 1")
        self.tool("pgrep", f'case "$*" in *crond*) exit;; esac; exec {shutil.which("pgrep")} "$@"')
        self.tool(
            "crontab",
            f'[ "$1" = - ] && exec cat >{table}; [ -e {table} ] && exec cat {table}\n'
            'echo "no crontab for $USER" >&2; exit 1',
        )

    def _only_python(self, python):
        self.bin.mkdir(parents=True)
        self.path = str(self.bin)
        (self.bin / "python3").symlink_to(python / "bin/python3")
        for program in Path("/usr/bin").iterdir():
            if not program.name.startswith("python"):
                (self.bin / program.name).symlink_to(program)

    def _log_in_to_shell(self):
        others = [each for each in Path("/etc/passwd").read_text().splitlines() if each.split(":")[0] != USER]
        ours = f"{USER}:x:{os.getuid()}:{os.getgid()}::{self.home}:{self.shell}"
        (self.folder / "passwd").write_text("\n".join([ours, *others, ""]))
        self.prefix += with_mounts(("--bind", self.folder / "passwd", "/etc/passwd"))

    def _listen(self, port):
        config, log = self.folder / "sshd_config", self.folder / "sshd.log"
        lines = [
            *self.options,
            f"ListenAddress 127.0.0.1:{port}",
            f"HostKey {self.key}",
            f"AuthorizedKeysFile {self.authorized_keys}",
            f'SetEnv "HOME={self.home}" "PATH={self.path}" SHELL={self.shell} LANG=C.UTF-8',
            *(
                "PidFile none",
                "UsePAM no",
                "StrictModes no",
                "PermitUserRC no",
                "PrintMotd no",
                "PrintLastLog no",
            ),
            *("PasswordAuthentication no", "KbdInteractiveAuthentication no"),
        ]
        config.write_text("\n".join(lines) + "\n")
        log.write_text("")
        self.process = subprocess.Popen(
            [*self.prefix, SSHD, "-D", "-f", config, "-E", log],
            stdin=subprocess.DEVNULL,
            stderr=sys.stderr,
            env={"PATH": SYSTEM_PATH},
        )
        eventually(
            lambda: "Server listening" in log.read_text() or self.process.poll() is not None, "sshd's start"
        )
        assert self.process.poll() is None or "Address already in use" in log.read_text(), log.read_text()
        return self.process.poll() is None
