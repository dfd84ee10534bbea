"""Whether an agent is signed in on this host.

Finding no key proves little, as each agent has many places for one. So an agent that can say is asked.
Nothing that is read here leaves this module, and no server is asked whether it would accept a key.
"""

import asyncio
import contextlib
import io
import json
import sys
import tomllib
from collections.abc import Callable, Mapping, Sequence
from enum import Enum, auto
from pathlib import Path
from typing import Any

import dotenv

from orca_machine import programs
from orca_proto import VERSION
from orca_proto.agent import Agent
from orca_relay import keychain

# Codex answers within a second, unless the machine is very busy.
_ASK_SECONDS = 10.0
# Where Gemini CLI has the settings of all users, unless its variables name other files.
_GEMINI_SYSTEM = ("/etc/gemini-cli", "/Library/Application Support/GeminiCli")


class SignIn(Enum):
    IN = auto()
    OUT = auto()
    # It finds no login, and cannot look where it keeps one.
    KEYCHAIN_LOCKED = auto()
    UNKNOWN = auto()


def has_credentials(agent: Agent, env: Mapping[str, str]) -> bool:
    """Whether one of its row's variables or files is there. Blocks."""
    variables = {**_own_variables(agent, env), **env}
    if any(variables.get(each) for each in agent.credentials if "/" not in each):
        return True
    files = (_home(env) / each for each in agent.credentials if "/" in each)
    return not _is_moved(agent, env) and any(map(Path.exists, files))


async def sign_in(agent: Agent, program: str, env: Mapping[str, str]) -> SignIn:
    command = [program, *agent.command[1:]]
    if agent.id == "codex":  # its terminal takes no key from the variables of its row
        found = await _ask_codex(command, agent, env)
    elif await asyncio.to_thread(has_credentials, agent, env):
        found = SignIn.IN
    elif agent.id == "claude":
        found = await _ask_claude(command, env)
    elif agent.id == "gemini":
        found = await asyncio.to_thread(_gemini_without_key, env)
    elif agent.credentials and not _is_moved(agent, env) and sys.platform != "darwin":
        found = SignIn.OUT
    else:
        found = SignIn.UNKNOWN
    if found is SignIn.OUT and await is_locked_out(agent, env):
        return SignIn.KEYCHAIN_LOCKED
    return found


async def is_locked_out(agent: Agent, env: Mapping[str, str]) -> bool:
    """For an agent that finds no login: whether a locked Keychain may hold one."""
    if agent.id == "codex":
        config = await asyncio.to_thread(_codex_config, env)
        uses_keychain = config.get("cli_auth_credentials_store") in ("keyring", "auto")
    elif agent.id == "gemini":
        uses_keychain = await asyncio.to_thread(_gemini_without_key, env) is SignIn.UNKNOWN
    else:
        uses_keychain = agent.id == "claude"
    return uses_keychain and await keychain.is_locked(env)


def _home(env: Mapping[str, str]) -> Path:
    return Path(env.get("HOME") or Path.home())


def _is_moved(agent: Agent, env: Mapping[str, str]) -> bool:
    return any(map(env.get, agent.account_variables))


def _text(file: Path) -> str:
    try:
        return file.read_text("utf-8", "replace")
    except OSError:
        return ""


def _parsed(text: str, parse: Callable[[str], Any]) -> dict[str, Any]:
    try:
        return _table(parse(text))
    except ValueError:
        return {}


