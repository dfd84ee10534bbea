"""What a launcher's grant allows. There is no IO here.

- It starts an agent, never a command, in a new worktree of one of its repositories on one of its hosts.
- All that the job gets besides its prompt comes from the grant: setup, variables, files and the sandbox.
- An agent skips its own permission checks only inside the sandbox.
"""

from orca_controller.launching.branches import project_of
from orca_controller.replicas.job_replicas import JobEntry
from orca_proto.errors import Code, FleetError
from orca_proto.names import check_model, check_name
from orca_proto.prompts import check_prompt
from orca_proto.v1.agents_pb2 import AgentIntent
from orca_proto.v1.launching_pb2 import LaunchGrant, LaunchOrder, LaunchRepository
from orca_proto.v1.run_pb2 import RunRequest
from orca_proto.v1.watching_pb2 import RepositoryView


def _refusal(what: str) -> FleetError:
    hint = "`orca-fleet pair --scope launcher` names the repositories and the hosts."
    return FleetError(Code.NOT_ALLOWED, f"this device may not {what}", hint)


def repository(grant: LaunchGrant, project_id: str) -> LaunchRepository:
    for each in grant.repositories:
        if project_of(each).id == project_id:
            return each
    raise _refusal(f"work outside {', '.join(each.name for each in grant.repositories)}")


def check_host(grant: LaunchGrant, host: str) -> None:
    if host not in grant.hosts:
        raise _refusal(f"use {host[:100] or 'any host'}, only {', '.join(grant.hosts)}")


def repository_of_job(grant: LaunchGrant, job: JobEntry) -> LaunchRepository:
    """Raises unless the job is on one of its hosts, and from one of its repositories."""
    check_host(grant, job.host.name)
    return repository(grant, job.record.worktree.project.id or job.record.former_project.id)


def request_for(grant: LaunchGrant, order: LaunchOrder) -> RunRequest:
    """It has no id yet, and its worktree is as at the pairing."""
    source = repository(grant, order.repository)
    check_host(grant, order.host)
    is_sandboxed = order.sandbox or source.always_sandboxed
    if order.yolo and not is_sandboxed:
        raise FleetError(
            Code.NOT_ALLOWED,
            "this device may skip an agent's permissions only in the sandbox",
            "Choose both.",
        )
    if not order.prompt.strip() and not order.issue:
        raise FleetError(Code.BAD_INPUT, "there is nothing for the agent to do", "Give a prompt or an issue.")
    request = RunRequest(
        host=order.host,
        name=order.name and check_name(order.name, "job"),
        intent=source.intent,
        files=order.files,
    )
    request.intent.agent.CopyFrom(
        AgentIntent(
            agent=check_name(order.agent, "coding agent"),
            rows=grant.rows,
            prompt=check_prompt(order.prompt) if order.prompt.strip() else "",
            model=order.model and check_model(order.model),
            yolo=order.yolo,
        )
    )
    if is_sandboxed:
        request.intent.sandbox.SetInParent()
        request.intent.sandbox.MergeFrom(source.sandbox)
    return request


def view(source: LaunchRepository) -> RepositoryView:
    return RepositoryView(
        id=project_of(source).id,
        name=source.name,
        branch=source.intent.new_worktree.base_branch,
        host=source.host,
        always_sandboxed=source.always_sandboxed,
        has_forge=source.route.HasField("repository"),
        hooks=source.route.rules.hooks,
    )


def check_has_forge(source: LaunchRepository) -> None:
    """Raises if it has no forge, as issues and pull requests need."""
    if not source.route.HasField("repository"):
        raise FleetError(
            Code.BAD_INPUT,
            f"no forge was found for {source.name} when this device was paired",
            "`orca-fleet pair` says why. Pair it again once that is mended.",
        )
