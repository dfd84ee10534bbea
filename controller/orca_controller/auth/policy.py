"""What a job with a grant may ask, and may be told.

orca_proto/verbs.py says which calls it may make. Every request is searched, however deep, for the jobs,
hosts, repositories and worktrees that it names, and each has to be the caller's own.
"""

from collections.abc import Callable, Iterator
from typing import Any

from google.protobuf.message import Message

from orca_controller.auth import sandboxed_callers
from orca_controller.auth.proxy import CallGuard
from orca_controller.jobs.grants import Grants
from orca_controller.plans.results import PlanResults
from orca_controller.replicas.job_replicas import JobEntry, JobReplicas
from orca_proto import request_ids, verbs
from orca_proto.errors import Code, FleetError
from orca_proto.v1 import code_pb2, controller_pb2, plans_pb2
from orca_proto.v1.agent_calls_pb2 import AgentsRequest
from orca_proto.v1.attachments_pb2 import Attachment
from orca_proto.v1.model_pb2 import PHASE_STARTING, Intent, Sandbox
from orca_proto.v1.run_pb2 import RunRequest
from orca_proto.v1.workspace_pb2 import Project

_TASK_VERBS = (plans_pb2.TaskChange.RETRY, plans_pb2.TaskChange.CANCEL, plans_pb2.TaskChange.REMOVE)
# Failures that are certain to have started nothing.
_REFUSED_WHOLE = (Code.BAD_INPUT, Code.NOT_FOUND, Code.NAME_TAKEN, Code.CODE_MISSING, Code.NOT_ALLOWED)


def _refusal(what: str) -> FleetError:
    return FleetError(Code.NOT_ALLOWED, f"this job may not {what}", "`orca-fleet guide` says what it may do.")


def _walk(message: Message) -> Iterator[Any]:
    yield message
    for field, value in message.ListFields():
        if field.message_type and not field.message_type.GetOptions().map_entry:
            for inner in [value] if isinstance(value, Message) else value:
                yield from _walk(inner)


def _texts(message: Any, *fields: str) -> Iterator[str]:
    """The values of those of the fields that the message has, whether they are single or repeated."""
    for field in fields:
        value = getattr(message, field, "")
        yield from filter(None, [value] if isinstance(value, str) else value)


def _keep_only(items: Any, is_kept: Callable[[Any], bool]) -> None:
    for index in reversed(range(len(items))):
        if not is_kept(items[index]):
            del items[index]