def _table(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _dotenv(file: Path) -> dict[str, str | None]:
    return dotenv.dotenv_values(stream=io.StringIO(_text(file)), interpolate=False)


def _own_variables(agent: Agent, env: Mapping[str, str]) -> dict[str, Any]:
    """Those that the agent sets for itself, from its own files."""
    match agent.id:
        case "claude":
            folder = Path(env.get("CLAUDE_CONFIG_DIR") or _home(env) / ".claude")
            return _table(_parsed(_text(folder / "settings.json"), json.loads).get("env"))
        case "codex":
            return _dotenv(_codex_folder(env) / ".env")
        case "gemini":
            return _dotenv(_gemini_home(env) / ".env") | _dotenv(_gemini_home(env) / ".gemini/.env")
    return {}


async def _ask_claude(command: Sequence[str], env: Mapping[str, str]) -> SignIn:
    # A version without this command refuses the flag, where it would take the two words for a prompt.
    answer = await programs.query([*command, "auth", "status", "--json"], env)
    said = _parsed(answer.output.decode(errors="replace"), json.loads) if answer else {}
    if "loggedIn" not in said:
        return SignIn.UNKNOWN
    return SignIn.IN if said["loggedIn"] else SignIn.OUT


def _codex_folder(env: Mapping[str, str]) -> Path:
    return Path(env.get("CODEX_HOME") or _home(env) / ".codex")


def _codex_config(env: Mapping[str, str]) -> dict[str, Any]:
    return _parsed(_text(_codex_folder(env) / "config.toml"), tomllib.loads)


async def _ask_codex(command: Sequence[str], agent: Agent, env: Mapping[str, str]) -> SignIn:
    """Through its app server, since `codex login status` takes no notice of a provider of the user's own."""
    said: dict[str, Any] = {}
    with contextlib.suppress(OSError, ValueError):  # a time-out is an OSError too
        async with (
            asyncio.timeout(_ASK_SECONDS),
            programs.started([*command, "app-server"], env=env) as codex,
        ):
            await _call(codex, "initialize", {"clientInfo": {"name": "orca-fleet", "version": VERSION}})
            codex.stdin.write(b'{"method": "initialized"}\n')
            said = await _call(codex, "account/read", {"refreshToken": False})
    if said.get("account"):
        return SignIn.IN
    if "requiresOpenaiAuth" not in said:
        return SignIn.UNKNOWN
    return SignIn.OUT if said["requiresOpenaiAuth"] else await asyncio.to_thread(_codex_provider, agent, env)


async def _call(codex: programs.Program, method: str, params: object) -> dict[str, Any]:
    if not codex.stdin.is_closing():
        codex.stdin.write(json.dumps({"id": method, "method": method, "params": params}).encode() + b"\n")
    async for line in codex.stdout:
        if (message := _parsed(line.decode(errors="replace"), json.loads)).get("id") == method:
            return _table(message.get("result"))
    raise ConnectionError("it ended without an answer")


def _codex_provider(agent: Agent, env: Mapping[str, str]) -> SignIn:
    """It needs no account. A variable that it takes its key from may yet come with a job's `--env`."""
    config = _codex_config(env)
    provider = _table(_table(config.get("model_providers")).get(str(config.get("model_provider"))))
    variable = str(provider.get("env_key", ""))
    lacks_key = variable and not {**_own_variables(agent, env), **env}.get(variable)
    return SignIn.UNKNOWN if lacks_key else SignIn.IN


def _gemini_home(env: Mapping[str, str]) -> Path:
    return Path(env.get("GEMINI_CLI_HOME") or _home(env))


def _gemini_without_key(env: Mapping[str, str]) -> SignIn:
    """It has no command that says. Once a way to sign in is chosen, the key may be in a keyring."""
    folder = _gemini_home(env) / ".gemini"
    if (folder / "oauth_creds.json").exists():
        return SignIn.IN
    files = [folder / "settings.json"]
    files += [
        Path(each, name) for each in _GEMINI_SYSTEM for name in ("settings.json", "system-defaults.json")
    ]
    files += [Path(value) for name, value in env.items() if name.startswith("GEMINI_CLI_SYSTEM_")]
    # The files may hold comments, so they are searched and not parsed.
    is_chosen = any(key in _text(file) for file in files for key in ('"selectedType"', '"selectedAuthType"'))
    return SignIn.UNKNOWN if is_chosen else SignIn.OUT
