"""A repository's orca-fleet.toml."""

import tomllib
from pathlib import Path
from typing import Annotated

import msgspec

from orca_fleet.client import sandboxes, user_files
from orca_proto.errors import Code, FleetError


class SandboxSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    # Whether an agent gets one without --sandbox.
    default: bool = False
    hosts: list[str] = []
    read: list[str] = []
    write: list[str] = []


class ProjectSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    host: str | None = None
    env: dict[str, str] = {}
    copy: list[str] = []
    setup: Annotated[str, msgspec.Meta(pattern=r"\A[^\x00]*\Z", max_length=30_000)] = ""
    # In seconds. The default is long enough for a cold install of a large project.
    setup_timeout: Annotated[float, msgspec.Meta(gt=0)] = 1800.0
    sandbox: SandboxSettings = SandboxSettings()


def project_settings(path: Path) -> ProjectSettings:
    return parse(user_files.text(path).encode(), str(path))


def parse(content: bytes, source: str) -> ProjectSettings:
    try:
        settings = msgspec.convert(tomllib.loads(content.decode("utf-8-sig")), ProjectSettings)
        sandboxes.policy(settings.sandbox.hosts, settings.sandbox.read, settings.sandbox.write)
    except FleetError as error:
        raise FleetError(error.code, f"{source}, under [sandbox]: {error.message}", error.hint) from None
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise FleetError(
            Code.BAD_INPUT,
            f"{source}: {error}",
            'It takes host = "NAME", copy = ["PATH"], setup = "COMMAND" and setup_timeout = SECONDS, '
            'and below those an [env] table of NAME = "value", '
            "and a [sandbox] table with default = true and the lists hosts, read and write.",
        ) from None
    return settings
