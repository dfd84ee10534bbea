"""A stand-in for wsl.exe, from Microsoft's documentation of its commands and the source of its client.

It has one distribution, Ubuntu: a pid namespace that `--exec` starts. `time_passes` stands for the idle
time-out, after which WSL stops a distribution that no wsl.exe is using.
"""

import contextlib
import fcntl
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

_INIT = "mount -t tmpfs none /run && mkdir /run/WSL && touch ready && while :; do sleep 1000; done"


def _init(folder):
    """The pid of the distribution's first process, while it runs."""
    try:
        pid = int((folder / "init").read_text())
        return None if Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] == "Z" else pid
    except (FileNotFoundError, ProcessLookupError):
        return None


def _start(folder):
    (folder / "ready").unlink(missing_ok=True)
    as_user = [] if os.geteuid() == 0 else ["--map-current-user", "--keep-caps"]
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    outer = subprocess.Popen(
        ["unshare", "--pid", "--fork", "--mount-proc", *as_user, "sh", "-c", _INIT],
        cwd=folder,
        start_new_session=True,
        **quiet,
    )
    while not (folder / "ready").exists():
        assert outer.poll() is None
        time.sleep(0.01)
    (folder / "init.new").write_text(Path(f"/proc/{outer.pid}/task/{outer.pid}/children").read_text())
    (folder / "init.new").replace(folder / "init")


def _say(text):
    """Only what WSLENV names reaches a Windows program. On that side this user has set WSL_UTF8=1."""
    shared = [each.partition("/")[0] for each in os.environ.get("WSLENV", "").split(":")]
    is_utf8 = (os.environ.get("WSL_UTF8") if "WSL_UTF8" in shared else "1") == "1"
    sys.stdout.buffer.write(text.replace("\n", "\r\n").encode("utf-8" if is_utf8 else "utf-16-le"))


def main(folder, *arguments):
    match arguments:
        case ("--list", "--quiet"):
            _say("Ubuntu\ndocker-desktop\n")
        case ("--list", "--quiet", "--running"):
            _say("Ubuntu\n" if _init(folder) else "")
        case ("--distribution", name, "--exec", *command) if name.lower() == "ubuntu":
            with (folder / "clients").open("a") as clients, (folder / "starting").open("a") as starting:
                fcntl.flock(clients, fcntl.LOCK_SH)
                fcntl.flock(starting, fcntl.LOCK_EX)
                if not _init(folder):
                    _start(folder)
                fcntl.flock(starting, fcntl.LOCK_UN)
                as_user = [] if os.geteuid() == 0 else ["--user", "--preserve-credentials"]
                enter = ["nsenter", "--target", str(_init(folder)), "--pid", "--mount", *as_user]
                env = {"HOME": str(folder / "home"), "PATH": f"{folder}/python/bin:/usr/bin:/bin"}
                return subprocess.run([*enter, *command], env=env | {"SHELL": "/bin/sh"}).returncode
        case _:
            _say("Invalid command line argument.\n")
            return 255
    return 0


class Wsl:
    def __init__(self, lab):
        import venv

        self._lab = lab
        self._folder = lab.folder / "wsl"
        self.home = self._folder / "home"
        self.home.mkdir(parents=True)
        venv.create(self._folder / "python", symlinks=True)
        program = self._folder / "wsl.exe"
        program.write_text(f'#!/bin/sh\nexec {sys.executable} -I -S {__file__} {self._folder} "$@"\n')
        program.chmod(0o755)
        lab.env["PATH"] = f"{self._folder}:{lab.env['PATH']}"

    @property
    def runs(self):
        return bool(_init(self._folder))

    def shut_down(self):
        if pid := _init(self._folder):
            self._lab.kill(pid, signal.SIGKILL)

    def close(self):
        """Also ends a distribution whose wsl.exe was killed while starting it, before it noted the pid."""
        for process in self._lab.running(_INIT):
            with contextlib.suppress(ProcessLookupError):
                os.kill(process.pid, signal.SIGKILL)

    def time_passes(self):
        """Says whether the distribution has stopped."""
        with (self._folder / "clients").open("a") as clients:
            try:
                fcntl.flock(clients, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return False
            self.shut_down()
            return True


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), *sys.argv[2:]))
