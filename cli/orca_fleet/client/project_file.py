"""A repository's orca-fleet.toml."""

import tomllib
from pathlib import Path

import msgspec

from orca_fleet.client import user_files
from orca_proto.errors import Code, FleetError


class ProjectSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    host: str | None = None
    env: dict[str, str] = {}


def project_settings(path: Path) -> ProjectSettings:
    try:
        return msgspec.convert(tomllib.loads(user_files.text(path)), ProjectSettings)
    except (tomllib.TOMLDecodeError, msgspec.ValidationError) as error:
        raise FleetError(
            Code.BAD_INPUT,
            f"{path}: {error}",
            'It takes host = "NAME", and an [env] table of NAME = "value".',
        ) from None
