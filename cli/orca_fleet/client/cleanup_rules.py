"""Why a job, a worktree or a plan has to stay in a clean-up. There is no IO here."""

from collections.abc import Collection, Sequence

from orca_fleet.client import outcomes
from orca_fleet.client.models.jobs import Job
from orca_fleet.client.models.plans import Task
from orca_fleet.client.models.pull_requests import PullRequest
from orca_machine.git.run import some
from orca_proto.loss_kinds import LossKind
from orca_proto.v1.code_pb2 import WorktreeEntry

TOO_RECENT = "it is too recent"


def is_asleep(job: Job) -> bool:
    return job.hibernated or job.recovery == "idle"


def is_idle(job: Job) -> bool:
    """An agent that only waits for its next prompt. It never exits by itself."""
    if job.task or job.successor:
        return False
    if job.verdict == "exited":
        return is_asleep(job)
    is_done = job.verdict == "live" and job.state == "done" and job.state_current
    return bool(job.agent) and is_done and job.state_confirmed and not job.background


def job_stays(job: Job, away: Collection[str], *, unless_idle: bool = False) -> str | None:
    """Why a job is not over. `away` are the hosts that do not answer."""
    may_stop = unless_idle and is_idle(job)
    if job.host in away:
        return f"{job.host} does not answer"
    if job.verdict != "exited" and not may_stop:
        return "it is still running" if job.verdict == "live" else "it may still be running"
    if job.successor:
        return None
    if job.recovery in ("held", "pending"):
        return "it is held after a reboot" if job.recovery == "held" else "it is coming back after a reboot"
    if is_asleep(job) and not may_stop:
        return "it has hibernated, and a prompt resumes it"
    if job.lease and job.lease.handoff:
        return "it is being moved"
    if job.prompt_pending or job.delivery == "queued":
        return "a prompt waits for it"
    if job.check and job.check.state == "running":
        return "its check is running"
    if job.pull_request and job.pull_request.following:
        return pull_request_stays(job.pull_request)
    return None


def pull_request_stays(pull: PullRequest | None) -> str | None:
    return f"its pull request #{pull.number} is open" if pull and pull.state == "open" else None


def worktree_in_use(entry: WorktreeEntry, jobs: Sequence[Job], away: Collection[str]) -> str | None:
    """Why it stays, wherever its work is. `jobs` are those that run or ran in it."""
    # With no work to show, an agent may be there for its answers.
    has_work = entry.work != "unchanged"
    for job in jobs:
        if reason := job_stays(job, away, unless_idle=has_work) or pull_request_stays(job.pull_request):
            return reason
        if job.conflict:
            return outcomes.conflict_summary(job.conflict)
    if others := set(entry.running) - {job.name for job in jobs if is_idle(job)}:
        return f"{min(others)} is running in it"
    if entry.error:
        return f"it cannot be examined: {entry.error}"
    return "it is still being made" if entry.state == "creating" else None


def only_there(entry: WorktreeEntry) -> str | None:
    """What the worktree holds that exists nowhere else. Ignored files go to the trash, and do not count."""
    losses = [f"{each.kind}: {each.count}" for each in entry.losses if each.kind != LossKind.IGNORED]
    return f"it has work that is nowhere else ({', '.join(losses)})" if losses else None


def trashed(entry: WorktreeEntry) -> list[str]:
    ignored = (each for each in entry.losses if each.kind == LossKind.IGNORED)
    return [f"to the trash: {some(each.names, each.count)}" for each in ignored]


def plan_stays(tasks: Sequence[Task], jobs: Sequence[Job], away: Collection[str]) -> str | None:
    """Why it stays, wherever its results are."""
    if left := sum(task.state != "completed" for task in tasks):
        return f"{left} of its {len(tasks)} tasks {'has' if left == 1 else 'have'} not completed"
    return next((f"{job.name}: {reason}" for job in jobs if (reason := job_stays(job, away))), None)
