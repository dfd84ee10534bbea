"""What a host is sent about a job: its command, its variables, its mode and the user's own agents.toml."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from orca_fleet.client.models.jobs import Preference
from orca_machine.daemon.paths import HOME_VARIABLE
from orca_proto.errors import Code, FleetError
from orca_proto.names import as_bytes
from orca_proto.v1.agents_pb2 import MODE_STRUCTURED, MODE_TERMINAL, AgentRows, Mode
from orca_proto.v1.model_pb2 import Intent, Size, Variable

Argument = str | bytes | os.PathLike[str]

# What Linux takes for one argument or variable, and usually for all of them together.
_ONE_LIMIT = 128 << 10
_ALL_LIMIT = 2 << 20
_MODES = {None: MODE_TERMINAL, "terminal": MODE_TERMINAL, "structured": MODE_STRUCTURED}


def command(
    argv: Sequence[Argument], env: Mapping[str, str], *, tty: bool, size: tuple[int, int] | None = None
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


def mode(prefer: Preference | None) -> Mode.ValueType:
    if prefer not in _MODES:
        raise FleetError(Code.BAD_INPUT, f"{prefer!r} is not a mode", "Prefer terminal or structured.")
    return _MODES[prefer]


class AgentsFile:
    def __init__(self, home: str | os.PathLike[str] | None) -> None:
        if chosen := home or os.environ.get(HOME_VARIABLE):
            self._path = Path(chosen).expanduser() / "agents.toml"
        else:
            import platformdirs

            self._path = platformdirs.user_config_path("orca-fleet") / "agents.toml"

    def rows(self) -> AgentRows:
        if not os.path.lexists(self._path):
            return AgentRows()
        from orca_fleet.client import user_files
        from orca_proto import agent

        return agent.rows_from_toml(user_files.text(self._path), str(self._path))
