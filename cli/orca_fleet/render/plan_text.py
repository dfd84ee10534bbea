"""Plans as text."""

import shutil
import sys
from collections import Counter
from collections.abc import Sequence

from orca_fleet.client.models.plans import Dispatch, Message, Task
from orca_fleet.client.report_entries import one_line
from orca_fleet.render import layout
from orca_proto.names import printable

_ORDER = ("completed", "dispatched", "ready", "pending", "gated", "blocked", "failed", "cancelled")
# A longer list of names is cut.
_NAMED = 10
_BAR_CELLS = 20
_DETAIL_LIMIT = 160


def detail(task: Task) -> str:
    if task.state == "gated":
        return f"{task.gate} (`tasks approve {task.name}`)"
    if task.state == "completed":
        return layout.joined("; ", *task.remarks, task.summary)
    if task.reason:
        return task.reason
    if task.state == "pending":
        return f"it needs {', '.join(task.needs)}"
    return "queued" if task.state == "ready" else ""


def _brief(task: Task) -> str:
    """`tasks show` has the rest."""
    if task.state == "gated":
        return f"{one_line(task.gate, _DETAIL_LIMIT // 2)} (`tasks approve {task.name}`)"
    return one_line(detail(task), _DETAIL_LIMIT)


def table(found: Sequence[Task]) -> str:
    rows = [(task.name, task.state, task.host, task.attempts or None, _brief(task)) for task in found]
    return layout.table(("TASK", "STATE", "HOST", "TRIES", "DETAIL"), rows, coloured=1)


def graph(found: Sequence[Task]) -> str:
    """Tasks of one step can run at the same time."""
    steps: dict[str, int] = {}
    for task in found:
        steps[task.id] = 1 + max((steps.get(need, 0) for need in task.needs), default=0)
    rows = [
        (
            steps[task.id],
            task.id,
            task.agent or "command",
            task.host or "later",
            ",".join(task.needs),
            _note(task),
        )
        for task in sorted(found, key=lambda task: steps[task.id])
    ]
    return layout.table(("STEP", "TASK", "RUNS", "HOST", "NEEDS", "NOTE"), rows, coloured=5)


def _note(task: Task) -> str:
    if task.gate:
        return f"gate: {task.gate}"
    return "needs the controller" if task.state == "pending" and task.needs_controller else task.reason or ""


def _attempt(attempt: Dispatch) -> str:
    line = f"{layout.when(attempt.ended_at or attempt.started_at)}  {attempt.job} on {attempt.host}"
    if attempt.outcome == "failed":
        return f"{line}: failed: {attempt.reason}"
    return f"{line}: {attempt.outcome}"


def full(task: Task) -> str:
    return layout.fields(
        {
            "task": task.name,
            "state": task.state,
            "reason": task.reason,
            "needs": ", ".join(task.needs),
            "gate": task.gate,
            "agent": task.agent,
            "host": task.host,
            "attempts": "\n".join(map(_attempt, task.dispatches)),
            "summary": task.summary,
            "remarks": "\n".join(task.remarks),
            "result": task.commit
            and f"{task.commit[:12]}; `orca-fleet pull {task.name}` makes {task.branch}",
        }
    )


def controller_needed(found: Sequence[Task]) -> str:
    """What closing the laptop would hold up."""
    held = [task.id for task in found if task.needs_controller]
    if not held:
        return "the hosts have every task, so the controller may be off"
    more = f" and {len(held) - _NAMED} more" if len(held) > _NAMED else ""
    return f"these still need the controller: {', '.join(held[:_NAMED])}{more}"


def counts(states: Counter[str]) -> str:
    return ", ".join(f"{states[state]} {state}" for state in _ORDER if states[state])


def messages(found: Sequence[Message]) -> str:
    def block(message: Message) -> str:
        when = f", {layout.age(message.at)} ago" if message.at else ""
        lines = layout.printable_lines(
            [message.text, *([message.next] if message.refused and message.next else [])]
        )
        heading = f"{message.id}  {message.type} from {message.source}{when}"
        return "\n    ".join([heading, *lines])

    return "\n".join(map(block, found))


class Progress:
    """A line on stderr for each change. On a terminal, a bar and what is running stay below those."""

    def __init__(self) -> None:
        self._lines: dict[str, str] = {}
        self._states: dict[str, str] = {}
        # The tasks that run, as an ordered set.
        self._active: dict[str, None] = {}
        self._live = sys.stderr.isatty()

    def show(self, changed: Sequence[Task]) -> None:
        news = []
        for task in changed:
            self._states[task.id] = task.state
            self._active.pop(task.id, None)
            if task.state == "dispatched":
                self._active[task.id] = None
            quiet = task.state == "pending" or (task.state == "ready" and not task.reason)
            line = f"{task.name} {task.state} on {task.host}" if task.host else f"{task.name} {task.state}"
            line = layout.joined(": ", line, next(iter(detail(task).splitlines()), "")[:200])
            if not quiet and self._lines.get(task.id) != line:
                self._lines[task.id] = line
                news.append(line)
        self.say(news)

    def say(self, lines: Sequence[str]) -> None:
        text = "".join(printable(line) + "\n" for line in lines)
        sys.stderr.write(f"\r\x1b[K{text}{self._bar()}" if self._live else text)
        sys.stderr.flush()

    def close(self) -> None:
        if self._live:
            sys.stderr.write("\r\x1b[K")

    def _bar(self) -> str:
        states = Counter(self._states.values())
        done = _BAR_CELLS * states["completed"] // max(1, len(self._states))
        line = f"[{'#' * done:.<{_BAR_CELLS}}] {counts(states)}  {' '.join(self._active)}"
        return line[: shutil.get_terminal_size().columns - 1]
