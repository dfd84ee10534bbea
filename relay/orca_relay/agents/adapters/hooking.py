"""Attaching our hooks to one launch. The user's own still fire, and no settings file of theirs is touched."""

import hashlib
import json
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any

from orca_proto.agent import Hooks
from orca_proto.errors import Code, FleetError
from orca_relay.agents.adapters import own_settings, repository_grants
from orca_relay.agents.adapters.addition import Addition
from orca_relay.agents.status.spool import write_if_changed

# For the hooks that cannot be given a command of their own at launch.
HOOK_VARIABLE = "ORCA_FLEET_JOB_HOOK"
# In an account, the XDG_DATA_HOME that our plugin gives back to OpenCode's commands. Empty if there was none.
DATA_HOME_VARIABLE = "ORCA_FLEET_JOB_DATA_HOME"

_COMMON = ("SessionStart", "UserPromptSubmit", "PreToolUse", "PermissionRequest", "PostToolUse", "Stop")
_SUBAGENTS = ("SubagentStart", "SubagentStop")
_CLAUDE_EVENTS = (*_COMMON, *_SUBAGENTS, "PostToolUseFailure", "StopFailure")
_CODEX_EVENTS = (*_COMMON, *_SUBAGENTS, "Interrupt")
_GEMINI_EVENTS = ("SessionStart", "BeforeAgent", "BeforeTool", "Notification", "AfterTool", "AfterAgent")
# GEMINI_CLI is set in the shell commands of a Gemini CLI, and so in any other that one of them starts.
_GEMINI_HOOK = f"""\
[ -n "${HOOK_VARIABLE}" ] && [ -z "$GEMINI_CLI" ] && exec "${HOOK_VARIABLE}" gemini
exec cat >/dev/null
"""
# It may draw a long prompt for over a minute, its usual limit, before it feeds that to the waiting hook.
_GEMINI_HOOK_MILLISECONDS = 600_000


@dataclass(frozen=True)
class Setting:
    hook: Path
    # The job's own, for files that last as long as it does.
    folder: Path
    cwd: Path
    env: Mapping[str, str]
    yolo: bool
    # The commands, by their first words, that it reports on a task with and may run unasked.
    reporting: tuple[str, ...] = ()
    dispatched: bool = False
    # It was given leave to start jobs.
    drives: bool = False


def attach(hooks: Hooks, setting: Setting, arguments: list[str]) -> Addition:
    """Blocks. It may take from the caller's `arguments` what it has merged into its own."""
    command = f"{shlex.quote(str(setting.hook))} {hooks}"
    match hooks:
        case Hooks.CLAUDE:
            return _claude(command, setting, arguments)
        case Hooks.CODEX:
            return _codex(command, setting)
        case Hooks.GEMINI:
            return _gemini(setting, arguments)
        case Hooks.OPENCODE:
            return _opencode(setting)
    return Addition()


def _object(text: str | bytes, origin: str) -> dict[str, Any]:
    try:
        found = json.loads(text)
    except ValueError as error:
        raise FleetError(
            Code.BAD_INPUT, f"{origin} is not JSON: {error}", "Mend it, or leave it out."
        ) from None
    if not isinstance(found, dict):
        raise FleetError(Code.BAD_INPUT, f"{origin} is not a JSON object", "Mend it, or leave it out.")
    return found


def _take_settings(arguments: list[str], cwd: Path) -> dict[str, Any]:
    """A second --settings would replace ours, so the caller's become part of ours."""
    value = "{}"
    while found := [at for at, each in enumerate(arguments) if each.partition("=")[0] == "--settings"]:
        _, equals, value = arguments.pop(found[0]).partition("=")
        value = value if equals or found[0] == len(arguments) else arguments.pop(found[0])
    try:
        return _object(value if value.lstrip().startswith("{") else (cwd / value).read_bytes(), "--settings")
    except OSError as error:
        raise FleetError(
            Code.NOT_FOUND,
            f"--settings {value} cannot be read: {error.strerror}",
            "It is a path on the host.",
        ) from None


def _claude(command: str, setting: Setting, arguments: list[str]) -> Addition:
    settings = _take_settings(arguments, setting.cwd)
    for event in _CLAUDE_EVENTS:
        ours = {"hooks": [{"type": "command", "command": command}]}
        settings.setdefault("hooks", {}).setdefault(event, []).append(ours)
    for words in setting.reporting:
        settings.setdefault("permissions", {}).setdefault("allow", []).append(f"Bash({words}:*)")
    if setting.yolo:
        settings["skipDangerousModePermissionPrompt"] = True
    else:
        asking = repository_grants.claude(setting.cwd, setting.env, settings)
        settings.setdefault("permissions", {}).update(asking)
    write_if_changed(setting.folder / "claude-settings.json", json.dumps(settings).encode())
    return Addition(["--settings", str(setting.folder / "claude-settings.json")])


