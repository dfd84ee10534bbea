"""An earlier release, installed from this repository's history with the libraries that it had locked."""

import fcntl
import json
import shutil
import subprocess
import sys
from pathlib import Path

import uv

from tests.lab.files import CACHE
from tests.lab.waiting import DEADLINE

COMMIT = "3de10981fe8bceea1fa072995176303bdf3dc0ca"
VERSION = "0.1.0"
_REPOSITORY = Path(__file__).parents[2]


def installed():
    """The folder of its virtual environment. It is installed once, and all checkouts share it."""
    name = f"release-{COMMIT[:7]}-{sys.implementation.cache_tag}"
    folder = CACHE / name
    folder.parent.mkdir(parents=True, exist_ok=True)
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not ((folder / "complete").exists() and (folder / "bin/python").exists()):
            _install(folder)
            (folder / "complete").touch()
    return folder


def source_archive(repository):
    archive = subprocess.run(["git", "archive", COMMIT], cwd=repository, capture_output=True)
    assert archive.returncode == 0, (
        f"The upgrade tests install commit {COMMIT[:7]}, which is not in the git history of {repository}. "
        "In a shallow clone, run `git fetch --unshallow`. Outside a clone, these tests cannot run.\n"
        f"git said: {archive.stderr.decode().strip()}"
    )
    return archive.stdout


def _install(folder):
    archive, source = source_archive(_REPOSITORY), folder / "source"
    shutil.rmtree(folder, ignore_errors=True)
    subprocess.run([uv.find_uv_bin(), "venv", "--quiet", "--python", sys.executable, folder], check=True)
    source.mkdir()
    subprocess.run(["tar", "-x", "-C", source], input=archive, check=True)
    install = [uv.find_uv_bin(), "pip", "install", "--quiet", "--compile-bytecode", "--python", folder]
    subprocess.run([*install, "--constraints", source / "requirements.lock", source], check=True)
    shutil.rmtree(source)
    (folder / "bundles").mkdir()


class Release:
    """Runs the release's `orca-fleet` on a lab's laptop, until `retire`."""

    def __init__(self, lab):
        folder = installed()
        self.program = str(folder / "bin/orca-fleet")
        self._lab = lab
        # It packs its bundles in a folder of its own, which saves seconds in later runs.
        self._bundles = lab.home / "controller/bundles"
        self._labs_bundles = self._bundles.readlink()
        self._link_bundles(folder / "bundles")

    def json(self, *arguments, status=0):
        done = subprocess.run(
            [self.program, "--json", *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            env=self._lab.env,
            cwd=self._lab.cwd,
            timeout=2 * DEADLINE,
        )
        assert done.returncode == status, f"{arguments} exited {done.returncode}:\n{done.stdout}{done.stderr}"
        return json.loads(done.stdout)

    def retire(self):
        """Its daemons keep running, as they do when the package is upgraded."""
        self._link_bundles(self._labs_bundles)

    def _link_bundles(self, folder):
        self._bundles.unlink()
        self._bundles.symlink_to(folder)
