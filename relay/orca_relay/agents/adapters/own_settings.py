"""Reading the settings that a user has made for an agent. They are never written."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

_FOLDERS = {
    "claude": ("CLAUDE_CONFIG_DIR", ".claude", ""),
    "codex": ("CODEX_HOME", ".codex", ""),
    "gemini": ("GEMINI_CLI_HOME", "", ".gemini"),
    "opencode": ("XDG_CONFIG_HOME", ".config", "opencode"),
}


def folder(agent: str, env: Mapping[str, str]) -> Path:
    variable, default, below = _FOLDERS[agent]
    return Path(env.get(variable) or Path(env.get("HOME") or Path.home(), default), below)


def read(path: Path) -> Any:
    """TOML, or JSON that may have comments. None for a file that the agent could not use either."""
    import json5

    try:
        text = path.read_text("utf-8-sig")
        return tomllib.loads(text) if path.suffix == ".toml" else json5.loads(text)
    except (OSError, ValueError, RecursionError):
        return None


def at(settings: Any, *keys: str) -> Any:
    for key in keys:
        settings = settings.get(key) if isinstance(settings, dict) else None
    return settings


def as_list(value: Any) -> list[Any]:
    if value is None:
        return []
    return value if isinstance(value, list) else [value]
