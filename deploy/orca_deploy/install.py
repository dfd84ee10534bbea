"""Putting the relay on a host. A host that already has this very bundle is left as it is."""

import asyncio
import hashlib
import json
import shlex
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec

from orca_deploy import bundle, probe, shell
from orca_deploy.bundle import Layer
from orca_deploy.link import Link
from orca_proto.names import printable

# The step, the bytes sent, and the bytes to send.
Progress = Callable[[str, int, int], None]

_PIECE_BYTES = 128 << 10


@dataclass(frozen=True)
class Installed:
    root: str
    warnings: list[str]


class _Checked(msgspec.Struct):
    warnings: list[str]


def _pieces(plan: dict[str, object], layers: list[Layer]) -> Iterator[bytes]:
    yield json.dumps(plan).encode() + b"\n"
    for layer in layers:
        with layer.path.open("rb") as archive:
            yield from iter(lambda: archive.read(_PIECE_BYTES), b"")


class Installer:
    def __init__(self, cache: Path) -> None:
        self._cache = cache
        self._building = asyncio.Lock()

    async def install(self, link: Link, folder: str, python: str, progress: Progress) -> Installed:
        progress("Looking at the host", 0, 0)
        facts = await probe.probe(link, folder, python)
        progress("Packing the relay", 0, 0)
        async with self._building:
            layers = await asyncio.to_thread(bundle.layers, facts, self._cache)
        digests = [layer.digest for layer in layers]
        bundle_id = hashlib.sha256(repr((digests, facts.python, facts.root)).encode()).hexdigest()[:16]
        missing = [layer for layer in layers if layer.digest not in facts.layers]
        if facts.bundle == bundle_id and not missing:
            finished = await shell.run(link, shlex.join(["sh", f"{facts.root}/current/relay", "check"]))
        else:
            total, done = sum(layer.size for layer in missing), 0

            def sent(count: int) -> None:
                nonlocal done
                done = min(total, done + count)
                progress("Sending the relay" if done < total else "Unpacking the relay", done, total)

            plan: dict[str, object] = {
                "bundle": bundle_id,
                "layers": digests,
                "send": [(layer.digest, layer.size) for layer in missing],
            }
            script = f"exec {shlex.quote(facts.python)} {probe.on_host('install', facts.root)}"
            finished = await shell.run(link, script, _pieces(plan, missing), sent)
        checked = probe.answer(finished, _Checked, f"installing the relay in {facts.root}")
        warnings = [printable(warning) for warning in checked.warnings]
        if not facts.has_git:
            warnings.append("git is not on its PATH, and jobs started from a repository need it")
        return Installed(facts.root, warnings)