class JobGuard(CallGuard):
    """It needs no check for revocation, as the job's whole server stops when the job exits."""

    def __init__(
        self, replicas: JobReplicas, grants: Grants, plan_results: PlanResults, job_id: str, path: str
    ) -> None:
        self.name = path.removeprefix("/orca.v1.")
        if not verbs.may_call(verbs.JOB, self.name):
            raise _refusal("do that: it is a person's to do")
        self._replicas = replicas
        self._grants = grants
        self._plan_results = plan_results
        self._job = job_id
        self._grant = grants.by_job[job_id]
        # The id of the request that has been paid for.
        self._paid: str | None = None

    async def check(self, request: Any, *, first: bool) -> None:
        caller = self._replicas.with_role_of(self._grant.host, self._job)
        if caller and caller.record.phase == PHASE_STARTING:  # its record may not show its sandbox yet
            await self._replicas.changes.until(
                lambda: caller.removed or caller.record.phase != PHASE_STARTING
            )
        if caller is None or caller.exited or caller.removed:
            raise _refusal("do anything: it has exited")
        cost = self._complete(request)
        # One that was started in the worktree of a sandbox has that, without having asked for it.
        confined = next((each for each in (self._grant, caller.record) if each.HasField("sandbox")), None)
        for message in _walk(request):
            if confined is not None:
                sandboxed_callers.confine(message, confined.sandbox, self._grant.rows, self._job)
            self._check_references(message)
        if cost and first:
            await self._grants.spend(self._job, request.request_id, cost)
            self._paid = request.request_id

    def failed(self, error: FleetError) -> None:
        if self._paid is not None and error.code in _REFUSED_WHOLE:
            self._grants.refund(self._job, self._paid)

    def filter(self, answer: Message) -> bool:
        if isinstance(answer, controller_pb2.Event):
            entry = self._replicas.get(answer.host, answer.job_id)
            return entry is not None and self._owns(entry)
        if isinstance(answer, controller_pb2.ControllerStatus):
            del answer.watched[:]
        elif isinstance(answer, code_pb2.WorktreeListing):
            for each in answer.worktrees:
                self._check_worktree(each.host, each.worktree.id)
        elif isinstance(answer, controller_pb2.Listing):
            _keep_only(answer.jobs, lambda job: self._is_child(job.host, job.record.parent))
            _keep_only(answer.hosts, lambda host: host.name in self._grant.hosts)
        return True

    def _complete(self, request: Any) -> int:
        """Fills in the caller, and returns how many jobs and tasks the request would start."""
        grant = self._grant
        default = grant.host if grant.host in grant.hosts else grant.hosts[0]
        if getattr(request, "request_id", ""):
            request.request_id = request_ids.derive(self._job, request.request_id)
        if hasattr(request, "owner"):
            request.owner = self._job
        if isinstance(request, AgentsRequest):
            request.host = request.host or default
        elif isinstance(request, plans_pb2.TaskChange):
            if request.verb not in _TASK_VERBS:
                raise _refusal("open a gate or abandon a task")
            return int(request.verb == plans_pb2.TaskChange.RETRY)
        elif isinstance(request, plans_pb2.DispatchRequest):
            request.plan.owner = self._job
            request.plan.hosts[:] = grant.hosts
            request.plan.caller_folder = b""
            return 0 if request.dry_run else len(request.plan.tasks)
        elif isinstance(request, RunRequest):
            if request.HasField("publication"):
                raise _refusal("use a forge")
            if request.replace and self._replicas.named(request.name):
                self._check_jobs([request.name])
            if not request.HasField("fan_out"):
                request.host = request.host or ("" if request.intent.beside_job else default)
                return 1
            fan = request.fan_out
            fan.hosts[:] = fan.hosts or grant.hosts
            return max(1, len(fan.agents)) * max(1, fan.count) * (len(fan.hosts) if fan.each_host else 1)
        return 0

    def _check_references(self, message: Any) -> None:
        if isinstance(message, Sandbox):  # its hosts are not ours
            return
        self._check_jobs(list(_texts(message, "job", "jobs", "beside_job", "terminal")))
        for host in _texts(message, "host", "hosts"):
            if host not in self._grant.hosts:
                raise _refusal(f"use {host}, only {', '.join(self._grant.hosts)}")
        if isinstance(message, Attachment):
            raise _refusal("attach files")
        if isinstance(message, Project) and (message.clone or not message.id.startswith(f"job-{self._job}-")):
            raise _refusal("use another repository than its own")
        if isinstance(message, code_pb2.WorktreeRef | code_pb2.RemoveWorktreeRequest):
            self._check_worktree(message.host, message.id)
        if isinstance(message, code_pb2.Stored):
            message.handed_over = False
        if isinstance(message, Intent):
            message.parent, message.task = self._job, ""
            if message.worktree:
                self._check_jobs([message.worktree])

    def _check_jobs(self, texts: list[str]) -> None:
        for text in texts:
            try:
                own = all(map(self._owns, self._replicas.resolve_all([text])))
            except FleetError:
                own = False  # its hint would name the jobs of others
            if not own:
                raise FleetError(
                    Code.NOT_FOUND, f"this job has started no job {text!r}", "`orca-fleet ps` lists its own."
                )

    def _check_worktree(self, host: str, worktree_id: str) -> None:
        entry = self._replicas.get(host, worktree_id)
        is_own_result = not host and self._plan_results.owner(worktree_id) == self._job
        if not (self._owns(entry) if entry else is_own_result):
            raise _refusal("use a worktree that it did not make")

    def _owns(self, entry: JobEntry) -> bool:
        return self._is_child(entry.host.name, entry.record.parent)

    def _is_child(self, host: str, parent: str) -> bool:
        return host in self._grant.hosts and self._job in self._grants.lineage(parent)
