"""Installing a controller on a host: all our code, the relay's libraries, and those that the relay lacks.

It has a folder of its own inside the relay's, so that each is upgraded without the other. The layer that
they share is hard links.
"""

import asyncio
import contextlib
import json
import shlex
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

from orca_deploy import archives, bundle, probe, relay, shell
from orca_deploy.archives import Layer
from orca_deploy.install import Installed, Progress, send_bundle
from orca_deploy.link import Link
from orca_deploy.probe import Facts
from orca_machine.bundles import is_newer
from orca_proto import VERSION
from orca_proto.errors import Code, FleetError
from orca_proto.names import printable
from orca_proto.v1.remote_pb2 import KnownHost

_PACKAGES = (*bundle.PACKAGES, "orca_deploy", "orca_controller")
# A layer that cannot be linked is sent. The first install sets the server's identity.
_PREPARE = """
import contextlib, os, pathlib, shutil, sys, tempfile
home, identity, *shared = sys.argv[1:]
home = pathlib.Path(home)
for folder in (home, home / "layers"):
    folder.mkdir(0o700, exist_ok=True)
if not (home / "current").exists():
    (home / "identity.json").write_text(identity)
for name in set(shared) - set(os.listdir(home / "layers")):
    with contextlib.suppress(OSError), tempfile.TemporaryDirectory("", ".new-", home / "layers") as scratch:
        draft = shutil.copytree(home.parent / "layers" / name, f"{scratch}/layer", copy_function=os.link)
        os.rename(draft, home / "layers" / name)
"""


def home_of(host: KnownHost) -> str:
    return f"{host.root}/server"


def launcher(host: KnownHost) -> relay.Launcher:
    return relay.installed_at(home_of(host))


def _needs(name: str, extras: set[str]) -> Iterator[Requirement]:
    for need in map(Requirement, metadata.requires(name) or ()):
        if not need.marker or any(need.marker.evaluate({"extra": extra}) for extra in {"", *extras}):
            yield need


def libraries() -> list[str]:
    """All that is installed with us and that the relay lacks, so that `web` and `top` run there too."""
    found: set[str] = set()
    pending = [need for need in _needs("orca-fleet", {"postgresql"}) if need.name not in bundle.LIBRARIES]
    while pending:
        need = pending.pop()
        with contextlib.suppress(metadata.PackageNotFoundError):  # an extra that was left out
            pending += list(_needs(need.name, need.extras))
            found.add(need.name)
    return sorted(found)


def _layers(facts: Facts, cache: Path) -> list[Layer]:
    _, shared = bundle.layers(facts, cache)
    code = archives.pack(bundle.our_files(_PACKAGES), cache / "controller.tar.gz")
    return [archives.layer(code), shared, bundle.libraries(facts, cache, libraries())]


async def _probe(link: Link, folder: str, python: str) -> Facts:
    facts = await probe.probe(link, folder, python)
    if not isinstance(facts, Facts):
        raise FleetError(
            Code.UNSUPPORTED_HOST, "its Python has gone", "`orca-fleet hosts upgrade NAME` sends one."
        )
    return facts


async def install(link: Link, host: KnownHost, cache: Path, progress: Progress) -> Installed:
    """Leaves this build's controller running there. A newer one is never replaced."""
    progress("Looking at the host", 0, 0)
    facts, home = await _probe(link, host.root, host.settings.python), home_of(host)
    progress("Packing the controller", 0, 0)
    layers = await asyncio.to_thread(_layers, facts, cache)
    identity = json.dumps({"name": host.name, "target": host.settings.target})
    digests = [layer.digest for layer in layers]
    prepare = [facts.python, "-I", "-S", "-X", "utf8", "-c", _PREPARE, home, identity, *digests]
    if (prepared := await shell.run(link, f"exec {shlex.join(prepare)}")).status:
        cause = printable(prepared.complaint).rpartition("\n")[2]
        raise FleetError(
            Code.FAILED, f"{printable(home)} cannot be made: {cause}", "Fix that, and try again."
        )
    facts = await _probe(link, home, facts.python)
    if is_newer(facts.version, VERSION):
        raise FleetError(
            Code.FAILED,
            f"its controller is version {printable(facts.version)}, newer than {VERSION} here",
            "Upgrade orca-fleet here.",
        )
    program = "orca_relay.remote_controller"
    return await send_bundle(link, facts, layers, progress, what="the controller", program=program)


async def set_autostart(link: Link, host: KnownHost, *, enabled: bool) -> list[str]:
    """Returns notices of what was done, or could not be."""
    finished = await shell.run(link, launcher(host)("autostart" if enabled else "no-autostart"))
    return probe.answer(finished, Installed, "setting the controller up to start at boot").warnings
