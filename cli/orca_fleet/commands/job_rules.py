"""Which jobs fit each command, and when a name that was left out or cut short may stand for one.

The default, the picker and completion all read `RULES`.

- A whole name or id always means what it says, whether or not its job fits.
- A job on a host that does not answer may be in any state, so it fits whatever it might be doing.
- A script's `build` never changes `build-2`, and its `stop $UNSET` stops nothing.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Literal

from orca_fleet.client.models.jobs import Job


class Effect(Enum):
    """What it costs to get the wrong job."""

    READS = auto()
    # It goes on with an agent's conversation, or fetches work.
    CONTINUES = auto()
    CHANGES = auto()
    ENDS = auto()


class Caller(Enum):
    # A command that was typed at a terminal.
    PERSON = auto()
    # One that another program has started there. That may be a script, or a wrapper such as uvx.
    TERMINAL = auto()
    SCRIPT = auto()


class Step(Enum):
    TAKE = auto()
    ASK = auto()
    REFUSE = auto()


@dataclass(frozen=True)
class Rule:
    # What fits, for "there is no ...".
    wanted: str
    fits: Callable[[Job], bool]
    effect: Effect
    # What the command takes in place of a job.
    groups: bool = False
    plans: bool = False
    hosts: bool = False
    worktrees: bool = False
    # A job fits only if its host finds something in its worktree that has not been merged.
    needs_work: bool = False
    # The parameter that names the job, the one that follows it, and those with which no job is needed.
    parameter: str = "job"
    then: str | None = None
    unless: tuple[str, ...] = ()
    # How an error calls that following argument, if the command cannot do without it.
    needed: str | None = None
    # What a lone argument is: the job if it could be a name, or the next argument unless a job has that name.
    lone: Literal["by its form", "follows"] = "by its form"
    # Jobs that `ps` no longer lists fit too.
    old_too: bool = False


def _any(job: Job) -> bool:
    return True


def _runs(job: Job) -> bool:
    return job.verdict != "exited"


def _has_exited(job: Job) -> bool:
    return job.verdict == "exited"


def _is_agent(job: Job) -> bool:
    return bool(job.agent)


def _can_attach(job: Job) -> bool:
    return _runs(job) or job.hibernated


def _takes_prompts(job: Job) -> bool:
    return _is_agent(job) and (_runs(job) or job.hibernated or job.recovery == "idle")


def _may_be_doing_anything(job: Job) -> bool:
    return job.verdict == "unverifiable" and bool(job.agent or job.state)


def _asks(job: Job) -> bool:
    return (_runs(job) and job.question is not None) or _may_be_doing_anything(job)


def _is_in_a_turn(job: Job) -> bool:
    return (_runs(job) and _is_agent(job) and job.state != "done") or _may_be_doing_anything(job)


def _can_resume(job: Job) -> bool:
    return _has_exited(job) and ((_is_agent(job) and bool(job.conversation)) or job.recovery == "held")


def _has_worktree(job: Job) -> bool:
    return job.worktree is not None and not job.shell and not job.check_of


def _is_reviewable(job: Job) -> bool:
    return _is_agent(job) and _has_worktree(job)


def _is_sandboxed(job: Job) -> bool:
    return _runs(job) and job.sandbox is not None


def _on_work(effect: Effect, *, parameter: str = "job", groups: bool = False, plans: bool = False) -> Rule:
    return Rule(
        "job with work",
        _has_worktree,
        effect,
        parameter=parameter,
        groups=groups,
        plans=plans,
        worktrees=True,
        needs_work=True,
        old_too=True,
    )


READS, CONTINUES, CHANGES, ENDS = Effect

RULES = {
    "show": Rule("job", _any, READS),
    "logs": Rule("job", _any, READS),
    "screen": Rule("job", _any, READS),
    "open": Rule("job", _any, READS, worktrees=True),
    "attach": Rule("running job", _can_attach, READS),
    "wait": Rule("running job", _runs, READS, parameter="jobs", groups=True),
    "forward": Rule("running job", _runs, CONTINUES, parameter="place", hosts=True),
    "shell": Rule("job", _any, CONTINUES, parameter="where", hosts=True),
    "send": Rule("running job", _runs, CHANGES, then="text"),
    "allow": Rule("running job in a sandbox", _is_sandboxed, CHANGES),
    "signal": Rule("running job", _runs, ENDS, then="name", needed="SIGNAL", lone="follows"),
    "stop": Rule("running job", _runs, ENDS, parameter="jobs", groups=True, unless=("everything",)),
    "restart": Rule("job", _any, ENDS, parameter="jobs", groups=True),
    "rm": Rule(
        "exited job", _has_exited, ENDS, parameter="jobs", groups=True, unless=("exited",), old_too=True
    ),
    "prompt": Rule("agent to prompt", _takes_prompts, CONTINUES, then="text", needed="TEXT", groups=True),
    "prompts": Rule("agent", _is_agent, CONTINUES),
    "answer": Rule("agent with a question", _asks, CONTINUES, then="reply", lone="follows"),
    "interrupt": Rule("agent in a turn", _is_in_a_turn, CONTINUES, groups=True),
    "transcript": Rule("agent", _is_agent, READS),
    "resume": Rule("exited agent", _can_resume, CONTINUES, parameter="jobs", unless=("everything",)),
    "move": Rule("agent", _is_agent, ENDS, then="host", needed="HOST", lone="follows"),
    "diff": _on_work(READS),
    "review": Rule("agent with work", _is_reviewable, CONTINUES, needs_work=True, old_too=True),
    "compare": Rule("job with a worktree", _has_worktree, READS, parameter="jobs", groups=True),
    "pull": _on_work(CONTINUES, parameter="jobs", groups=True, plans=True),
    "merge": _on_work(CHANGES, plans=True),
    "push": _on_work(CHANGES, plans=True),
    # It also cleans up after work that has been merged.
    "pr": Rule("job with a worktree", _has_worktree, CHANGES, plans=True, worktrees=True, old_too=True),
    "sync": Rule(
        "job with a worktree", _has_worktree, CHANGES, parameter="jobs", groups=True, worktrees=True
    ),
}
# An argument that changes which jobs fit its command, or what it does to them.
_WITH_ARGUMENT = {
    ("rm", "stop"): Rule("job", _any, ENDS, parameter="jobs", groups=True, unless=("exited",), old_too=True),
    ("resume", "fork"): Rule("agent", _is_agent, CONTINUES, parameter="jobs", unless=("everything",)),
    ("shell", "argv"): Rule("job", _any, CHANGES, parameter="where", hosts=True),
    ("merge", "clean"): _on_work(ENDS, plans=True),
    ("pr", "clean"): Rule(
        "job with a worktree", _has_worktree, ENDS, plans=True, worktrees=True, old_too=True
    ),
    ("compare", "check"): Rule("job with a worktree", _has_worktree, CHANGES, parameter="jobs", groups=True),
}


def rule_for(verb: str, arguments: dict[str, object]) -> Rule | None:
    special = (rule for (each, name), rule in _WITH_ARGUMENT.items() if each == verb and arguments.get(name))
    return next(special, RULES.get(verb))


def _ends_inside_a_word(prefix: str, name: str) -> bool:
    """`bui` does in `build`. `build` in `build-2` and `job1` in `job10` may be names that have gone."""
    return bool(re.fullmatch("[A-Za-z]{2}", name[len(prefix) - 1 : len(prefix) + 1]))


def next_step(effect: Effect, caller: Caller, prefix: str, names: Sequence[str], *, covered: bool) -> Step:
    """What to do with the `names` that fit. `prefix` is empty where none was given.

    Unless every host has answered, which is `covered`, there may be more of them than we know.
    """
    only_one = len(names) == 1
    if not names:
        return Step.REFUSE
    if prefix and caller is not Caller.PERSON:
        is_safe = only_one and effect is READS and _ends_inside_a_word(prefix, names[0])
        return Step.TAKE if is_safe else Step.REFUSE
    is_safe = {
        READS: True,
        CONTINUES: covered,
        CHANGES: covered and caller is Caller.PERSON and not prefix,
        ENDS: False,
    }[effect]
    if only_one and is_safe:
        return Step.TAKE
    return Step.REFUSE if caller is Caller.SCRIPT else Step.ASK
