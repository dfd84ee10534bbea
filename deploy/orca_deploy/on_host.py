"""The part of a deploy that runs on the host, sent as source: `probe DIR` or `install DIR`.

It has the standard library alone, and answers with one JSON object.
orca_machine.bundles has the layout.
A bundle takes over only after its files have been checked and have loaded. A failure removes what the
install had made.
"""

import contextlib
import errno
import fcntl
import hashlib
import json
import os
import platform
import shlex
import shutil
import signal
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
from pathlib import Path
from typing import Any

_ENDING = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM)


class Refusal(Exception):
    pass


class DoesNotLoad(Refusal):
    pass


def probe(root: Path) -> dict[str, Any]:
    layers, manifest = root / "layers", root / "current/manifest.json"
    libc = "musl" if any(Path("/lib").glob("ld-musl-*")) else ""
    with contextlib.suppress(ValueError, OSError):
        libc = os.confstr("CS_GNU_LIBC_VERSION") or libc
    return {
        "root": str(root),
        "system": platform.system(),
        "machine": platform.machine(),
        "libc": libc,
        "macos": platform.mac_ver()[0],
        "python": sys.executable,
        "python_version": "{}.{}".format(*sys.version_info),
        "abi": sysconfig.get_config_var("SOABI") or "",
        "has_git": shutil.which("git") is not None,
        "has_state": any(root.glob("machine-*")),
        "layers": os.listdir(layers) if layers.is_dir() else [],
        "version": json.loads(manifest.read_bytes())["version"] if manifest.exists() else "",
    }


def _unpack(digest: str, size: int, scratch: Path) -> Path:
    hashed = hashlib.sha256()
    with tempfile.TemporaryFile(dir=scratch) as archive:
        while size:
            data = sys.stdin.buffer.read(min(size, 1 << 20))
            if not data:
                raise Refusal("the upload was cut short")
            hashed.update(data)
            archive.write(data)
            size -= len(data)
        if hashed.hexdigest() != digest:
            raise Refusal("the upload does not match its checksum")
        archive.seek(0)
        with tarfile.open(fileobj=archive) as tar:
            # It is our own archive, by its checksum. This form of filter suits every Python from 3.11 on.
            tar.extraction_filter = lambda member, _: member
            tar.extractall(scratch / digest)
    return scratch / digest


def _write_bundle(draft: Path, root: Path, plan: dict[str, Any]) -> None:
    paths = [str(root / "bundles" / draft.name), *(str(root / "layers" / each) for each in plan["layers"])]
    boot = f"import sys; sys.path[:0] = {paths!a}; from {plan['program']}.__main__ import main; main()"
    command = shlex.join([sys.executable, "-I", "-S", "-X", "utf8", "-c", boot])
    portable = [part for part in Path(sys.executable).parts if part in os.listdir(root / "layers")]
    manifest = {"version": plan["version"], "layers": plan["layers"] + portable}
    draft.mkdir()
    (draft / "manifest.json").write_text(json.dumps(manifest))
    (draft / "relay").write_bytes(os.fsencode(f'#!/bin/sh\nexec {command} "$1" {shlex.quote(str(root))}\n'))
    (draft / "relay").chmod(0o700)


def _run_verb(bundle: Path, verb: str) -> dict[str, Any]:
    """In a session of its own, so that the end of the login does not stop it half way."""
    done = subprocess.run(
        ["sh", bundle / "relay", verb],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        start_new_session=True,
    )
    if done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2] or f"status {done.returncode}"
        raise DoesNotLoad(f"the relay does not load: {cause}") if verb == "check" else Refusal(cause)
    return dict(json.loads(done.stdout or "{}"))


def _place(source: Path, target: Path, undo: contextlib.ExitStack, *, replace: bool = False) -> None:
    if not target.exists():
        source.rename(target)
        undo.callback(shutil.rmtree, target, ignore_errors=True)
    elif replace:
        target.rename(source.with_suffix(".damaged"))
        source.rename(target)


def install(root: Path) -> dict[str, Any]:
    plan = json.loads(sys.stdin.buffer.readline())
    layers, bundle = root / "layers", root / "bundles" / plan["bundle"]
    with contextlib.ExitStack() as undo:
        for folder in (*reversed(root.parents), root, layers, bundle.parent):
            if not folder.exists():
                folder.mkdir(0o700)
                undo.callback(_remove_if_empty, folder)
        if not any(root.glob("machine-*")):
            undo.callback(_remove_unused_state, root)
        if os.statvfs(root).f_flag & getattr(os, "ST_NOEXEC", 0):
            raise OSError(errno.EACCES, "the folder is on a file system mounted noexec")
        if not (layers / ".lock").exists():
            undo.callback((layers / ".lock").unlink, missing_ok=True)
        with (layers / ".lock").open("a+") as lock:
            with contextlib.suppress(OSError):  # where locks do not work, nothing is pruned either
                fcntl.flock(lock, fcntl.LOCK_SH)
            with tempfile.TemporaryDirectory(prefix=".new-", dir=layers) as scratch:
                unpacked = [_unpack(digest, size, Path(scratch)) for digest, size in plan["send"]]
                _write_bundle(Path(scratch, bundle.name), root, plan)
                for layer in unpacked:
                    _place(layer, layers / layer.name, undo, replace=plan["replace"])
                _place(Path(scratch, bundle.name), bundle, undo)
            answer = _run_verb(bundle, "check")
            for number in _ENDING:  # from here on, only a failure undoes anything
                signal.signal(number, lambda *_: None)
            answer["started"] = _run_verb(bundle, plan["verb"])
        undo.pop_all()
    if len(os.listdir(bundle.parent)) > 1 or any(layers.glob(".*-*")):
        _run_verb(bundle, "prune")
    return answer


def _remove_unused_state(root: Path) -> None:
    """After a first relay failed to start. Without a `current`, no controller can have used its state."""
    if not (root / "current").is_symlink():
        for state in root.glob("machine-*"):
            shutil.rmtree(state, ignore_errors=True)


def _remove_if_empty(folder: Path) -> None:
    with contextlib.suppress(OSError):
        folder.rmdir()


if __name__ == "__main__":
    verb, where = sys.argv[1:]
    for ending in _ENDING:
        signal.signal(ending, lambda *_: sys.exit(1))
    try:
        result = {"probe": probe, "install": install}[verb](Path.home() / where)
    except Refusal as refusal:
        result = {"error": str(refusal), "does_not_load": isinstance(refusal, DoesNotLoad)}
    except OSError as failure:
        result = {"error": failure.strerror or str(failure), "errno": failure.errno}
    print(json.dumps(result))
