"""OpenCode. It has no hooks, so our plugin, opencode_plugin.js, reports its events in the usual form."""

import contextlib
import hashlib
import json
import re
import shlex
import sqlite3
from collections.abc import Iterator, Sequence
from importlib import resources
from pathlib import Path
from typing import Any

from orca_machine.files.atomic import write_if_changed
from orca_proto.agent import Agent
from orca_relay.agents.adapters.base import HOOK_VARIABLE, Adapter, LaunchContext, LaunchOptions
from orca_relay.agents.adapters.shared import settings
from orca_relay.agents.adapters.shared.approvals import ApprovalFormat
from orca_relay.agents.adapters.shared.keymaps import KeyBindings
from orca_relay.agents.adapters.shared.needs import MODEL_KEYS, Needs
from orca_relay.agents.adapters.shared.settings import Env
from orca_relay.agents.events import Event, Kind, Tokens, damage, stamped
from orca_relay.agents.json_values import (
    Json,
    as_count,
    as_dict,
    as_dicts,
    as_list,
    as_number,
    as_text,
    decode_object,
    lookup,
    to_text,
)
from orca_relay.agents.transcripts import store

_CONFIG_VARIABLE = "OPENCODE_CONFIG_CONTENT"
_CONFIG_FILES = ("opencode.json", "opencode.jsonc")
_KEYMAP_FILES = ("tui.json", "tui.jsonc")
_OWN_FILES = (
    *("*.json", "*.jsonc", "*.md", "*.lock", "node_modules", "themes"),
    *(f"{name}{ending}" for name in ("agent", "command", "plugin", "skill", "tool") for ending in ("", "s")),
)
# In its data folder: the conversations that have come from another machine, until it has imported them.
_ARRIVED = "orca-fleet-arrived"
_APPROVALS_FILE = "opencode-approvals"
# Its ids sort by their first part, which is a time. The rest is random.
_ID = re.compile(rb'"((?:ses|msg|prt)_[0-9a-f]{12})([0-9A-Za-z]{14})"')
# The providers whose hosts do not follow from the name of their key.
_PROVIDERS = {
    "openai": ["api.openai.com", "auth.openai.com", "chatgpt.com"],
    "google": ["generativelanguage.googleapis.com"],
    "github-copilot": ["api.githubcopilot.com"],
}


class _Approvals(ApprovalFormat):
    """It forgets them when it exits, so our plugin writes them down. A rule is a permission and a pattern."""

    def files(self, config: Path, top: Path, cwd: Path, job_folder: Path) -> list[Path]:
        return [job_folder / _APPROVALS_FILE]

    def rules_in(self, text: str) -> list[str]:
        return re.findall(r"(?m)^(\S+ .+)\n", text)


