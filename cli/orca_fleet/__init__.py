"""Run jobs on your own machines. The names here are the public interface; the modules are not."""

import sys
from typing import TYPE_CHECKING

from orca_proto import VERSION as __version__
from orca_proto.errors import FleetError

if sys.platform == "win32":
    sys.exit(
        "orca-fleet: Windows itself is not supported.\n"
        "  Run `wsl --install`, and install orca-fleet inside that Linux."
    )

if TYPE_CHECKING:
    from orca_fleet.client.alert_models import AlertRule, AlertTally
    from orca_fleet.client.blocking import Fleet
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
    from orca_fleet.client.host_models import (
        Check,
        Copied,
        Forward,
        Host,
        Port,
        Relay,
        SelfTest,
        SelfTestStep,
    )
    from orca_fleet.client.models import (
        Agent,
        Event,
        Gap,
        Job,
        Lease,
        PartialFailure,
        Prompt,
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
else:
    _HOMES = ("models", "host_models", "result_models", "plan_models", "conversation_models", "alert_models")

    def __getattr__(name: str) -> object:
        """Each is loaded when it is first asked for, so that a command does not wait for them all."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        import importlib

        modules = (importlib.import_module(f"orca_fleet.client.{home}") for home in (*_HOMES, "blocking"))
        found = (vars(module).get(name) for module in modules)
        globals()[name] = next(each for each in found if getattr(each, "__module__", "").startswith(__name__))
        return globals()[name]

    def __dir__() -> list[str]:
        return __all__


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
    "Prompt",
    "Pull",
    "Question",
    "Quota",
    "Relay",
    "Screen",
    "SelfTest",
    "SelfTestStep",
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
