"""What a start says about its agent: the mode that is preferred, and the user's own agents.toml."""

import os
from pathlib import Path

from orca_fleet.client.models.jobs import Preference
from orca_machine.daemon.paths import HOME_VARIABLE
from orca_proto.errors import Code, FleetError
from orca_proto.v1.agents_pb2 import MODE_STRUCTURED, MODE_TERMINAL, AgentRows, Mode

_MODES = {None: MODE_TERMINAL, "terminal": MODE_TERMINAL, "structured": MODE_STRUCTURED}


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
