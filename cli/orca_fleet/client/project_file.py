"""A repository's orca-fleet.toml."""

import tomllib
from pathlib import Path
from typing import Annotated

import msgspec

from orca_fleet.client import user_files
from orca_proto.errors import Code, FleetError


class ProjectSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    host: str | None = None
    env: dict[str, str] = {}
    copy: list[str] = []
    setup: Annotated[str, msgspec.Meta(pattern=r"\A[^\x00]*\Z", max_length=30_000)] = ""
    # In seconds. The default is long enough for a cold install of a large project.
    setup_timeout: Annotated[float, msgspec.Meta(gt=0)] = 1800.0


def project_settings(path: Path) -> ProjectSettings:
    return parse(user_files.text(path).encode(), str(path))


def parse(content: bytes, source: str) -> ProjectSettings:
    try:
        return msgspec.convert(tomllib.loads(content.decode("utf-8-sig")), ProjectSettings)
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise FleetError(
            Code.BAD_INPUT,
            f"{source}: {error}",
            'It takes host = "NAME", copy = ["PATH"], setup = "COMMAND" and setup_timeout = SECONDS, '
            'and below those an [env] table of NAME = "value".',
        ) from None
