"""Installing the relay on a host, in place of the one that it had. A newer one is never replaced."""

import asyncio
import hashlib
import itertools
import json
import shlex
from collections.abc import Callable, Mapping
from enum import Enum, auto
from pathlib import Path
from typing import TypeVar

import msgspec

from orca_deploy import bundle, platforms, portable, probe, relay, shell
from orca_deploy.archives import Layer
from orca_deploy.link import Link
from orca_deploy.probe import Facts, NoPython
from orca_deploy.relay import Started
from orca_machine.bundles import is_newer
from orca_proto import VERSION
from orca_proto.errors import Code, FleetError
from orca_proto.names import printable
from orca_proto.v1.hosts_pb2 import HostSettings

_Built = TypeVar("_Built")

# The step, the bytes sent, and the bytes to send.
Progress = Callable[[str, int, int], None]


class InstallGoal(Enum):
    # Any relay that works and is not older: two controllers must not take turns at replacing it.
    ANY_WORKING = auto()
    THIS_BUILD = auto()
    RESTART = auto()


class Installed(msgspec.Struct):
    warnings: list[str]
    # None if the relay that was there has been left alone.
    started: Started | None = None
    root: str = ""


def refuse_downgrade(version: str) -> None:
    if is_newer(version, VERSION):
        raise FleetError(
            Code.FAILED,
            f"its relay is version {printable(version)}, newer than this controller's {VERSION}, "
            "and is never downgraded",
            "Upgrade orca-fleet here, then run `orca-fleet controller stop`.",
        )


def _byte_counter(what: str, total: int, progress: Progress) -> Callable[[int], None]:
    done = 0

    def sent(count: int) -> None:
        nonlocal done
        done = min(total, done + count)
        progress(f"{'Sending' if done < total else 'Unpacking'} {what}", done, total)

    return sent


class Installer:
    def __init__(self, cache: Path) -> None:
        self._cache = cache
        self._building = asyncio.Lock()

    async def install(
        self,
        link: Link,
        settings: HostSettings,
        goal: InstallGoal,
        progress: Progress,
        env: Mapping[str, str],
        *,
        again: bool,
    ) -> Installed:
        """`again` is for a host that has been added, where a relay with a new id would only be refused."""
        progress("Looking at the host", 0, 0)
        facts = await self._probe(link, settings, progress, env)
        if again and not facts.has_state:
            raise FleetError(
                Code.WRONG_RELAY,
                f"the relay that was added has no files in {printable(facts.root)} there",
                "Jobs and worktrees stay with a relay's folder. For another machine or folder, or one that "
                "was wiped, run `orca-fleet hosts remove NAME` and add it again.",
            )
        checked = None
        if goal is InstallGoal.ANY_WORKING and facts.version and not is_newer(VERSION, facts.version):
            finished = await shell.run(link, relay.installed_at(facts.root)("check"))
            checked = None if finished.status else probe.answer(finished, Installed, "checking the relay")
        if checked is None:
            refuse_downgrade(facts.version)
            progress("Packing the relay", 0, 0)
            layers = await self._build(lambda: bundle.layers(facts, self._cache, env))
            verb = "restart" if goal is InstallGoal.RESTART else "take-over"
            try:
                checked = await send_bundle(link, facts, layers, progress, verb=verb)
            except probe.DoesNotLoad:
                if not any(layer.digest in facts.layers for layer in layers):
                    raise
                # Layers that the host had may be damaged.
                checked = await send_bundle(link, facts, layers, progress, verb=verb, resend=True)
        warnings = [printable(warning) for warning in checked.warnings]
        if not facts.has_git:
            warnings.append("git is not on its PATH, and jobs started from a repository need it")
        return Installed(warnings, checked.started, facts.root)

    async def build_ahead(
        self, platform_name: str, version: str, env: Mapping[str, str], *, with_python: bool
    ) -> list[Path]:
        platform, version = platforms.named(platform_name), version or portable.OWN_VERSION
        if version not in (f"3.{minor}" for minor in range(11, 100)):
            raise FleetError(Code.BAD_INPUT, f"{version!r} is not a Python from 3.11 on", "Write it as 3.12.")
        if with_python and version != portable.OWN_VERSION:
            raise FleetError(
                Code.BAD_INPUT,
                f"the Python that this controller sends is {portable.OWN_VERSION}",
                "Leave --python-version out.",
            )
        built = [await self._build(lambda: bundle.fetched(platform, version, self._cache, env))]
        if with_python:
            python = await self._build(lambda: portable.fetched(platform, version, self._cache, env))
            built.append(python.layer)
        return [layer.path for layer in built]

    async def _build(self, work: Callable[[], _Built]) -> _Built:
        async with self._building:
            return await asyncio.to_thread(work)

    async def _probe(
        self, link: Link, settings: HostSettings, progress: Progress, env: Mapping[str, str]
    ) -> Facts:
        python = None
        if settings.python_archive:
            python = await asyncio.to_thread(portable.from_archive, Path(settings.python_archive))
        found = await probe.probe(link, settings.dir, settings.python, python.name if python else "")
        if isinstance(found, Facts):
            return found
        python = python or await self._fetch_python(found, progress, env)
        await portable.send(link, python, settings.dir, _byte_counter("Python", python.layer.size, progress))
        found = await probe.probe(link, settings.dir, layer=python.name)
        if isinstance(found, NoPython):
            raise FleetError(
                Code.UNSUPPORTED_HOST, "the portable Python does not run once moved", "Use another archive."
            )
        return found

    async def _fetch_python(
        self, host: NoPython, progress: Progress, env: Mapping[str, str]
    ) -> portable.Portable:
        progress("Fetching a Python for the host", 0, 0)
        try:
            return await self._build(
                lambda: portable.fetched(host.platform, portable.OWN_VERSION, self._cache, env)
            )
        except FleetError as error:
            has = host.found or "none on its PATH"
            message = f"the relay needs Python 3.11 or later, the host has {has}, and {error.message}"
            raise FleetError(Code.UNSUPPORTED_HOST, message, error.hint) from None


async def send_bundle(
    link: Link,
    facts: Facts,
    layers: list[Layer],
    progress: Progress,
    *,
    what: str = "the relay",
    program: str = "orca_relay",
    verb: str = "take-over",
    resend: bool = False,
) -> Installed:
    """Sends the layers that the host lacks, or all with `resend`, and runs `verb` of `program` from them."""
    digests = [layer.digest for layer in layers]
    missing = [layer for layer in layers if resend or layer.digest not in facts.layers]
    plan = {
        "program": program,
        "bundle": hashlib.sha256(repr((digests, facts.python, facts.root)).encode()).hexdigest()[:16],
        "version": VERSION,
        "layers": digests,
        "send": [(layer.digest, layer.size) for layer in missing],
        "replace": resend,
        "verb": verb,
    }
    finished = await shell.run(
        link,
        f"exec {shlex.quote(facts.python)} {probe.on_host('install')} {shlex.quote(facts.root)}",
        itertools.chain([json.dumps(plan).encode() + b"\n"], *(layer.pieces() for layer in missing)),
        _byte_counter(what, sum(layer.size for layer in missing), progress),
    )
    return probe.answer(finished, Installed, f"installing {what} in {printable(facts.root)}")


async def uninstall(link: Link, root: str) -> list[str]:
    """Returns notices about anything that is left behind."""
    finished = await shell.run(link, relay.installed_at(root)("uninstall"))
    return [printable(each) for each in probe.answer(finished, Installed, "uninstalling").warnings]
