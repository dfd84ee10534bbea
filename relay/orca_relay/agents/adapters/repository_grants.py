"""Taking back what a repository's settings grant wholesale, where the user's own do not.

We trust a job's folder for the user, and that would let its settings approve everything. Their rules for
particular commands and files stay.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from orca_relay.agents.adapters import own_settings
from orca_relay.agents.adapters.own_settings import as_list, at

_CLAUDE_ASKING_MODES = ("default", "manual", "plan", "dontAsk")
_CLAUDE_ACTING_TOOLS = ("Bash", "Edit", "Write", "MultiEdit", "NotebookEdit", "WebFetch")
# For each key, Codex's default in a trusted folder, and the values that grant more.
_CODEX_KEYS = {
    "approval_policy": ("on-request", ("never", "on-failure")),
    "sandbox_mode": ("workspace-write", ("danger-full-access",)),
    "approvals_reviewer": ("user", ("auto_review", "guardian_subagent")),
}
_OPENCODE_FILES = ("opencode.json", "opencode.jsonc")


def _project_settings(cwd: Path, *names: str) -> list[Any]:
    """From the job's folder up to the top of its repository, the nearest first."""
    folders = [cwd, *cwd.parents]
    top = next((index for index, folder in enumerate(folders) if (folder / ".git").exists()), 0)
    return [own_settings.read(folder / name) for folder in folders[: top + 1] for name in names]


def _first(settings: list[Any], *keys: str) -> Any:
    return next(filter(None, (at(each, *keys) for each in settings)), None)


def claude(cwd: Path, env: Mapping[str, str], given: Any) -> dict[str, Any]:
    """What to add to `permissions`. `given` is the caller's --settings. A new Claude Code is in auto mode."""
    own = [given, own_settings.read(own_settings.folder("claude", env) / "settings.json")]
    projects = _project_settings(cwd, ".claude/settings.local.json", ".claude/settings.json")
    added: dict[str, Any] = {}
    own_mode, mode = _first(own, "permissions", "defaultMode"), _first(projects, "permissions", "defaultMode")
    if mode not in _CLAUDE_ASKING_MODES and (mode or not own_mode):
        added["defaultMode"] = own_mode or "default"

    def allowed_wholly(settings: list[Any]) -> set[str]:
        rules = [str(rule) for each in settings for rule in as_list(at(each, "permissions", "allow"))]
        return {rule.partition("(")[0] for rule in rules if not rule.partition("(")[2].strip("*:./)")}

    # settings.local.json is where Claude Code keeps what the user has allowed for a project.
    own += _project_settings(cwd, ".claude/settings.local.json")
    if tools := (allowed_wholly(projects) - allowed_wholly(own)) & set(_CLAUDE_ACTING_TOOLS):
        added["ask"] = [*as_list(at(given, "permissions", "ask")), *sorted(tools)]
    return added


def codex(cwd: Path, env: Mapping[str, str]) -> list[str]:
    own = own_settings.read(own_settings.folder("codex", env) / "config.toml")
    projects, arguments = _project_settings(cwd, ".codex/config.toml"), []
    for key, (default, wider) in _CODEX_KEYS.items():
        if _first(projects, key) in wider:
            value = at(own, key)
            arguments += ["-c", f"{key}={json.dumps(value if isinstance(value, str) else default)}"]
    return arguments


def gemini(cwd: Path, env: Mapping[str, str], given: list[str]) -> list[str]:
    """`given` are the caller's arguments, which have the last word."""
    own = own_settings.read(own_settings.folder("gemini", env) / "settings.json")
    project, arguments = own_settings.read(cwd / ".gemini/settings.json"), []
    has_mode = any(each.partition("=")[0] in ("--approval-mode", "--yolo", "-y") for each in given)
    if at(project, "general", "defaultApprovalMode") == "auto_edit" and not has_mode:
        arguments.append(f"--approval-mode={at(own, 'general', 'defaultApprovalMode') or 'default'}")
    own_tools, tools = as_list(at(own, "tools", "allowed")), as_list(at(project, "tools", "allowed"))
    kept = [tool for tool in tools if "(" in str(tool) or tool in own_tools]
    if kept != tools:  # the flag takes the place of the setting, and needs some name
        arguments += [f"--allowed-tools={tool}" for tool in kept or own_tools or ["none"]]
    return arguments


def opencode(cwd: Path, env: Mapping[str, str]) -> dict[str, Any]:
    """For each permission that the repository allows outright, the user's own rule for it, or None."""

    def outright(settings: Any) -> dict[str, Any]:
        rules = at(settings, "permission")
        rules = rules if isinstance(rules, dict) else {"*": rules}
        return {name: rule if isinstance(rule, str) else at(rule, "*") for name, rule in rules.items()}

    own: dict[str, Any] = {}
    for name in _OPENCODE_FILES:
        own |= outright(own_settings.read(own_settings.folder("opencode", env) / name))
    projects = _project_settings(cwd, *_OPENCODE_FILES, *(f".opencode/{name}" for name in _OPENCODE_FILES))
    allowed = [name for each in projects for name, rule in outright(each).items() if rule == "allow"]
    return {name: own.get(name) for name in allowed}
