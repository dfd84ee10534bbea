"""Run jobs on your own machines. The names here are the public interface; the modules are not."""

from typing import TYPE_CHECKING

from orca_fleet.client.alert_models import AlertRule, AlertTally
from orca_fleet.client.conversation_models import (
    Account,
    Accounts,
    Block,
    Conversation,
    History,
    Quota,
    Spending,
    Usage,
)
from orca_fleet.client.host_models import Check, Copied, Forward, Host, Port, Relay
from orca_fleet.client.models import (
    Agent,
    Event,
    Gap,
    Job,
    Lease,
    PartialFailure,
    Question,
    Screen,
    StateChange,
    Subagent,
    Worktree,
)
from orca_fleet.client.plan_models import Dispatch, Message, Task
from orca_fleet.client.result_models import (
    Comparison,
    Diff,
    FileChange,
    Merge,
    Pull,
    Trash,
    Unsaved,
    WorktreeListing,
    WorktreeStatus,
)
from orca_proto import VERSION as __version__
from orca_proto.errors import FleetError

if TYPE_CHECKING:
    from orca_fleet.client.blocking import Fleet
else:

    def __getattr__(name: str) -> object:
        """`Fleet` brings in gRPC, which `orca-fleet --help` should not wait for."""
        if name != "Fleet":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from orca_fleet.client.blocking import Fleet

        return Fleet


__all__ = [
    "Account",
    "Accounts",
    "Agent",
    "AlertRule",
    "AlertTally",
    "Block",
    "Check",
    "Comparison",
    "Conversation",
    "Copied",
    "Diff",
    "Dispatch",
    "Event",
    "FileChange",
    "Fleet",
    "FleetError",
    "Forward",
    "Gap",
    "History",
    "Host",
    "Job",
    "Lease",
    "Merge",
    "Message",
    "PartialFailure",
    "Port",
    "Pull",
    "Question",
    "Quota",
    "Relay",
    "Screen",
    "Spending",
    "StateChange",
    "Subagent",
    "Task",
    "Trash",
    "Unsaved",
    "Usage",
    "Worktree",
    "WorktreeListing",
    "WorktreeStatus",
    "__version__",
]
