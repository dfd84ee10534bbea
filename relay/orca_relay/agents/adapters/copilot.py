"""GitHub Copilot CLI."""

import contextlib
import fcntl
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from orca_relay.agents.adapters.base import Adapter, LaunchOptions
from orca_relay.agents.adapters.shared import settings, trust
from orca_relay.agents.adapters.shared.settings import Env


class Copilot(Adapter):
    name = "copilot"

    def trust_folder(self, folder: Path, env: Env) -> LaunchOptions:
        def add(config: Any) -> None:
            if str(folder) not in config.setdefault("trustedFolders", []):
                config["trustedFolders"].append(str(folder))

        file = settings.folder(env, "COPILOT_HOME", ".copilot") / "config.json"
        trust.edit_json(file, _locked(Path(f"{file}.trusted-folders.lock")), add)
        return LaunchOptions()


@contextlib.contextmanager
def _locked(path: Path) -> Iterator[None]:
    with path.open("a") as lock:
        trust.wait_for_lock(path, lambda: fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB))
        yield
