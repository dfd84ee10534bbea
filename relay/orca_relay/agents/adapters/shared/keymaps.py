"""Turning the bindings of a user's key map into the bytes that we have to type."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from orca_proto import keys
from orca_proto.agent import Agent
from orca_proto.errors import FleetError

# As the kitty keyboard protocol numbers them. Every agent with a key map reads that protocol.
_SHIFT, _ALT, _CTRL, _SUPER = 1, 2, 4, 8
_MODIFIERS = {
    "shift": _SHIFT,
    **dict.fromkeys(("alt", "opt", "option", "meta"), _ALT),
    **dict.fromkeys(("ctrl", "control"), _CTRL),
    **dict.fromkeys(("super", "cmd"), _SUPER),
}


class KeyBindings(NamedTuple):
    """The chords that are bound to each action. A chord is key names with spaces between: "ctrl+x s"."""

    submit: Sequence[str] = ()
    confirm: Sequence[str] = ()
    interrupt: Sequence[str] = ()
    up: Sequence[str] = ()
    down: Sequence[str] = ()

    def applied_to(self, agent: Agent) -> Agent:
        """A key of the agent's row stays if the key map has none that a terminal can send."""
        return msgspec.structs.replace(
            agent,
            submit_keys=_rebound(agent.submit_keys, "\r", self.submit),
            confirm_keys=_rebound(agent.confirm_keys, "\r", self.confirm),
            interrupt_keys=_rebound(agent.interrupt_keys, "\x1b", self.interrupt),
            up_keys=_in_place_of("up", self.up) or agent.up_keys,
            down_keys=_in_place_of("down", self.down) or agent.down_keys,
        )


def _in_place_of(arrow: str, chords: Sequence[str]) -> tuple[str, ...]:
    """Returns nothing while the arrow is still bound, as its bytes depend on the terminal's mode."""
    usual = encode_key(arrow)
    pressed = _rebound((usual,), usual, chords)
    return () if pressed == (usual,) else pressed


def _rebound(pressed: tuple[str, ...], usual: str, chords: Sequence[str]) -> tuple[str, ...]:
    encoded = ([encode_key(name) for name in chord.split()] for chord in chords if isinstance(chord, str))
    usable = [chord for chord in encoded if chord and all(chord)]
    if not usable or [usual] in usable:
        return pressed
    return tuple(each for key in pressed for each in (usable[0] if key == usual else [key]))


def encode_key(name: str) -> str:
    """Returns "" for a key that we cannot send."""
    *modifiers, key = re.split(r"(?<=\w)[+-](?=.)", name.lower())
    try:
        held = sum({_MODIFIERS[each] for each in modifiers})
        plain = keys.encode(key).decode()
    except (KeyError, FleetError):
        return ""
    if not held:
        return plain
    if len(plain) > 1:
        return ""
    if held == _CTRL and "a" <= plain <= "z":
        return chr(ord(plain) & 0x1F)
    return "\x1b" + plain if held == _ALT else f"\x1b[{ord(plain)};{held + 1}u"
