"""A job's command and variables, checked and put in the form that a host is sent."""

import os
from collections.abc import Mapping, Sequence

from orca_proto.errors import Code, FleetError
from orca_proto.names import as_bytes
from orca_proto.v1.model_pb2 import Intent, Size, Variable

Argument = str | bytes | os.PathLike[str]

# What Linux takes for one argument or variable, and usually for all of them together.
_ONE_LIMIT = 128 << 10
_ALL_LIMIT = 2 << 20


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