def _codex(command: str, setting: Setting) -> Addition:
    """Each hook is trusted by its hash. Skipping the review would also run the user's unreviewed ones."""
    # It counts in the user's config.toml how often it has shown a tip.
    arguments, trusted = ["--no-daemon", "-c", "tui.show_tooltips=false"], []
    if not setting.yolo:
        arguments += repository_grants.codex(setting.cwd, setting.env)
    if setting.dispatched:  # with a read-only sandbox, Codex refuses to start with this
        arguments += ["--add-dir", str(setting.folder / "reports")]
    if setting.dispatched or setting.drives:
        # The job has the login environment, and Debian's profile would take `orca-fleet` off its PATH.
        arguments += ["-c", "allow_login_shell=false"]
    for event in _CODEX_EVENTS:
        name = re.sub(r"(?<=.)([A-Z])", r"_\1", event).lower()
        hook = {
            "async": False,
            "command": command,
            "timeout": 1 if name == "interrupt" else 600,
            "type": "command",
        }
        described = json.dumps(
            {"event_name": name, "hooks": [hook]}, separators=(",", ":"), ensure_ascii=False
        )
        digest = hashlib.sha256(described.encode()).hexdigest()
        trusted.append(f'"/<session-flags>/config.toml:{name}:0:0"={{trusted_hash="sha256:{digest}"}}')
        quoted = json.dumps(command, ensure_ascii=False)
        arguments += ["-c", f'hooks.{event}=[{{hooks=[{{type="command",command={quoted}}}]}}]']
    return Addition([*arguments, "-c", f"hooks.state={{{','.join(trusted)}}}"])


def _gemini(setting: Setting, given: list[str]) -> Addition:
    """It takes hooks only from settings files and extensions. Ours does nothing outside our launches."""
    folder = own_settings.folder("gemini", setting.env) / "extensions/orca-fleet"
    hook = {"name": "orca-fleet", "type": "command", "command": f"sh {shlex.quote(str(folder / 'hook.sh'))}"}
    hooks = {
        "hooks": {
            event: [{"hooks": [hook | {"timeout": _GEMINI_HOOK_MILLISECONDS}]}] for event in _GEMINI_EVENTS
        }
    }
    write_if_changed(folder / "hook.sh", _GEMINI_HOOK.encode())
    write_if_changed(folder / "hooks/hooks.json", json.dumps(hooks).encode())
    write_if_changed(folder / "gemini-extension.json", b'{"name": "orca-fleet", "version": "1.0.0"}')
    arguments = _gemini_policies(setting)
    if not setting.yolo:
        arguments += repository_grants.gemini(setting.cwd, setting.env, given)
    return Addition(arguments, {HOOK_VARIABLE: str(setting.hook)})


def _gemini_policies(setting: Setting) -> list[str]:
    """The flag takes the place of the user's own policies, so those are named again.

    `--allowed-tools` will not do: with it, Gemini CLI denies every other shell command without asking.
    """
    ours, folder = setting.folder / "gemini-policy.toml", own_settings.folder("gemini", setting.env)
    rule = '[[rule]]\ntoolName = "run_shell_command"\ndecision = "allow"\npriority = 0\n'
    write_if_changed(
        ours, f"{rule}commandPrefix = {json.dumps(setting.reporting, ensure_ascii=False)}\n".encode()
    )
    files = [setting.cwd / ".gemini/settings.json", folder / "settings.json"]
    named = [
        path
        for file in files
        for path in own_settings.as_list(own_settings.at(own_settings.read(file), "policyPaths"))
    ]
    return [f"--policy={path}" for path in [*(named or [folder / "policies"]), ours]]


def _opencode(setting: Setting) -> Addition:
    plugin, variable = setting.folder / "opencode-plugin.js", "OPENCODE_CONFIG_CONTENT"
    write_if_changed(plugin, resources.files(__package__).joinpath("opencode_plugin.js").read_bytes())
    config = _object(setting.env.get(variable) or "{}", variable)
    config["plugin"] = [*config.get("plugin", ()), plugin.as_uri()]
    ours = {HOOK_VARIABLE: str(setting.hook), "ORCA_FLEET_JOB_ALLOWED": json.dumps(setting.reporting)}
    if not setting.yolo:
        ours["ORCA_FLEET_JOB_ASKING"] = json.dumps(repository_grants.opencode(setting.cwd, setting.env))
    return Addition(env={variable: json.dumps(config), **ours})