class OpenCode(Adapter):
    name = "opencode"
    approvals = _Approvals()

    def attach_hooks(self, launch: LaunchContext) -> LaunchOptions:
        plugin = launch.job_folder / "opencode-plugin.js"
        write_if_changed(plugin, resources.files(__package__).joinpath("opencode_plugin.js").read_bytes())
        config = settings.parse_object(launch.env.get(_CONFIG_VARIABLE) or "{}", _CONFIG_VARIABLE)
        config["plugin"] = [*config.get("plugin", ()), plugin.as_uri()]
        env = {
            _CONFIG_VARIABLE: json.dumps(config),
            HOOK_VARIABLE: str(launch.hook_program),
            "ORCA_FLEET_JOB_ALLOWED": json.dumps(launch.allowed_commands),
        }
        if launch.attachments:
            env["ORCA_FLEET_JOB_ATTACHMENTS"] = str(launch.attachments)
        if not launch.yolo:
            env["ORCA_FLEET_JOB_ASKING"] = json.dumps(_repository_grants(launch))
            env["ORCA_FLEET_JOB_APPROVED"] = json.dumps(launch.approved)
            env["ORCA_FLEET_JOB_APPROVALS"] = str(launch.job_folder / _APPROVALS_FILE)
        if launch.env_outside_account is not None:
            # An account replaces XDG_DATA_HOME. The plugin restores it for the commands that OpenCode runs.
            env["ORCA_FLEET_JOB_DATA_HOME"] = launch.env_outside_account.get("XDG_DATA_HOME", "")
        return LaunchOptions(env=env)

    def key_bindings(self, env: Env, cwd: Path) -> KeyBindings:
        files = [_config_folder(env) / name for name in _KEYMAP_FILES]
        if named := env.get("OPENCODE_TUI_CONFIG"):
            files.append(Path(named))
        files += [folder / name for folder in (cwd, cwd / ".opencode") for name in _KEYMAP_FILES]
        bound: Json = {"leader": "ctrl+x"}
        for file in files:
            bound |= as_dict(lookup(settings.read(file), "keybinds"))

        def chords(action: str) -> list[str]:
            listed = ",".join(str(lookup(each, "key") or each) for each in as_list(bound.get(action)))
            return listed.replace("<leader>", f"{bound['leader']} ").split(",")

        return KeyBindings(submit=chords("input_submit"), interrupt=chords("session_interrupt"))

    def transcript_store(self, env: Env) -> "Transcripts":
        return Transcripts(self.name, settings.folder(env, "XDG_DATA_HOME", ".local/share") / "opencode")

    def before_resume(self, command: Sequence[str], conversation: str) -> str:
        """Only OpenCode writes to its database, and in a sandbox only the one in there may."""
        name = shlex.quote(f"{_ARRIVED}/{conversation}.json")
        file = f'"${{XDG_DATA_HOME:-$HOME/.local/share}}"/opencode/{name}'
        take_in = f"{shlex.join(command)} import {file} </dev/null >&2 && rm {file}"
        return f"if [ -e {file} ]; then {take_in}; fi"

    def needs(self, agent: Agent, env: Env) -> Needs:
        """Its service is that of each provider that is set up, by a key, a sign-in or its config."""
        folder, data = _config_folder(env), self.transcript_store(env).home
        providers = {**as_dict(settings.read(data / "auth.json"))}
        for name in _CONFIG_FILES:
            providers |= as_dict(lookup(settings.read(folder / name), "provider"))
        hosts = [host for name, host in MODEL_KEYS.items() if env.get(name)] + ["opencode.ai", "models.dev"]
        for name in providers:
            hosts += _PROVIDERS.get(name, [MODEL_KEYS.get(f"{name.upper()}_API_KEY", "")])
        urls = (lookup(each, "options", "baseURL") for each in providers.values())
        named = re.findall(
            r"\{env:(\w+)\}", "".join(settings.read_text(folder / name) for name in _CONFIG_FILES)
        )
        return Needs(
            [*(f"{host}:443" for host in hosts if host), *map(str, filter(None, urls))],
            ["OPENCODE_*", *MODEL_KEYS, *named],
            [(folder, _OWN_FILES), (data, ("auth.json",))],
        )

    def in_sandbox(self, launch: LaunchContext) -> LaunchOptions:
        """A sandbox has no XDG_DATA_HOME of the login's to go back to."""
        return LaunchOptions(env={"OPENCODE_DISABLE_AUTOUPDATE": "1", "ORCA_FLEET_JOB_DATA_HOME": ""})


def _config_folder(env: Env) -> Path:
    return settings.folder(env, "XDG_CONFIG_HOME", ".config") / "opencode"


def _repository_grants(launch: LaunchContext) -> Json:
    """For each permission that the repository allows outright, the user's own rule for it, or None."""

    def outright(config: Any) -> Json:
        rules = lookup(config, "permission")
        rules = rules if isinstance(rules, dict) else {"*": rules}
        return {name: rule if isinstance(rule, str) else lookup(rule, "*") for name, rule in rules.items()}

    users: Json = {}
    for name in _CONFIG_FILES:
        users |= outright(settings.read(_config_folder(launch.env) / name))
    names = [*_CONFIG_FILES, *(f".opencode/{name}" for name in _CONFIG_FILES)]
    repository = settings.of_repository(launch.cwd, *names)
    allowed = [name for each in repository for name, rule in outright(each).items() if rule == "allow"]
    return {name: users.get(name) for name in allowed}


