"""Reading the files that users write: text, and .env files."""

import io
from pathlib import Path

import dotenv.parser

from orca_proto.errors import Code, FleetError

# Far more than a real file has, and about as much as a process's environment can hold.
_FILE_LIMIT = 1 << 20


def text(source: Path | None, limit: int = _FILE_LIMIT) -> str:
    """None is standard input."""
    path = source or "standard input"
    try:
        with open(source or 0, "rb", closefd=bool(source)) as file:
            raw = file.read(limit + 1)
        if len(raw) > limit:
            raise FleetError(
                Code.BAD_INPUT, f"{path} is larger than {limit >> 20} MiB", "Is it the right file?"
            )
        content = raw.decode("utf-8-sig")
    except OSError as error:
        raise FleetError(
            Code.NOT_FOUND, f"{path} cannot be read: {error.strerror}", "Check its path."
        ) from None
    except UnicodeDecodeError:
        content = "\0"
    if "\0" in content:
        raise FleetError(Code.BAD_INPUT, f"{path} is not UTF-8 text", "Save it as UTF-8.")
    return content


def variables(path: Path) -> dict[str, str]:
    """In the usual .env form. Nothing in a value is expanded, and no value appears in an error."""
    found = {}
    for binding in dotenv.parser.parse_stream(io.StringIO(text(path), newline=None)):
        name = binding.key
        if binding.error or (name is not None and (binding.value is None or not name.isprintable())):
            typed = binding.original.string
            line = binding.original.line + typed[: len(typed) - len(typed.lstrip())].count("\n")
            raise FleetError(
                Code.BAD_INPUT, f"line {line} of {path} is not NAME=VALUE", "Fix it, or start it with #."
            )
        if name is not None and binding.value is not None:
            found[name] = binding.value
    return found
