"""What a sandboxed job may ask for, beyond the rules for every job with a grant.

Its requests are carried out by relays, outside its sandbox. So whatever it starts gets its own sandbox's
policy and a worktree, and nothing in a request may name a program or a file of a host.
"""

from typing import Any

from orca_proto import destinations
from orca_proto.errors import Code, FleetError
from orca_proto.v1.agents_pb2 import AgentIntent, AgentRows
from orca_proto.v1.model_pb2 import Intent, Sandbox
from orca_proto.v1.plans_pb2 import PlanSpec, TaskSpec
from orca_proto.v1.run_pb2 import RunRequest
from orca_proto.v1.workspace_pb2 import NewWorktree


def _refusal(what: str) -> FleetError:
    hint = "The jobs that it starts get a worktree, and the same sandbox as it has."
    return FleetError(Code.NOT_ALLOWED, f"this job is in a sandbox, and may not {what}", hint)


def _give_sandbox(intent: Intent, own: Sandbox, job_id: str) -> None:
    """A path has to be one of its own, and none inside one: there it could have put a link."""
    wanted = intent.sandbox
    hosts = map(destinations.check, wanted.hosts)
    more = [each for each in hosts if not destinations.is_allowed(destinations.parse(each), own.hosts)]
    more += [each for each in wanted.read if each not in (*own.read, *own.write)]
    more += [each for each in wanted.write if each not in own.write]
    if more:
        raise _refusal(f"give another job more than it has, such as {more[0][:100]}")
    wanted.CopyFrom(Sandbox(hosts=own.hosts, read=own.read, write=own.write, given_by=job_id))


def confine(message: Any, own: Sandbox, rows: AgentRows, job_id: str) -> None:
    """For each message of a request, the outer ones first. It changes the message, or raises."""
    if isinstance(message, RunRequest):
        if message.intent.WhichOneof("workspace") is None:
            raise _refusal("start a job outside a repository")
    elif isinstance(message, PlanSpec):
        if not message.code.commit:
            raise _refusal("dispatch a plan outside a repository")
    elif isinstance(message, TaskSpec):
        message.intent.SetInParent()
    elif isinstance(message, Intent):
        if message.HasField("folder") or message.agent.terminal:
            raise _refusal("start anything in a folder or a terminal of the host's")
        _give_sandbox(message, own, job_id)
    elif isinstance(message, AgentIntent):
        message.ClearField("resumption")
    elif isinstance(message, AgentRows):
        message.CopyFrom(rows)
    elif isinstance(message, NewWorktree) and (message.copy or message.copy_from):
        raise _refusal("copy files of the host's")
