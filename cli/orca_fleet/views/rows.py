"""What a glance tells of each job, host, plan and message. The dashboard and the page show the same rows."""

import re
import shlex
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime

from orca_fleet.client.models.conversations import Block
from orca_fleet.client.models.hosts import Host
from orca_fleet.client.models.jobs import Job, Question
from orca_fleet.client.models.plans import Message, Task
from orca_fleet.render import job_text
from orca_proto.names import printable

# More than any screen shows on one line.
_DETAIL_LIMIT = 300
# From the most urgent on. Each has a mark of its own, so that none is told by colour alone.
MARKS = {
    "waiting": "!",
    "blocked": "\u25a0",
    "unverifiable": "?",
    "done": "\u2713",
    "working": "\u25b8",
    "live": "\u25cf",
    "failed": "\u2717",
    "exited": "\u00b7",
}
_RANKS = {look: rank for rank, look in enumerate(MARKS)}
NEEDY = ("waiting", "blocked")
_TASK_LOOKS = {"gated": "waiting", "blocked": "blocked", "failed": "failed", "completed": "done"}
_TASK_RANKS = ("gated", "failed", "blocked", "dispatched", "ready", "pending", "completed", "cancelled")
# No worker is listening for a reply to these.
_NOT_FROM_A_WORKER = ("gate", "failed", "blocked", "late", "waiting")


@dataclass(frozen=True, kw_only=True)
class JobRow:
    id: str
    name: str
    host: str
    agent: str | None
    mode: str
    verdict: str
    # A key of MARKS.
    look: str
    mark: str
    # Its state while it is live, and otherwise its verdict.
    word: str
    # Of that word; for `unverifiable`, when the job was last vouched for.
    since: datetime | None
    detail: str
    # Only one that can be answered now.
    question: Question | None
    takes_prompts: bool
    has_diff: bool
    # Lower comes first.
    order: tuple[int, float, str]


@dataclass(frozen=True, kw_only=True)
class HostRow:
    name: str
    contact: str
    detail: str
    # Of its cores, from 0 to 1.
    busy: float | None


@dataclass(frozen=True, kw_only=True)
class TaskRow:
    # PLAN.ID
    name: str
    plan: str
    id: str
    state: str
    look: str
    mark: str
    host: str | None
    job_id: str | None
    detail: str
    # All of what its gate asks, or why it is as it is.
    about: str
    order: tuple[int, int]


@dataclass(frozen=True, kw_only=True)
class PlanRow:
    name: str
    completed: int
    total: int
    detail: str


@dataclass(frozen=True, kw_only=True)
class MessageRow:
    id: int
    at: datetime | None
    type: str
    task: str
    text: str
    takes_reply: bool


def line(text: str | None) -> str:
    return " ".join(printable((text or "")[: 4 * _DETAIL_LIMIT]).split())[:_DETAIL_LIMIT]


def job_row(job: Job) -> JobRow:
    look: str
    if job.verdict == "live":
        look, since, detail = job.state or "live", job.state_since or job.started_at, job_text.detail(job)
    elif job.verdict == "exited":
        look, detail = "failed" if job_text.has_failed(job) else "exited", job_text.detail(job)
        since = job.exited_at or job.exited_before or job.observed_at
    else:
        was = f"was {job.state}" if job.state else shlex.join(job.command)[:40]
        # Why a host is away stands once, in its own row.
        why = job.evidence.partition(":")[0] if job.evidence.startswith(f"{job.host} ") else job.evidence
        look, since, detail = (
            "unverifiable",
            job.observed_at,
            "stop pending; " * job.stop_pending + f"{was}; {why}",
        )
    # Whoever has waited longest is first, so that a newcomer moves nothing under a person's finger.
    time = since if look in NEEDY or job.verdict == "exited" else job.started_at
    seconds = time.timestamp() if time else 0
    asked = job.question if job.verdict == "live" else None
    return JobRow(
        id=job.id,
        name=line(job.name),
        host=job.host,
        agent=line(job.agent) or None,
        mode=job.mode,
        verdict=job.verdict,
        look=look,
        mark=MARKS[look],
        word=look + "?" * (not job.state_confirmed) if job.verdict == "live" else job.verdict,
        since=since,
        detail=line(detail),
        question=asked
        and Question(
            id=asked.id, kind=asked.kind, text=printable(asked.text), options=list(map(line, asked.options))
        ),
        takes_prompts=bool(job.agent) and (job.verdict != "exited" or job.hibernated),
        has_diff=job.worktree is not None,
        order=(_RANKS[look], -seconds if job.verdict == "exited" else seconds, job.name),
    )


