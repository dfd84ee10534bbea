"""What a request may ask for that an earlier relay or controller would ignore without a word.

Each names its capabilities when it is greeted, and its caller checks them before such a request.
"""

from collections.abc import Collection, Iterable

from orca_proto.v1.model_pb2 import Intent

SANDBOX = "sandbox"
MODEL = "model"
HANDOFF = "handoff"
FILES = "files"
# As an error calls each.
_DESCRIPTIONS = {
    FILES: "attached files",
    SANDBOX: "a sandbox",
    MODEL: "--model",
    HANDOFF: "taking this conversation",
}
ALL = tuple(_DESCRIPTIONS)


def needed_by(intents: Iterable[Intent]) -> set[str]:
    needed = set()
    for intent in intents:
        if intent.HasField("sandbox"):
            needed.add(SANDBOX)
        if intent.agent.model:
            needed.add(MODEL)
    return needed


def lacking(needed: Collection[str], named: Collection[str]) -> str:
    """Describes one capability that is needed and not named. Empty if there is none."""
    return next((text for name, text in _DESCRIPTIONS.items() if name in needed and name not in named), "")