# A message's id, the millisecond of its making, its fields unless they are damaged, and its parts by id.
_Message = tuple[str, int, Json | None, dict[str, Json]]


class Transcripts(store.DatabaseStore):
    """One SQLite file of sessions, their messages, and the parts of those. We only ever read it.

    A conversation travels in the format of `opencode export`, and is read from that until its import.
    """

    def sources(self) -> Iterator[store.Source]:
        for entry in store.entries(self.home / _ARRIVED):
            with contextlib.suppress(FileNotFoundError):
                if entry.name.endswith(".json") and self.is_safe(entry.path):
                    yield store.Source(entry.path, entry.name.removesuffix(".json"), 0, entry.stat().st_mtime)
        path = self.home / "opencode.db"
        if not path.exists() or not self.is_safe(path):
            return
        last_message = "SELECT coalesce(max(time_updated), 0) FROM message WHERE session_id = session.id"
        query = f"SELECT id, parent_id, directory, max(time_updated, ({last_message})) FROM session"
        for own, parent, folder, changed in list(_rows(path, query)):
            yield store.Source(str(path), parent or own, 0, changed / 1000, 0, own if parent else "", folder)

    def messages(
        self, source: store.Source, *, since: int = 0, newest_first: bool = False
    ) -> Iterator[list[Event]]:
        read = _arrived_messages if self.own_files(source) else _stored_messages
        for identity, created, message, parts in read(source, since, newest_first=newest_first):
            at = created / 1000
            if message is None:
                yield stamped([damage(f"the message {identity} is damaged")], at, identity)
                continue
            role, complete = as_text(message.get("role")), "completed" in as_dict(message.get("time"))
            found = []
            for part_id, part in parts.items():
                found += stamped(_part(part, role, complete=complete), at, part_id)
            yield found + stamped(_error_and_usage(message), at, identity)

    def own_files(self, source: store.Source) -> dict[str, Path]:
        path = Path(source.path)
        return {path.name: path} if path.parent.name == _ARRIVED else {}

    def exported(self, source: store.Source, scratch: Path) -> dict[str, Path]:
        if arrived := self.own_files(source):
            return arrived
        session, path = source.conversation, scratch / f"{source.conversation}.json"
        with path.open("w") as file:
            file.write(f'{{"info": {json.dumps(_session(source))}, "messages": [')
            messages = (each for each in _stored_messages(source, 0, newest_first=False) if each[2])
            for number, (identity, _, message, parts) in enumerate(messages):
                ids = {"sessionID": session, "messageID": identity}
                whole = {
                    "info": as_dict(message) | {"id": identity, "sessionID": session},
                    "parts": [part | ids | {"id": part_id} for part_id, part in parts.items() if part],
                }
                file.write(f"{',' if number else ''}\n{json.dumps(whole)}")
            file.write("]}\n")
        return {path.name: path}

    def id_of_copy(self, conversation: str, seed: str) -> str:
        return self.line_in_copy(f'"{conversation}"'.encode(), conversation, seed).decode().strip('"')

    def line_in_copy(self, line: bytes, conversation: str, seed: str) -> bytes:
        """Messages and parts get new ids too, as no two sessions of a database can share one."""

        def renamed(match: re.Match[bytes]) -> bytes:
            digest = hashlib.sha256(seed.encode(errors="replace") + match[0]).hexdigest()
            return b'"%s%s"' % (match[1], digest[: len(match[2])].encode())

        return _ID.sub(renamed, line)

    def destination(self, name: str, conversation: str, cwd: Path) -> tuple[Path, str] | None:
        return (self.home / _ARRIVED / name, conversation) if name == f"{conversation}.json" else None


