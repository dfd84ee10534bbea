"""What a paired device may ask: the calls that orca_proto/verbs.py gives its scope, some only in part."""

from collections.abc import Callable
from typing import Any

from orca_proto.v1.conversations_pb2 import ACCOUNT_CHANGE_REMOVE, ACCOUNT_CHANGE_USE, AccountRequest
from orca_proto.v1.model_pb2 import AttachInput
from orca_proto.v1.plans_pb2 import TaskChange
from orca_proto.v1.watching_pb2 import SCOPE_LAUNCHER, SCOPE_OPERATOR, SCOPE_VIEWER, DeviceScope, DeviceView
from orca_proto.verbs import OPERATOR, Caller, may_call

_CALLERS = {SCOPE_VIEWER: Caller.VIEWER, SCOPE_OPERATOR: Caller.OPERATOR, SCOPE_LAUNCHER: Caller.LAUNCHER}


def _only_watches(message: AttachInput) -> bool:
    if message.HasField("open"):
        return message.open.read_only
    return message.WhichOneof("kind") in ("resize", "shown", "repaint")


def _only_decides_gate(request: TaskChange) -> bool:
    return request.verb in (TaskChange.APPROVE, TaskChange.REJECT) and not request.HasField("base")


# For these callers, every message of the call has to pass the test.
RESTRICTIONS: dict[str, tuple[Caller, Callable[[Any], bool]]] = {
    "Controller/Attach": (Caller.VIEWER, _only_watches),
    "Plans/ReadInbox": (Caller.VIEWER, lambda request: not request.acknowledge),
    "Agents/Prompt": (Caller.OPERATOR, lambda request: not request.files),
    "Plans/ChangeTask": (OPERATOR, _only_decides_gate),
    # A file is only kept for a start or a prompt, and that is checked when it comes.
    "Attachments/Upload": (Caller.LAUNCHER, lambda frame: not frame.open.job),
}


def has_call(scope: DeviceScope.ValueType, call: str) -> bool:
    return may_call(_CALLERS[scope], call)


def least_with(call: str, *, above: DeviceScope.ValueType) -> str:
    """The name of the first wider scope that has the call. Empty if none has."""
    wider = (caller for scope, caller in _CALLERS.items() if scope > above and has_call(scope, call))
    return next((str(caller.name).lower() for caller in wider), "")


def _may_change_account(device: DeviceView, request: AccountRequest) -> bool:
    """It never forces a removal, which would delete conversations."""
    if request.change == ACCOUNT_CHANGE_REMOVE:
        return device.removes_accounts and not request.force
    return request.change == ACCOUNT_CHANGE_USE


def allows(device: DeviceView, call: str, message: Any) -> bool:
    if not has_call(device.scope, call):
        return False
    if call == "Conversations/ChangeAccount":
        return _may_change_account(device, message)
    callers, test = RESTRICTIONS.get(call, (Caller(0), bool))
    return _CALLERS[device.scope] not in callers or test(message)
