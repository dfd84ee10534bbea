"""The files that users write: a repository's orca-fleet.toml, and files of variables."""

import io
import tomllib
from pathlib import Path

import dotenv.parser
import msgspec

from orca_proto.errors import Code, FleetError

# Far above any real one, and as much as a process can be given.
_FILE_LIMIT = 1 << 20


class ProjectSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    host: str | None = None
    env: dict[str, str] = {}


def _text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            raw = file.read(_FILE_LIMIT + 1)
        if len(raw) > _FILE_LIMIT:
            raise FleetError(
                Code.BAD_INPUT, f"{path} is larger than {_FILE_LIMIT >> 20} MiB", "Is it the right file?"
            )
        text = raw.decode("utf-8-sig")
    except OSError as error:
        raise FleetError(
            Code.NOT_FOUND, f"{path} cannot be read: {error.strerror}", "Check its path."
        ) from None
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise FleetError(Code.BAD_INPUT, f"{path} is not UTF-8 text", "Save it as UTF-8.")
    return text


def project_settings(path: Path) -> ProjectSettings:
    try:
        return msgspec.convert(tomllib.loads(_text(path)), ProjectSettings)
    except (tomllib.TOMLDecodeError, msgspec.ValidationError) as error:
        raise FleetError(
            Code.BAD_INPUT,
            f"{path}: {error}",
            'It takes host = "NAME", and an [env] table of NAME = "value".',
        ) from None


def variables(path: Path) -> dict[str, str]:
    """In the usual .env form. Nothing in a value is expanded, and no value appears in an error."""
    found = {}
    for binding in dotenv.parser.parse_stream(io.StringIO(_text(path), newline=None)):
        name = binding.key
        if binding.error or (name is not None and (binding.value is None or not name.isprintable())):
            text = binding.original.string
            line = binding.original.line + text[: len(text) - len(text.lstrip())].count("\n")
            raise FleetError(
                Code.BAD_INPUT, f"line {line} of {path} is not NAME=VALUE", "Mend it, or start it with #."
            )
        if name is not None and binding.value is not None:
            found[name] = binding.value
    return found