def _session(source: store.Source) -> Json:
    """Its project and its folder are set where it is imported."""
    query = "SELECT slug, title, version, time_created, time_updated, revert FROM session WHERE id = ?"
    for slug, title, version, created, updated, revert in _rows(
        Path(source.path), query, source.conversation
    ):
        info = {"id": source.conversation, "slug": slug, "title": title, "version": version}
        info["time"] = {"created": created, "updated": updated}
        if undone := decode_object(revert or ""):  # its snapshot is of files that stay behind
            info["revert"] = {key: undone[key] for key in ("messageID", "partID") if key in undone}
        return info
    raise FileNotFoundError(f"{source.path} no longer has the session {source.conversation}")


def _stored_messages(source: store.Source, since: int, *, newest_first: bool) -> Iterator[_Message]:
    path, session = Path(source.path), source.part or source.conversation
    query = "SELECT id, time_created, data FROM message WHERE session_id = ? AND time_created >= ?"
    order = "ORDER BY time_created DESC, id DESC" if newest_first else "ORDER BY time_created, id"
    parts_query = "SELECT id, data FROM part WHERE message_id = ? ORDER BY id"
    for identity, created, data in _rows(path, f"{query} {order}", session, since):
        parts = {key: decode_object(part) or {} for key, part in _rows(path, parts_query, identity)}
        yield identity, created, decode_object(data), parts


def _arrived_messages(source: store.Source, since: int, *, newest_first: bool) -> Iterator[_Message]:
    messages = as_dicts(lookup(decode_object(settings.read_text(Path(source.path))), "messages"))
    for each in reversed(messages) if newest_first else messages:
        info = as_dict(each.get("info"))
        if (created := as_count(lookup(info, "time", "created"))) >= since:
            parts = {as_text(part.get("id")): part for part in as_dicts(each.get("parts"))}
            yield as_text(info.get("id")), created, info, parts


def _rows(path: Path, query: str, *values: object) -> Iterator[Any]:
    try:
        with contextlib.closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as database:
            yield from database.execute(query, values)
    except sqlite3.Error as error:
        raise OSError(f"{path} cannot be read: {error}") from None


def _part(part: Json, role: str, *, complete: bool) -> list[Event]:
    text, state = as_text(part.get("text")), as_dict(part.get("state"))
    streaming = "time" in part and "end" not in as_dict(part["time"]) and not complete
    match part.get("type"):
        case "text" | "reasoning" if text and not part.get("synthetic") and not streaming:
            return [Event(Kind.TEXT if part["type"] == "text" else Kind.THINKING, text, role)]
        case "file" if as_text(part.get("mime")).startswith("image/"):
            return [Event(Kind.IMAGE, as_text(part["mime"]), role)]
        case "tool" if state.get("status") != "pending":
            key, name = as_text(part.get("callID")), as_text(part.get("tool"))
            call = Event(Kind.TOOL_CALL, to_text(state.get("input")), role, tool=name, key=key)
            output = to_text(state.get("output") or state.get("error"))
            result = Event(Kind.TOOL_RESULT, output, "tool", key=key, failed=state.get("status") == "error")
            return [call] if state.get("status") == "running" else [call, result]
    return []


def _error_and_usage(message: Json) -> list[Event]:
    found = []
    if error := as_text(lookup(message, "error", "data", "message")):
        found.append(Event(Kind.TEXT, error, "assistant", failed=True))
    used, times = as_dict(message.get("tokens")), as_dict(message.get("time"))
    output = as_count(used.get("output")) + as_count(used.get("reasoning"))
    read, written = as_count(lookup(used, "cache", "read")), as_count(lookup(used, "cache", "write"))
    spent = Tokens(as_count(used.get("input")), output, read, written)
    if spent != Tokens() and times.get("completed"):
        # A fork copies its parent's messages under new ids, but with their times.
        key = f"{times.get('created')}-{times['completed']}"
        model, cost = as_text(message.get("modelID")), as_number(message.get("cost"))
        found.append(Event(Kind.USAGE, key=key, model=model, tokens=spent, cost=cost))
    return found
