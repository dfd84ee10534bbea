"""What direnv and mise add to the environment in a folder, as a shell that entered it would get.

The tools decide what may run. A worktree is a path that they have never seen, so it takes over the consent
that the user gave in their own checkout, for files with the very same bytes.
"""

import asyncio
import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import msgspec
from google.protobuf.message import DecodeError

from orca_machine import env_files
from orca_machine.env_files import ENVRC, Consent
from orca_machine.files import no_links
from orca_proto.errors import Code, FleetError
from orca_proto.names import printable, shown
from orca_proto.v1.workspace_pb2 import AllowedFile, NewWorktree
from orca_relay.holder.stopping import TICK_SECONDS
from orca_relay.sandbox.commands import Commands

# An .envrc may build a whole toolchain the first time, as with Nix.
_LOAD_SECONDS = 600.0
_SAID_BYTES = 2000
_RECORD = "orca-allowed-env"
_MISE_TRUSTED = "MISE_TRUSTED_CONFIG_PATHS"


class _NotLoaded(Exception):
    pass


async def take_over_consent(
    top: Path,
    git_folder: Path,
    files: Sequence[AllowedFile],
    env: Mapping[str, str],
    notice: Callable[[str], None],
    inside: Commands | None = None,
) -> None:
    """For a new worktree. direnv ties consent to a file's bytes. mise ties it to a path, which a later job of
    another project may get, so it is told afresh at each load."""
    if files:
        (git_folder / _RECORD).write_bytes(NewWorktree(allowed_env=files).SerializeToString())
    for file in env_files.unchanged(top, files):
        if file.name == ENVRC:
            loader = Loader(top, (), asyncio.Event(), notice, inside=inside)
            with contextlib.suppress(_NotLoaded):  # the job's start reports it
                await loader.output(["direnv", "allow", str(file)], inside.base_env() if inside else env)
    for name in (each.path for each in files if not os.path.lexists(top / os.fsdecode(each.path))):
        notice(
            f"the job lacks your {shown(name)}, as it is not committed; `copy` in orca-fleet.toml brings it"
        )


def trusted_by_us(top: Path, git_folder: Path) -> list[Path]:
    """The mise files of a worktree that are still as the user allowed them."""
    try:
        files = NewWorktree.FromString(no_links.read(git_folder, git_folder / _RECORD)).allowed_env
    except (FileNotFoundError, DecodeError):
        return []
    return [each for each in env_files.unchanged(top, files) if each.name != ENVRC]


def start(
    argv: list[str],
    cwd: Path,
    env: Mapping[str, str],
    output: IO[bytes],
    errors: IO[bytes],
    inside: Commands | None,
) -> "subprocess.Popen[bytes]":
    """Starts a command of the project's in a process group of its own, and in the sandbox if there is one."""
    if inside:
        return inside.popen(argv, cwd, env, output, errors)
    return subprocess.Popen(
        argv, cwd=cwd, env=env, stdin=subprocess.DEVNULL, stdout=output, stderr=errors, start_new_session=True
    )


@dataclass
class Loader:
    folder: Path
    trusted: Sequence[Path]
    stop: asyncio.Event
    notice: Callable[[str], None]
    # The variables that choose an agent's account.
    fixed: Sequence[str] = ()
    inside: Commands | None = None

    async def applied(self, env: Mapping[str, str]) -> dict[str, str]:
        """`env` with the changes. What cannot be loaded is named and left out, as are changes to `fixed`."""
        loaded = {**env, "PWD": str(self.folder)}
        envrc, mise_file = await asyncio.to_thread(_nearest, self.folder, Path(env.get("HOME", "/")))
        for file, load in ((mise_file, self._mise), (envrc, self._direnv)):
            try:
                changes = await load(file, loaded) if file else {}
            except _NotLoaded as error:
                self.notice(printable(f"{shown(os.fsencode(file or ''))} is not loaded: {error}"))
                continue
            for name in self.fixed:
                if name not in changes or changes[name] == loaded.get(name):
                    continue
                self.notice(f"{name} chooses the agent's account, so the project's value is left out")
                del changes[name]
            loaded = {name: value for name, value in (loaded | changes).items() if value is not None}
        return loaded

    async def _direnv(self, file: Path, env: Mapping[str, str]) -> dict[str, str | None]:
        if not shutil.which("direnv", path=env.get("PATH")):
            raise _NotLoaded("the host has no direnv")
        match env_files.consent_in(await self.output(["direnv", "status"], env)):
            case Consent.NOT_GIVEN:
                raise _NotLoaded(
                    "you have not allowed this version of it. Run `direnv allow` in your checkout, or there"
                )
            case Consent.REFUSED:
                return {}
        return await self._export(["direnv", "export", "json"], env)

    async def _mise(self, file: Path, env: Mapping[str, str]) -> dict[str, str | None]:
        if not shutil.which("mise", path=env.get("PATH")):
            raise _NotLoaded("the host has no mise")
        paths = [env.get(_MISE_TRUSTED), *self.trusted]
        trust = {_MISE_TRUSTED: os.pathsep.join(str(path) for path in paths if path)} if self.trusted else {}
        return {**await self._export(["mise", "env", "--json"], {**env, **trust}), **trust}

    async def _export(self, argv: list[str], env: Mapping[str, str]) -> dict[str, str | None]:
        try:
            return msgspec.json.decode(await self.output(argv, env) or b"{}", type=dict[str, str | None])
        except ValueError:
            raise _NotLoaded(f"{argv[0]} did not answer with variables in JSON") from None

    async def output(self, argv: list[str], env: Mapping[str, str]) -> bytes:
        """The output goes to files, so a server that it leaves running holds nothing up."""
        with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
            try:
                process = start(argv, self.folder, env, output, errors, self.inside)
            except OSError as error:
                raise _NotLoaded(f"{argv[0]} cannot be run: {error.strerror}") from None
            await self._finish(process, argv[0])
            if process.returncode:
                errors.seek(max(0, errors.seek(0, os.SEEK_END) - _SAID_BYTES))
                said = "\n  ".join(shown(errors.read()).strip().splitlines()[-4:])
                raise _NotLoaded(f"{argv[0]} exited with status {process.returncode}\n  {said}")
            output.seek(0)
            return output.read()

    async def _finish(self, process: "subprocess.Popen[bytes]", tool: str) -> None:
        deadline = time.monotonic() + _LOAD_SECONDS
        try:
            while process.poll() is None:
                if self.stop.is_set():
                    raise FleetError(Code.FAILED, f"it was stopped while {tool} was loading its environment")
                if time.monotonic() > deadline:
                    raise _NotLoaded(f"{tool} did not end within {_LOAD_SECONDS:g} s")
                await asyncio.sleep(TICK_SECONDS)
        finally:
            if process.poll() is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                await asyncio.to_thread(process.wait)


def _nearest(folder: Path, home: Path) -> tuple[Path | None, Path | None]:
    """An .envrc, and a file for mise. Those of mise in the home folder are the login's, and no project's."""
    folders = (folder, *folder.parents)
    envrc = next((each / ENVRC for each in folders if os.path.isfile(each / ENVRC)), None)
    mise_files = (file for each in folders if each != home for file in env_files.mise_files(each))
    return envrc, next(mise_files, None)
