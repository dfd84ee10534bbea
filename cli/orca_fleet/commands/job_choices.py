"""Asking the fleet what fits a command's rule."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from orca_fleet.client.models.jobs import Job
from orca_fleet.commands.job_rules import Rule
from orca_fleet.render import job_text
from orca_proto.errors import FleetError
from orca_proto.plurals import count

if TYPE_CHECKING:
    from orca_fleet.client.fleet import AsyncFleet

# A person is waiting. If the hosts take longer to look at their worktrees, each counts as having work.
_EXAMINE_SECONDS = 2.0


@dataclass(frozen=True)
class Choice:
    """A job, or else a group, a plan or a host."""

    name: str
    host: str
    about: str
    job: Job | None = None
    members: Sequence[Job] = ()

    @property
    def question(self) -> str | None:
        return self.job.question.id if self.job and self.job.question else None


@dataclass
class Survey:
    # What starts with the prefix and fits, the likeliest first.
    choices: list[Choice]
    # The jobs that start with it, whether or not they fit.
    jobs: list[Job]
    # The names of all jobs, and of the plans, tasks and hosts that the command takes.
    whole_names: set[str]
    # The hosts that are not connected.
    uncovered: list[str]


def of_job(job: Job) -> Choice:
    state = job.state if job.verdict == "live" and job.state else job.verdict
    return Choice(job.name, job.host, f"{state}: {job_text.detail(job)}", job)


def _groups(fitting: Sequence[Job], jobs: Sequence[Job]) -> list[Choice]:
    groups = []
    for name in dict.fromkeys(job.group for job in fitting if job.group):
        members = [job for job in jobs if job.group == name]
        groups.append(Choice(name, "", f"a group of {count(len(members), 'job')}", members=members))
    return groups


async def _foreign_test(repo: str | None) -> Callable[[Job], bool]:
    """Whether a job came from another repository here. One from a clone on a host may belong to any."""
    from orca_fleet.client import checkouts
    from orca_machine.git.packs import CLONE

    checkout = await checkouts.find(repo)
    own = (checkout.project.id, CLONE) if checkout else ""
    return lambda job: job.repository_id is not None and not job.repository_id.startswith(own)


async def _with_work(fleet: "AsyncFleet", jobs: list[Job], host: str | None) -> list[Job]:
    import asyncio

    with contextlib.suppress(TimeoutError, FleetError):
        async with asyncio.timeout(_EXAMINE_SECONDS):
            found = (await fleet.worktrees(host=host)).worktrees
        empty = {(each.host, each.path) for each in found if each.work in ("unchanged", "merged")}
        return [job for job in jobs if job.worktree and (job.host, job.worktree.path) not in empty]
    return jobs


async def survey(
    fleet: "AsyncFleet", rule: Rule, prefix: str, host: str | None = None, repo: str | None = None
) -> Survey:
    listed, hosts = await fleet.overview(all=bool(prefix) or rule.old_too, host=host)
    whole_names = {name for job in listed for name in (job.name, job.id)}
    # The controller lists the oldest first.
    jobs = [job for job in reversed(listed) if not job.successor]
    jobs.sort(key=lambda job: (job.verdict == "exited", job.question is None))
    is_foreign = await _foreign_test(repo) if rule.in_repository else lambda _: False
    fitting = [job for job in jobs if job.name.startswith(prefix) and rule.fits(job) and not is_foreign(job)]
    others = _groups(fitting, jobs) if rule.groups else []
    if rule.plans:
        tasks = await fleet.tasks()
        whole_names |= {name for task in tasks for name in (task.plan, task.name, task.id)}
        plans = dict.fromkeys(task.plan for task in tasks if task.commit and task.plan.startswith(prefix))
        foreign = {job.task.rpartition(".")[0] for job in jobs if job.task and is_foreign(job)}
        others += [Choice(plan, "", "a plan") for plan in plans if plan not in foreign]
        fitting = [job for job in fitting if not job.task or job.task.rpartition(".")[0] not in plans]
    if rule.hosts:
        whole_names |= {each.name for each in hosts}
        others += [Choice(each.name, each.name, f"a host, {each.contact}") for each in hosts]
    others = [each for each in others if each.name.startswith(prefix)]
    if rule.needs_work and len(fitting) + len(others) > 1 and prefix not in whole_names:
        fitting = await _with_work(fleet, fitting, host)
        others = [each for each in others if not each.members or any(job in fitting for job in each.members)]
    return Survey(
        [*map(of_job, fitting), *others],
        [job for job in jobs if job.name.startswith(prefix) or job.id.startswith(prefix)],
        whole_names,
        [each.name for each in hosts if each.contact != "connected"],
    )
