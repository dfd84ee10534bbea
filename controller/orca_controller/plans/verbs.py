"""What the user can do to a task. Each function raises if it does not apply, and returns a notice or ""."""

from collections.abc import Callable

from orca_controller.plans import resolvers
from orca_controller.plans.model import Outcome, Task
from orca_proto import task_states
from orca_proto.errors import Code, FleetError
from orca_proto.plurals import count
from orca_proto.task_states import CANCELLED, DISPATCHED, PENDING, READY, STOPPED, WAITING
from orca_proto.v1.plans_pb2 import (
    REVOCATION_ABANDON,
    REVOCATION_QUEUED,
    REVOCATION_STOP,
    Revocation,
    TaskChange,
)

Verb = Callable[[Task, TaskChange], str]


def _refusal(task: Task, what: str, hint: str = "") -> FleetError:
    return FleetError(Code.FAILED, f"{task.name} is {task_states.word(task.state)}, {what}", hint)


def _approve(task: Task, _: TaskChange) -> str:
    if not task.spec.gate or (task.gate_shut and task.state == CANCELLED):
        raise _refusal(task, "and waits at no gate")
    task.record.approved = True
    task.touch()
    return ""


def _reject(task: Task, _: TaskChange) -> str:
    if not task.gate_shut or task.state == CANCELLED:
        raise _refusal(task, "and waits at no gate", f"`orca-fleet tasks cancel {task.name}` cancels it.")
    task.move(CANCELLED, "its gate was rejected")
    return ""


def _retry(task: Task, change: TaskChange) -> str:
    record, rebased = task.record, bool(change.base.commit or change.allow_stale_base)
    if task.state not in STOPPED and not (task.state in WAITING and rebased):
        raise _refusal(task, "so there is nothing to retry")
    if stopping := task.unconfirmed_stops:
        raise _refusal(
            task,
            f"and {stopping[0].host} has not confirmed that its last attempt has stopped",
            f"`orca-fleet tasks abandon {task.name}` stops waiting for that.",
        )
    if change.resolve and task.record.conflicted:
        if not resolvers.choose(task.spec, (need.spec for need in task.needs)):
            hint = "Merge the results of its needs yourself, and retry it with `--base REF`."
            raise _refusal(task, "and neither it nor its needs have an agent to resolve that", hint)
        record.resolves = True
    record.base = change.base.commit or record.base
    record.allow_stale_base |= change.allow_stale_base
    if record.placed.assignment and change.base.commit:
        record.placed.revocation = REVOCATION_QUEUED
    if task.state in STOPPED:
        record.failures, record.conflicted = 0, False
        has_work = bool(task.dispatches) and task.has_worktree and not task.spec.job
        record.keeps_work = has_work and (change.keep_work or task.spec.keep_work)
        task.move(PENDING)
    task.touch()
    behind, branch = task.plan.behind.get(task.base), task.plan.spec.code.base_branch
    if change.base.commit or not behind or not task.has_worktree:
        return ""
    return (
        f"{task.name} starts from its old base, and {branch} has gained {count(behind, 'commit')} since; "
        f"to start from there, `tasks cancel` it and retry it with `--base {branch}`"
    )


def _cancel(task: Task, _: TaskChange) -> str:
    if not task_states.may_move(task.state, CANCELLED):
        raise _refusal(task, "so there is nothing to cancel")
    for each in _with_dependants(task, task.host):
        _give_up(each, REVOCATION_STOP, Outcome.CANCELLED)
    task.move(CANCELLED, "a person cancelled it")
    return ""


def _abandon(task: Task, _: TaskChange) -> str:
    stopping = task.unconfirmed_stops
    host = task.host or next((old.host for old in stopping), "")
    if not host:
        raise _refusal(task, "and no host has it")
    for old in stopping:
        old.revocation = REVOCATION_ABANDON
    for each in _with_dependants(task, host):
        _give_up(each, REVOCATION_ABANDON, Outcome.ABANDONED)
        if each.state == DISPATCHED:
            each.move(READY)
    task.touch()
    return (
        f"{task.name} may still be running on {host}, and may now run twice. "
        "If that attempt finishes, its result is kept on a side branch and completes nothing"
    )


def _with_dependants(task: Task, host: str) -> list[Task]:
    """The task, and its dependants on that host, which would build on a result that does not count."""
    found, seen = [task], {task}
    for each in found:
        for dependant in each.dependants:
            if host and dependant.host == host and dependant not in seen:
                found.append(dependant)
                seen.add(dependant)
    return found


def _give_up(task: Task, revocation: Revocation.ValueType, outcome: Outcome) -> None:
    record = task.record
    if record.placed.assignment:
        record.placed.revocation = revocation
        record.given_up.append(record.placed)
        record.ClearField("placed")
        if revocation == REVOCATION_ABANDON:
            record.number += task.spec.attempts  # that host may be using the numbers in between
        for dispatch in task.dispatches:
            if dispatch.outcome == Outcome.RUNNING:
                dispatch.outcome = outcome
        task.touch()


VERBS: dict[int, Verb] = {
    TaskChange.APPROVE: _approve,
    TaskChange.REJECT: _reject,
    TaskChange.RETRY: _retry,
    TaskChange.CANCEL: _cancel,
    TaskChange.ABANDON: _abandon,
}
