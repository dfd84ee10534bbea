"""What a device may ask. A call that is not listed for its scope does not exist for it."""

from collections.abc import Callable
from typing import Any

from orca_proto.v1.conversations_pb2 import ACCOUNT_CHANGE_USE
from orca_proto.v1.model_pb2 import AttachInput
from orca_proto.v1.plans_pb2 import TaskChange
from orca_proto.v1.watching_pb2 import SCOPE_OPERATOR, SCOPE_VIEWER

# Is put every message of the call.
_Test = Callable[[Any], bool]


def _whole(*calls: str) -> dict[str, _Test]:
    return dict.fromkeys(calls, lambda _: True)


def _only_watches(message: AttachInput) -> bool:
    if message.HasField("open"):
        return message.open.read_only
    return message.WhichOneof("kind") in ("resize", "shown", "repaint")


# No scope has a lane, whose bytes would pass the controller unread.
_VIEWER: dict[str, _Test] = {
    **_whole("Overview/Follow", "Controller/List", "Controller/ReadScreen", "Controller/ReadLog"),
    **_whole("Results/Locate", "Results/Diff"),
    **_whole("Conversations/ReadTranscript", "Conversations/CountUsage", "Conversations/ListAccounts"),
    "Controller/Attach": _only_watches,
    **_whole("Plans/ListTasks", "Agents/ListPrompts"),
    "Plans/ReadInbox": lambda request: not request.acknowledge,
}
_OPERATOR: dict[str, _Test] = {
    **_VIEWER,
    **_whole(
        "Agents/Answer", "Agents/Prompt", "Agents/Interrupt", "Controller/Attach", "Controller/SendInput"
    ),
    **_whole("Agents/ChangePrompt", "Plans/ReadInbox", "Plans/Reply"),
    "Plans/ChangeTask": lambda request: (
        request.verb in (TaskChange.APPROVE, TaskChange.REJECT) and not request.HasField("base")
    ),
    "Conversations/ChangeAccount": lambda request: request.change == ACCOUNT_CHANGE_USE,
}
SCOPES = {SCOPE_VIEWER: _VIEWER, SCOPE_OPERATOR: _OPERATOR}
