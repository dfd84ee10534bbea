"""Cursor's agent."""

from pathlib import Path

from orca_relay.agents.adapters.base import Adapter, LaunchOptions
from orca_relay.agents.adapters.shared.settings import Env


class Cursor(Adapter):
    name = "cursor"

    def trust_folder(self, folder: Path, env: Env) -> LaunchOptions:
        return LaunchOptions(["--trust"])
