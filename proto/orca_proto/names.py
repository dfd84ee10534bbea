"""What may serve as a name, and how untrusted text is made safe to show."""

import os
import re

from orca_proto.errors import Code, FleetError

LOCAL = "local"
# A name becomes a folder and the last part of a branch, so it has to suit both.
NAME_LIMIT = 64
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]*")
# A provider's full name for one, such as an ARN, may be long.
_MODEL = re.compile(r"[^\s-]\S{0,2047}")
_JOB_ID = re.compile(r"[0-9a-f]{16}")

ESCAPE = (
    r"\x1b(?:\[[0-?]*[ -/]*[@-~]"  # a control sequence
    r"|[\]PX^_][^\x07\x1b\n]*(?:\x07|\x1b\\)"  # a string, such as a title
    r"|[ -/]*[0-~])"
)
_UNPRINTABLE = re.compile(ESCAPE + r"|[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def check_name(name: str, kind: str) -> str:
    if not name:
        fault = "it is empty"
    elif len(name) > NAME_LIMIT:
        name = name[:NAME_LIMIT] + "..."
        fault = f"it is longer than {NAME_LIMIT} characters"
    elif stray := re.search(r"[^A-Za-z0-9._-]", name):
        fault = "it contains " + ("a space" if stray[0] == " " else repr(stray[0]))
    elif not _NAME.fullmatch(name):
        fault = f"it starts with {name[0]!r}"
    elif ".." in name or name.endswith((".", ".lock")):
        fault = "git allows no branch with '..' in it, or that ends in '.' or '.lock'"
    else:
        return name
    raise FleetError(
        Code.BAD_INPUT,
        f"{name!r} cannot name {'an' if kind[0] in 'aeiou' else 'a'} {kind}: {fault}",
        "Use letters, digits, '.', '_' and '-', and start with a letter or a digit.",
    )


def check_model(model: str) -> str:
    """It becomes an argument, so it must not look like an option."""
    if not _MODEL.fullmatch(model) or not model.isprintable():
        raise FleetError(
            Code.BAD_INPUT,
            f"{model[:100]!r} cannot name a model",
            "Write it as the agent does, such as opus, or anthropic/claude-sonnet-4-5 for OpenCode.",
        )
    return model


def retired(name: str, job_id: str) -> str:
    """What a job is called once another has its name."""
    return with_suffix(name, f".{job_id[:6]}")


def with_suffix(name: str, suffix: str) -> str:
    return f"{name[: NAME_LIMIT - len(suffix)]}{suffix}"


def is_job_id(text: str) -> bool:
    return bool(_JOB_ID.fullmatch(text))


def printable(text: str) -> str:
    """`text` without anything that a terminal would obey, line breaks and tabs aside."""
    return _UNPRINTABLE.sub("", text)


def shown(raw: bytes) -> str:
    """Bytes from a command line or a file system, for display only."""
    return raw.decode(errors="backslashreplace")


def as_bytes(text: str | bytes | os.PathLike[str]) -> bytes:
    """In UTF-8, whatever this program's locale is. Bytes that Python could not decode stay as they were."""
    text = os.fspath(text)
    return text if isinstance(text, bytes) else text.encode(errors="surrogateescape")
