"""The keys that a user's own key map has for what we press: to send, choose, confirm and interrupt."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from orca_proto import keys
from orca_proto.agent import Agent, Keymap
from orca_proto.errors import FleetError
from orca_relay.agents.adapters import own_settings
from orca_relay.agents.adapters.own_settings import as_list, at

# As the kitty keyboard protocol numbers them. All four agents read that.
_MODIFIERS = {
    "shift": 1,
    "alt": 2,
    "opt": 2,
    "option": 2,
    "meta": 2,
    "ctrl": 4,
    "control": 4,
    "super": 8,
    "cmd": 8,
}
_ALT, _CTRL = 2, 4


class _Bindings(NamedTuple):
    """For each, the chords that do it, by their names. A chord is keys with spaces between them."""

    submit: list[str]
    confirm: list[str]
    interrupt: list[str]
    up: list[str]
    down: list[str]


def with_own_keys(agent: Agent, env: Mapping[str, str], cwd: Path) -> Agent:
    """Blocks. A key of the agent's row stays where the key map has none that a terminal can send."""
    if agent.keymap is Keymap.NONE:
        return agent
    bound = _READERS[agent.keymap](own_settings.folder(agent.keymap, env), env, cwd)
    return msgspec.structs.replace(
        agent,
        submit_keys=_rebound(agent.submit_keys, "\r", bound.submit),
        confirm_keys=_rebound(agent.confirm_keys, "\r", bound.confirm),
        interrupt_keys=_rebound(agent.interrupt_keys, "\x1b", bound.interrupt),
        up_keys=_in_place_of("up", bound.up) or agent.up_keys,
        down_keys=_in_place_of("down", bound.down) or agent.down_keys,
    )


def _in_place_of(arrow: str, chords: list[str]) -> tuple[str, ...]:
    """Nothing while the arrow is bound, as its bytes depend on the terminal's mode."""
    usual = _encode(arrow)
    pressed = _rebound((usual,), usual, chords)
    return () if pressed == (usual,) else pressed


def _rebound(pressed: tuple[str, ...], usual: str, chords: list[str]) -> tuple[str, ...]:
    encoded = ([_encode(name) for name in chord.split()] for chord in chords if isinstance(chord, str))
    usable = [chord for chord in encoded if chord and all(chord)]
    if not usable or [usual] in usable:
        return pressed
    return tuple(each for key in pressed for each in (usable[0] if key == usual else [key]))


def _encode(name: str) -> str:
    """Empty for a key that we cannot send."""
    *modifiers, key = re.split(r"(?<=\w)[+-](?=.)", name.lower())
    try:
        held, plain = sum({_MODIFIERS[each] for each in modifiers}), keys.encode(key).decode()
    except (KeyError, FleetError):
        return ""
    if not held:
        return plain
    if len(plain) > 1:
        return ""
    if held == _CTRL and "a" <= plain <= "z":
        return chr(ord(plain) & 0x1F)
    return "\x1b" + plain if held == _ALT else f"\x1b[{ord(plain)};{held + 1}u"


def _claude(folder: Path, env: Mapping[str, str], cwd: Path) -> _Bindings:
    blocks = as_list(at(own_settings.read(folder / "keybindings.json"), "bindings"))

    def chords(context: str, action: str, usual: str, *others: str) -> list[str]:
        bound = dict.fromkeys([usual, *others], action)
        for block in blocks:
            if at(block, "context") == context and isinstance(at(block, "bindings"), dict):
                for chord, does in block["bindings"].items():
                    bound[usual if _encode(chord) == _encode(usual) else chord] = does
        return [chord for chord, does in bound.items() if does == action]

    return _Bindings(
        chords("Chat", "chat:submit", "enter"),
        chords("Select", "select:accept", "enter"),
        chords("Chat", "chat:cancel", "escape"),
        chords("Select", "select:previous", "up", "ctrl+p", "k"),
        chords("Select", "select:next", "down", "ctrl+n", "j"),
    )


def _codex(folder: Path, env: Mapping[str, str], cwd: Path) -> _Bindings:
    keymap = at(own_settings.read(folder / "config.toml"), "tui", "keymap")
    return _Bindings(
        as_list(at(keymap, "composer", "submit") or at(keymap, "global", "submit")),
        as_list(at(keymap, "list", "accept")),
        as_list(at(keymap, "chat", "interrupt_turn")),
        as_list(at(keymap, "list", "move_up")),
        as_list(at(keymap, "list", "move_down")),
    )


def _gemini(folder: Path, env: Mapping[str, str], cwd: Path) -> _Bindings:
    entries = as_list(own_settings.read(folder / "keybindings.json"))

    def chords(command: str, *usual: str) -> list[str]:
        bound = list(usual)
        for entry in entries:
            named = [str(each) for each in [*as_list(at(entry, "key")), *as_list(at(entry, "keys"))]]
            if at(entry, "command") == command:
                bound += named
            elif at(entry, "command") == f"-{command}":
                bound = [each for each in bound if _encode(each) not in map(_encode, named)]
        return bound

    # Escape ends a turn whatever the key map says.
    return _Bindings(
        chords("input.submit", "enter"),
        chords("basic.confirm", "enter"),
        [],
        chords("nav.dialog.up", "up", "k"),
        chords("nav.dialog.down", "down", "j"),
    )


def _opencode(folder: Path, env: Mapping[str, str], cwd: Path) -> _Bindings:
    names = ("tui.json", "tui.jsonc")
    files = [folder / name for name in names] + [
        Path(each) for each in as_list(env.get("OPENCODE_TUI_CONFIG"))
    ]
    files += [place / name for place in (cwd, cwd / ".opencode") for name in names]
    bound: dict[str, Any] = {"leader": "ctrl+x"}
    for file in files:
        if isinstance(given := at(own_settings.read(file), "keybinds"), dict):
            bound |= given

    def chords(action: str) -> list[str]:
        listed = ",".join(str(at(each, "key") or each) for each in as_list(bound.get(action)))
        return listed.replace("<leader>", f"{bound['leader']} ").split(",")

    return _Bindings(chords("input_submit"), [], chords("session_interrupt"), [], [])


_READERS: dict[Keymap, Callable[[Path, Mapping[str, str], Path], _Bindings]] = {
    Keymap.CLAUDE: _claude,
    Keymap.CODEX: _codex,
    Keymap.GEMINI: _gemini,
    Keymap.OPENCODE: _opencode,
}
