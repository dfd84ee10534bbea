"""Removing a plan that has ended, with its jobs and its refs."""

import contextlib
from dataclasses import dataclass

from orca_controller.jobs.control import JobControl
from orca_controller.plans.model import Plan
from orca_controller.plans.plan_store import PlanStore
from orca_controller.replicas.job_replicas import JobReplicas
from orca_controller.repos.repositories import Repositories
from orca_controller.repos.result_refs import ResultRefs
from orca_controller.store.requests import Requests
from orca_machine.git.run import some
from orca_proto import task_states
from orca_proto.errors import Code, FleetError
from orca_proto.side_commits import all_commits
from orca_proto.v1.controller_pb2 import RemoveRequest
from orca_proto.v1.plans_pb2 import TaskChange


@dataclass
class PlanRemoval:
    plan_store: PlanStore
    replicas: JobReplicas
    requests: Requests
    control: JobControl
    repositories: Repositories
    result_refs: ResultRefs

    async def remove(self, plan: Plan, request: TaskChange) -> list[str]:
        if active := [task for task in plan.tasks.values() if task.host or task.state in task_states.WAITING]:
            raise FleetError(
                Code.JOB_RUNNING,
                f"{active[0].name} has not ended",
                f"`orca-fleet tasks cancel {plan.name}` cancels all.",
            )
        if not request.force and (unsaved := _unsaved(plan, set(request.stored))):
            raise FleetError(
                Code.UNSAVED_WORK,
                f"only the controller has the results of {some(unsaved)}",
                f"`orca-fleet pull {plan.name}` in its repository brings them home; --force discards them.",
            )
        notices: list[str] = []
        jobs = [entry.record.id for entry in self.replicas if entry.record.task.startswith(f"{plan.name}.")]
        if jobs:
            removed = await self.control.remove(
                RemoveRequest(request_id=self.requests.derive(request.request_id), jobs=jobs)
            )
            notices += filter(None, [*removed.notices, removed.error.message])
        self.plan_store.remove(plan)
        await self.plan_store.commit()
        for project in (plan.spec.code.project, *(each.project for each in plan.spec.code.submodules)):
            with contextlib.suppress(FleetError):
                bare = self.repositories.bare(project)
                await bare.set_refs(dict.fromkeys(await bare.refs(plan.refs)))
        self.result_refs.tidy_soon()
        return notices


def _unsaved(plan: Plan, stored: set[str]) -> list[str]:
    """The attempts that made a commit which the user lacks."""
    stored |= {"", *(task.base for task in plan.tasks.values())}
    return [
        dispatch.job
        for task in plan.tasks.values()
        for dispatch in task.dispatches
        if not stored.issuperset([dispatch.commit, *all_commits(dispatch.result)])
    ]
