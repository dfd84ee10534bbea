"""Other Pythons than the one that runs the tests. Each is installed once, into the virtual environment."""

import contextlib
import fcntl
import json
import os
import platform
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import uv

OWN = "{}.{}".format(*sys.version_info)
OTHER = "3.13" if OWN == "3.12" else "3.12"
_FOLDER = Path(sys.prefix, "pythons")
_UNNEEDED = {"include", "share", "conda-meta", "man", "__pycache__", "site-packages", "idlelib", "ensurepip"}


@contextlib.contextmanager
def _alone():
    _FOLDER.mkdir(exist_ok=True)
    with (_FOLDER / "lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _create(folder, *packages):
    channel = ("--override-channels", "-c", "conda-forge")
    subprocess.run(
        ["micromamba", "create", "-q", "-y", "--no-pyc", "-p", folder, *channel, *packages], check=True
    )


def from_conda_forge(name, *packages):
    """The folder of these packages' programs, which are kept as the Pythons are. It needs micromamba."""
    folder, done = _FOLDER / name, _FOLDER / f"{name}.done"
    with _alone():
        if not done.exists():
            shutil.rmtree(folder, ignore_errors=True)
            _create(folder, *packages)
            done.touch()
    return folder / "bin"


def installed(version):
    """conda-forge's build where there is micromamba, and otherwise the one that uv fetches."""
    folder, done = _FOLDER / version, _FOLDER / f"{version}.done"
    with _alone():
        if not done.exists():
            shutil.rmtree(folder, ignore_errors=True)
            if shutil.which("micromamba"):
                _create(folder, f"python={version}")
            else:
                subprocess.run(
                    [uv.find_uv_bin(), "python", "install", "--no-bin", "-i", _FOLDER, version], check=True
                )
                max(_FOLDER.glob(f"cpython-{version}.*")).rename(folder)
            done.touch()
    return folder


def archive():
    """A portable Python of the controller's own version, laid out as python-build-standalone's are."""

    def needed(entry):
        unneeded = _UNNEEDED & set(Path(entry.name).parts) or entry.name.endswith(".a")
        return None if unneeded else entry

    folder, path = installed(OWN), _FOLDER / f"portable-{OWN}.tar.gz"
    with _alone():
        if not path.exists():
            with tarfile.open(path.with_suffix(".new"), "w:gz", compresslevel=1) as tar:
                for part in ("bin", "lib"):
                    tar.add(folder / part, f"python/{part}", filter=needed)
            path.with_suffix(".new").rename(path)
    return path


def offered_to_uv(folder):
    """The environment in which uv takes that archive for the one that it would download."""
    major, minor = sys.version_info[:2]
    entry = {
        "name": "cpython",
        "major": major,
        "minor": minor,
        "patch": 0,
        "prerelease": "",
        "variant": None,
        "os": "linux",
        "libc": "gnu",
        "arch": {"family": platform.machine(), "variant": None},
        "url": archive().as_uri(),
        "sha256": None,
    }
    (folder / "downloads.json").write_text(
        json.dumps({f"cpython-{OWN}.0-linux-{platform.machine()}-gnu": entry})
    )
    return {"UV_PYTHON_DOWNLOADS_JSON_URL": os.fspath(folder / "downloads.json")}
