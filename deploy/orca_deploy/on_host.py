"""The part of a deploy that runs on the host, sent as source: `probe DIR` or `install DIR`.

It has the standard library alone, and answers with one JSON object. An install becomes visible by one
rename, after its files have been checked and have loaded. A failure takes back what it had made.

    DIR/layers/SHA256/   unpacked archives, shared between bundles
    DIR/bundles/ID/      the launcher for one set of layers and one Python
    DIR/current          a link to the bundle in use
"""

import contextlib
import hashlib
import json
import os
import platform
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
from pathlib import Path
from typing import Any


class Refusal(Exception):
    pass


def probe(root: Path) -> dict[str, Any]:
    layers, current = root / "layers", root / "current"
    libc, libc_version = platform.libc_ver()
    return {
        "root": str(root),
        "system": platform.system(),
        "machine": platform.machine(),
        "glibc": libc_version if libc == "glibc" else "",
        "python": sys.executable,
        "python_version": "{}.{}".format(*sys.version_info),
        "abi": sysconfig.get_config_var("SOABI") or "",
        "has_git": shutil.which("git") is not None,
        "layers": os.listdir(layers) if layers.is_dir() else [],
        "bundle": current.resolve().name if current.exists() else "",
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
            # It is our own archive, by its checksum. Set so, the filter suits every Python from 3.11 on.
            tar.extraction_filter = lambda member, _: member
            tar.extractall(scratch / digest)
    return scratch / digest


def _write_launcher(bundle: Path, root: Path, layers: list[str]) -> None:
    paths = [str(root / "layers" / layer) for layer in layers]
    boot = f"import sys; sys.path[:0] = {paths!a}; from orca_relay.__main__ import main; main()"
    command = shlex.join([sys.executable, "-I", "-S", "-X", "utf8", "-c", boot])
    bundle.mkdir()
    (bundle / "relay").write_bytes(os.fsencode(f'#!/bin/sh\nexec {command} "$1" {shlex.quote(str(root))}\n'))
    (bundle / "relay").chmod(0o700)


def _check(bundle: Path) -> dict[str, Any]:
    checked = subprocess.run(
        ["sh", bundle / "relay", "check"], capture_output=True, text=True, errors="replace"
    )
    if checked.returncode:
        if os.statvfs(bundle).f_flag & getattr(os, "ST_NOEXEC", 0):
            raise Refusal("the folder is on a file system mounted noexec")
        last = checked.stderr.strip().rpartition("\n")[2]
        raise Refusal(f"the relay does not load: {last or f'status {checked.returncode}'}")
    return dict(json.loads(checked.stdout))


def install(root: Path) -> dict[str, Any]:
    plan = json.loads(sys.stdin.buffer.readline())
    with contextlib.ExitStack() as undo:
        for folder in (*reversed(root.parents), root, root / "layers", root / "bundles"):
            if not folder.exists():
                folder.mkdir(0o700)
                undo.callback(_remove_if_empty, folder)
        with tempfile.TemporaryDirectory(prefix=".new-", dir=root) as scratch:
            unpacked = [_unpack(digest, size, Path(scratch)) for digest, size in plan["send"]]
            _write_launcher(Path(scratch, plan["bundle"]), root, plan["layers"])
            moves = [(layer, root / "layers" / layer.name) for layer in unpacked]
            bundle = root / "bundles" / plan["bundle"]
            for source, target in [*moves, (Path(scratch, plan["bundle"]), bundle)]:
                if not target.exists():
                    source.rename(target)
                    undo.callback(shutil.rmtree, target, ignore_errors=True)
            answer = _check(bundle)
            Path(scratch, "current").symlink_to(bundle.relative_to(root))
            Path(scratch, "current").replace(root / "current")
        undo.pop_all()
    return answer


def _remove_if_empty(folder: Path) -> None:
    with contextlib.suppress(OSError):
        folder.rmdir()


if __name__ == "__main__":
    verb, where = sys.argv[1:]
    try:
        result = {"probe": probe, "install": install}[verb](Path.home() / os.path.expanduser(where))
    except Refusal as refusal:
        result = {"error": str(refusal)}
    except OSError as failure:
        result = {"error": failure.strerror or str(failure), "errno": failure.errno}
    print(json.dumps(result))
