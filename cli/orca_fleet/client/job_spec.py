"""Turning what a caller asks for into a request to start a job."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from orca_machine.git.checkout import Checkout
from orca_proto.errors import Code, FleetError
from orca_proto.v1.model_pb2 import Intent, Size, Variable

Argument = str | bytes | os.PathLike[str]

HOST_VARIABLE = "ORCA_FLEET_HOST"
# What Linux takes for one argument or variable, and usually for all of them together.
_ONE_LIMIT = 128 << 10
_ALL_LIMIT = 2 << 20
LEAST_LOG_LIMIT = 64 << 10


def as_bytes(text: Argument) -> bytes:
    """In UTF-8, whatever this program's locale is. Bytes that Python could not decode stay as they were."""
    text = os.fspath(text)
    return text if isinstance(text, bytes) else text.encode(errors="surrogateescape")


def command(
    argv: Sequence[Argument], env: Mapping[str, str], *, tty: bool, size: tuple[int, int] | None
) -> Intent:
    if isinstance(argv, str | bytes):
        raise FleetError(
            Code.BAD_INPUT, "a command is a list of arguments", 'For a shell, use ["sh", "-c", TEXT].'
        )
    intent = Intent(
        argv=map(as_bytes, argv),
        env=[Variable(name=as_bytes(name), value=as_bytes(value)) for name, value in sorted(env.items())],
        tty=tty,
        size=Size(columns=size[0], rows=size[1]) if size else None,
    )
    lengths = [*map(len, intent.argv), *(len(each.name) + 1 + len(each.value) for each in intent.env)]
    if max(lengths, default=0) >= _ONE_LIMIT or sum(lengths) >= _ALL_LIMIT:
        raise FleetError(
            Code.BAD_INPUT,
            f"an argument or a variable has to be under {_ONE_LIMIT >> 10} KiB, "
            f"and all of them under {_ALL_LIMIT >> 20} MiB",
            "Put the data in a file.",
        )
    return intent


def caller_folder() -> Path:
    try:
        return Path.cwd()
    except FileNotFoundError:
        raise FleetError(
            Code.NOT_FOUND, "the current folder no longer exists", "Change to one that does."
        ) from None


async def _check_redirection(checkout: Checkout | None) -> None:
    """Git sets these for its hooks and aliases, and then they lead to the repository that we find anyway."""
    found = {"GIT_DIR": await checkout.git.own_folder(), "GIT_WORK_TREE": checkout.top} if checkout else {}
    for name in ("GIT_DIR", "GIT_WORK_TREE"):
        if (value := os.environ.get(name)) and (
            name not in found or Path(value).resolve() != found[name].resolve()
        ):
            raise FleetError(
                Code.BAD_INPUT,
                f"{name} names a repository that is not the current folder's, which is not supported",
                f"Unset {name}, or add --repo PATH for a work tree, or --cwd DIR for a plain folder.",
            )


async def find_checkout(repo: str | os.PathLike[str] | None) -> Checkout | None:
    if repo is None:
        checkout = await Checkout.find(caller_folder())
        await _check_redirection(checkout)
        return checkout
    folder = Path(repo).resolve()
    if not folder.is_dir():
        raise FleetError(
            Code.NOT_FOUND, f"there is no folder {folder}", "--repo takes a PATH here, or HOST:PATH."
        )
    if checkout := await Checkout.find(folder):
        return checkout
    raise FleetError(
        Code.BAD_INPUT, f"{folder} is not in a git repository", "--cwd DIR runs a job in a plain folder."
    )