def receipt(prompted: Job) -> str:
    why = f": {line(prompted.delivery_reason)}" if prompted.delivery_reason else ""
    return f"The prompt for {prompted.name} is {prompted.delivery}{why}"


def host_row(host: Host) -> HostRow:
    if host.contact != "connected":
        hint = host.hint if host.contact == "refused" else None
        detail = line(" ".join(filter(None, [host.reason or "no answer yet", hint])))
        return HostRow(name=host.name, contact=host.contact, detail=detail, busy=None)
    facts = [f"{host.slots_used}/{host.slots} slots"]
    if host.cores and host.load is not None:
        facts.insert(0, f"load {host.load:.1f}/{host.cores}")
    if host.memory_total and host.memory_available is not None:
        facts.append(f"memory {1 - host.memory_available / host.memory_total:.0%}")
    return HostRow(
        name=host.name,
        contact=host.contact,
        detail=", ".join(facts + ["drained"] * host.drained),
        busy=round(max(0, min(1, host.load / host.cores)), 2)
        if host.cores and host.load is not None
        else None,
    )


def task_row(task: Task, job: JobRow | None, place: int) -> TaskRow:
    look = _TASK_LOOKS.get(task.state, "exited")
    about = {"gated": task.gate, "completed": task.summary}.get(task.state) or task.reason or ""
    if task.state == "dispatched":
        look, about = (job.look, f"{job.word}: {job.detail}") if job else ("working", about)
    return TaskRow(
        name=task.name,
        plan=task.plan,
        id=task.id,
        state=task.state,
        look=look,
        mark=MARKS[look],
        host=task.host,
        job_id=job.id if job else None,
        detail=line(about),
        about=printable(about),
        order=(_TASK_RANKS.index(task.state), place),
    )


def plan_row(name: str, tasks: Sequence[TaskRow]) -> PlanRow:
    counts = Counter(task.state for task in tasks)
    completed = counts.pop("completed", 0)
    detail = ", ".join(f"{count} {state}" for state, count in counts.items())
    return PlanRow(name=name, completed=completed, total=len(tasks), detail=detail)


def message_row(message: Message) -> MessageRow:
    return MessageRow(
        id=message.id,
        at=message.at,
        type=message.type,
        task=f"{message.plan}.{message.task}",
        text=printable(message.text),
        takes_reply=message.type not in _NOT_FROM_A_WORKER,
    )


def tally(jobs: Iterable[JobRow], hosts: Iterable[HostRow]) -> dict[str, int]:
    """How many need a person, how many have each verdict, and from how many hosts those counts lack news."""
    counts = Counter(word for job in jobs for word in (job.verdict, job.look in NEEDY and "need you"))
    words = {word: counts[word] for word in ("need you", "live", "unverifiable", "exited")}
    away = sum(host.contact != "connected" for host in hosts)
    return words | {"host away" if away == 1 else "hosts away": away}


@dataclass(frozen=True, kw_only=True)
class Said:
    """A block of a transcript."""

    kind: str
    label: str
    text: str


# Of a tool's input or output, or a thought: enough to know it by. `orca-fleet transcript` has the rest.
_ASIDE_LIMIT = 1500
_TEXT_LIMIT = 20_000


def said(block: Block) -> Said:
    spoken = block.type == "text"
    kind = (block.role or "assistant") if spoken else "failed" if block.failed else "aside"
    label = kind if spoken else " ".join(filter(None, [block.type.replace("_", " "), block.tool]))
    limit = _TEXT_LIMIT if spoken else _ASIDE_LIMIT
    text = printable(block.text[:limit]).strip() + "\u2026" * (len(block.text) > limit)
    return Said(kind=kind, label=line(label + " (failed)" * block.failed), text=text)


def diff_lines(patch: bytes) -> list[tuple[str, str]]:
    """Each with its kind: "file", "hunk", "added", "removed", "context" or "note"."""
    lines, in_hunk = [], False
    for text in printable(patch.decode(errors="replace")).removesuffix("\n").split("\n") if patch else ():
        if text.startswith("diff --git "):
            in_hunk = False
            lines.append(("file", re.sub(r"^diff --git a/(.*) b/\1$", r"\1", text)))
        elif text.startswith("@@"):
            in_hunk = True
            lines.append(("hunk", text))
        elif in_hunk:
            lines.append(({"+": "added", "-": "removed"}.get(text[:1], "context"), text))
        elif not text.startswith(("index ", "--- ", "+++ ")):
            lines.append(("note", text))
    return lines
