"""The aliases in an ssh config, and their targets as `ssh -G` resolves them."""

import asyncio
import glob
import os
import pwd
import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from orca_machine import programs
from orca_proto.errors import Code, FleetError

# As in ssh itself.
_INCLUDE_DEPTH = 16
# An ssh for each alias, and a config may have hundreds.
_AT_ONCE = 8


def _folder() -> Path:
    return Path(pwd.getpwuid(os.getuid()).pw_dir, ".ssh")  # ssh takes the home folder from here


def _named(path: Path, depth: int) -> Iterator[str]:
    for line in os.fsdecode(path.read_bytes()).splitlines():
        if match := re.match(r"\s*(host|include)[\s=]+(.*)", line, re.IGNORECASE):
            words = shlex.split(match[2], comments=True)
            if match[1].lower() == "host":
                yield from (word for word in words if not re.search(r"[*?!]", word))
            elif depth < _INCLUDE_DEPTH:
                for word in words:
                    paths = glob.glob(str(_folder() / os.path.expanduser(word)))
                    for included in sorted(filter(os.path.isfile, paths)):
                        yield from _named(Path(included), depth + 1)


def aliases(config: str | None) -> list[str]:
    path = Path(config).expanduser() if config else _folder() / "config"
    try:
        return list(dict.fromkeys(_named(path, 0))) if config or path.exists() else []
    except (OSError, ValueError) as error:
        raise FleetError(Code.BAD_INPUT, f"{path} cannot be read: {error}", "Check the file.") from None


async def targets(names: list[str], config: str | None) -> list[str]:
    """USER@HOST:PORT for each."""
    turns = asyncio.Semaphore(_AT_ONCE)
    options = ["-F", os.path.expanduser(config)] if config else []

    async def resolve(name: str) -> str:
        async with turns:
            finished = await programs.run(["ssh", "-G", "-T", *options, "--", name])
        if finished.status:
            raise FleetError(
                Code.BAD_INPUT, f"ssh cannot read its config: {finished.complaint}", "Fix that file."
            )
        lines = [line.partition(" ") for line in os.fsdecode(finished.output).splitlines()]
        found = {key: value for key, _, value in lines}
        return f"{found['user']}@{found['hostname']}:{found['port']}"

    return await asyncio.gather(*map(resolve, names))
