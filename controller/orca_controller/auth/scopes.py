"""What a paired device may ask: the calls that orca_proto/verbs.py gives its scope, some only in part."""

from collections.abc import Callable
from typing import Any

from google.protobuf.message import Message

from orca_proto.v1.conversations_pb2 import ACCOUNT_CHANGE_USE
from orca_proto.v1.model_pb2 import AttachInput
from orca_proto.v1.plans_pb2 import TaskChange
from orca_proto.v1.watching_pb2 import SCOPE_OPERATOR, SCOPE_VIEWER, DeviceScope
from orca_proto.verbs import Caller, may_call

_CALLERS = {SCOPE_VIEWER: Caller.VIEWER, SCOPE_OPERATOR: Caller.OPERATOR}


def _only_watches(message: AttachInput) -> bool:
    if message.HasField("open"):
        return message.open.read_only
    return message.WhichOneof("kind") in ("resize", "shown", "repaint")


def _only_decides_gate(request: TaskChange) -> bool:
    return request.verb in (TaskChange.APPROVE, TaskChange.REJECT) and not request.HasField("base")


# Every message of such a call has to pass its test.
RESTRICTIONS: dict[tuple[Caller, str], Callable[[Any], bool]] = {
    (Caller.VIEWER, "Controller/Attach"): _only_watches,
    (Caller.VIEWER, "Plans/ReadInbox"): lambda request: not request.acknowledge,
    (Caller.OPERATOR, "Agents/Prompt"): lambda request: not request.files,
    (Caller.OPERATOR, "Plans/ChangeTask"): _only_decides_gate,
    (Caller.OPERATOR, "Conversations/ChangeAccount"): lambda request: request.change == ACCOUNT_CHANGE_USE,
}


def has_call(scope: DeviceScope.ValueType, call: str) -> bool:
    return may_call(_CALLERS[scope], call)


def allows(scope: DeviceScope.ValueType, call: str, message: Message) -> bool:
    test = RESTRICTIONS.get((_CALLERS[scope], call))
    return has_call(scope, call) and (test is None or test(message))
