"""Precedence, decided once, as each report is written into the row. Readers have no rules of their own.

- The state is `waiting` while anything is asked, and otherwise the turn's: working, blocked or done.
- Hooks rank first. OSC 7501 fills their gaps: an answered or dismissed dialog, an interrupt, an error.
- A hook for a start or an end is not enough for `done`: OSC 7501 or the screen has to show the input box.
- OSC 9999 counts only for a job with neither, as printing a file can forge it.
- After an interrupt only a new prompt makes it `working` again.

The screen ranks below hooks and OSC 7501; its rules are in observing.py.
"""

from orca_proto.v1 import agents_pb2 as wire
from orca_proto.v1.agents_pb2 import STATE_BLOCKED, STATE_DONE, STATE_NONE, STATE_WAITING, STATE_WORKING
from orca_relay.agents.reports import Kind, Report
from orca_relay.agents.shown_text import MOST_ITEMS, line
from orca_relay.agents.status import limits
from orca_relay.agents.status.agent_state import EXITED_FIRST, HISTORY, AgentState, Ask, Change

_SETTLED_KEPT = 8
_CALLS_KEPT = 8


def apply(status: AgentState, report: Report) -> bool:
    """Says whether the report counted."""
    outranked = status.hooked or wire.SOURCE_OSC_7501 in status.heard
    if status.gone or (report.source == wire.SOURCE_OSC_9999 and outranked):
        return False
    status.heard.add(report.source)
    status.unconfirmed = False
    status.model = report.details.model or status.model
    status.conversation = report.details.conversation or status.conversation
    {wire.SOURCE_HOOK: _hook, wire.SOURCE_OSC_7501: _osc_7501, wire.SOURCE_OSC_9999: _osc_9999}[
        wire.Source.ValueType(report.source)
    ](status, report)
    update_state(status, report.at)
    return True


def _hook(status: AgentState, report: Report) -> None:
    if report.kind not in (Kind.DETAILS, Kind.SUBAGENT_END) and not report.actor:
        status.may_end = ""
    if status.unshown and report.kind is not Kind.DETAILS and report.actor == status.unshown.actor:
        status.unshown = None
    match report.kind:
        case Kind.TURN:
            status.asks = [ask for ask in status.asks if ask.actor]
            start_turn(status, report)
        case Kind.TOOL:
            _tool(status, report)
        case Kind.ASK if report.key not in status.settled and (report.actor or not status.interrupted):
            _ask(status, report)
        case Kind.TOOL_END | Kind.ASK_END:
            status.settled = [*status.settled, report.key][-_SETTLED_KEPT:] if report.key else status.settled
            status.asks = [ask for ask in status.asks if not report.key or ask.key != report.key]
            status.open_calls = [call for call in status.open_calls if call.key != report.key]
            if not report.actor and report.kind is Kind.TOOL_END:
                status.tool = ""
                if status.likely_ask and status.likely_ask.key == report.key:
                    status.likely_ask = None
        case Kind.SUBAGENT if report.actor and report.subagents:
            others = [each for each in status.subagents if each.id != report.actor]
            status.subagents = [*others, *report.subagents][-MOST_ITEMS:]
        case Kind.SUBAGENT_END if report.actor:
            status.subagents = [each for each in status.subagents if each.id != report.actor]
            status.asks = [ask for ask in status.asks if ask.actor != report.actor]
        case Kind.UNCLEAR_END:
            status.may_end = "unclear"
        case Kind.END if report.subagents:
            status.subagents, status.background = list(report.subagents), list(report.background)
            status.last_message, status.tool, status.may_end = report.text, "", "subagents"
            status.turn = Change(STATE_WORKING, report.at, report.source, "its subagents still run")
        case Kind.READY if status.knows_input_box:
            pass  # it also fires behind a dialog
        case Kind.END if status.turn.state == STATE_WORKING and _can_confirm_end(status):
            _await_end(status, report)
        case Kind.READY | Kind.END | Kind.FAILURE | Kind.INTERRUPT:
            end_turn(status, report)


def _can_confirm_end(status: AgentState) -> bool:
    return status.knows_input_box or status.program_state in ("working", "blocked")


def _await_end(status: AgentState, report: Report) -> None:
    status.may_end, status.end_event = "reported", report.event
    status.last_message, status.background = report.text or status.last_message, list(report.background)
    status.tool, status.asks = "", [ask for ask in status.asks if ask.actor]
    if report.subagents is not None:
        status.subagents = []
    status.turn.reason = "it has answered, and is not back at its input box yet"


def confirm_end(status: AgentState, at: float) -> None:
    """The agent takes input again, after the hook for its turn's end."""
    background = tuple(status.background)
    end_turn(
        status,
        Report(kind=Kind.END, source=wire.SOURCE_HOOK, at=at, event=status.end_event, background=background),
    )


def _tool(status: AgentState, report: Report) -> None:
    status.settled = [key for key in status.settled if key != report.key]
    if report.actor or status.interrupted:
        return
    if status.turn.state != STATE_WORKING and any(prompt.entered for prompt in status.open_prompts):
        start_turn(status, report)  # the hook for its start was lost
    status.tool = report.tool
    if status.likely_ask:
        status.open_calls = [*status.open_calls, status.likely_ask][-_CALLS_KEPT:]
    status.likely_ask = _as_ask(status, report)
    if (
        status.turn.state != STATE_WORKING or status.end_event
    ):  # as when a user's own Stop hook makes it go on
        status.end_event = ""
        status.turn = Change(STATE_WORKING, report.at, report.source, f"it uses a tool ({report.event})")


def _osc_7501(status: AgentState, report: Report) -> None:
    """It is drawn with the screen, and so may follow a hook about the same thing, or the next."""
    before, status.program_state = status.program_state, report.event
    if before == "blocked" and report.kind is not Kind.ASK:
        status.asks.clear()
    in_turn = status.turn.state == STATE_WORKING and before in ("working", "blocked")
    match report.kind:
        case Kind.ASK if status.knows_input_box and (report.asks == "dialog" or not in_turn):
            pass  # the screen will tell what it is, or that it is an offer to decline
        case Kind.ASK if not status.asks:
            _ask(status, report)
        case Kind.TURN if status.turn.state != STATE_WORKING:
            ours_to_open = wire.SOURCE_HOOK not in status.heard or status.turn.source == report.source
            if ours_to_open and before != "blocked" and not (status.interrupted and status.hooked):
                start_turn(status, report)
        case Kind.READY | Kind.END if status.may_end == "reported" and before in ("working", "blocked"):
            confirm_end(status, report.at)
        case Kind.READY | Kind.END if in_turn and before == "working" and _ends_unexplained(status):
            status.may_end = "interrupt" if report.kind is Kind.READY else "unclear"
        case Kind.READY if in_turn and status.may_end != "subagents":
            end_turn(status, Report(kind=Kind.INTERRUPT, source=report.source, at=report.at, event="idle"))
        case Kind.READY if not status.knows_input_box:
            end_turn(status, report)
        case Kind.END | Kind.FAILURE if in_turn and status.may_end != "subagents":
            end_turn(status, report)


def _ends_unexplained(status: AgentState) -> bool:
    """No hook and no key has told of an end. Only the screen shows that a user's hook refused the prompt."""
    return (
        status.saw_composer and wire.SOURCE_HOOK in status.heard and not status.may_end and not status.settled
    )


def _osc_9999(status: AgentState, report: Report) -> None:
    """Each one is the whole status."""
    if report.kind is Kind.TURN and status.interrupted and status.turn.source == wire.SOURCE_SCREEN:
        expected = any(prompt.entered for prompt in status.open_prompts) or status.may_end == "entered"
        if not expected and report.text in ("", status.prompt):
            return
    status.subagents = list(report.subagents or ())
    if report.kind is not Kind.ASK:
        status.asks = [ask for ask in status.asks if ask.source != report.source]
    if report.kind in (Kind.TURN, Kind.ASK) and (
        status.turn.state != STATE_WORKING or report.text != status.prompt
    ):
        start_turn(status, report)
    status.tool = report.tool
    if report.kind is Kind.ASK and [ask.text for ask in status.asks[:1]] != [report.text]:
        status.asks = [_as_ask(status, report)]
        status.outdated = False
    elif report.kind not in (Kind.TURN, Kind.ASK):
        end_turn(status, report)


def _as_ask(status: AgentState, report: Report) -> Ask:
    return new_ask(
        status,
        Ask(
            id="",
            source=report.source,
            kind=report.asks,
            text=report.text,
            options=list(report.options),
            key=report.key,
            actor=report.actor,
            subject=report.subject,
        ),
    )


def new_ask(status: AgentState, ask: Ask) -> Ask:
    status.asked += 1
    ask.id = f"q{status.asked}"
    return ask


def _likely_ask(status: AgentState, report: Report) -> Ask | None:
    """The call that a report is about which does not spell it out."""
    calls = [*status.open_calls, *filter(None, [status.likely_ask])]
    if report.subject:
        same = [call for call in calls if call.subject == report.subject]
        near = [call for call in calls if report.subject in call.text]
        return next(iter(same or near), None)
    return calls[-1] if calls else None


def _ask(status: AgentState, report: Report) -> None:
    likely = _likely_ask(status, report)
    if status.unshown and not report.key:
        ask, status.unshown = status.unshown, None
    elif likely and not report.key and report.asks != "dialog":
        ask = likely
        ask.source = report.source
        status.open_calls = [call for call in status.open_calls if call is not likely]
        if likely is status.likely_ask:
            status.likely_ask = None
    else:
        ask = _as_ask(status, report)
    # The screen or OSC 7501 may have told of this one first, and a person may hold its id.
    for index, known in enumerate(status.asks):
        if known.key == ask.key or known.source != wire.SOURCE_HOOK:
            ask.id, ask.seen_as, ask.options = known.id, known.seen_as, ask.options or known.options
            ask.touched, ask.moved = known.touched, known.moved
            status.asks[index] = ask
            return
    status.asks = [*status.asks, ask][:MOST_ITEMS]
    status.outdated = False


def start_turn(status: AgentState, report: Report) -> None:
    if report.kind is Kind.TURN:
        status.prompt = report.text or status.prompt
    if report.text and status.arguments:
        if not any(prompt.entered for prompt in status.prompts):
            status.prompt_argument = next(
                (each for each in status.arguments if _holds(each, report.text)), ""
            )
        status.arguments = []
    status.turns += 1
    status.turn = Change(
        STATE_WORKING, report.at, report.source, f"a turn began ({report.event})".removesuffix(" ()")
    )
    status.interrupted = status.outdated = status.cut = False
    status.last_message = status.tool = status.may_end = status.end_event = status.shown = ""
    status.open_calls = []
    status.likely_ask = status.unshown = None
    status.settled.clear()
    _mark_prompts_started(status)


def _holds(argument: str, prompt: str) -> bool:
    """Both are cut to a line, and the argument may be `--prompt=TEXT`."""
    if argument.startswith("-") and (value := argument.partition("=")[2]):
        return prompt.startswith(value)
    return argument == prompt


def _mark_prompts_started(status: AgentState) -> None:
    for prompt in status.prompts:
        left_in_box = prompt.closed and prompt.stage in (wire.STAGE_WRITTEN, wire.STAGE_DRAFTED)
        if (prompt.entered and prompt.stage != wire.STAGE_FAILED) or left_in_box:
            prompt.stage, prompt.reason = wire.STAGE_STARTED, ""
        elif prompt.closed:
            prompt.reason = ""


def end_turn(status: AgentState, report: Report) -> None:
    state, said = STATE_DONE, f" ({report.event})" if report.event else ""
    match report.kind:
        case Kind.READY:
            if status.turn.state == STATE_NONE and not status.owes_turn:
                status.turn = Change(state, report.at, report.source, f"it is at its prompt{said}")
            return
        case Kind.END if status.interrupted and report.source != wire.SOURCE_OSC_9999:
            return
        case Kind.END:
            reason, status.last_message = f"its turn ended{said}", report.text or status.last_message
            status.background = list(report.background)
        case Kind.INTERRUPT:
            reason = f"its turn was interrupted{said}"
        case _:
            state, reason = STATE_BLOCKED, line(report.text) or f"its turn failed{said}"
    if report.subagents is not None:
        status.subagents = list(report.subagents)
    if report.source == wire.SOURCE_OSC_9999:  # which need not have said `working` first
        status.outdated = status.cut = False
        _mark_prompts_started(status)
    status.turn = Change(state, report.at, report.source, reason)
    _note_limit(status, report.text if state == STATE_BLOCKED else "", report.at)
    status.interrupted = report.kind is Kind.INTERRUPT
    status.asks = [ask for ask in status.asks if ask.actor and not status.interrupted]
    status.tool, status.may_end, status.likely_ask, status.unshown = "", "", None, None
    status.end_event, status.open_calls = "", []


def _note_limit(status: AgentState, text: str, at: float) -> None:
    status.limited, status.resets_at = limits.read(text, at)
    status.resets_by_host_clock = status.limited and limits.is_relative(text)


def agent_gone(status: AgentState, at: float) -> None:
    """A turn that had ended stays ended. Any other state would be a lie now."""
    for prompt in status.open_prompts:
        prompt.closed = True
        if prompt.stage in (wire.STAGE_QUEUED, wire.STAGE_WRITTEN):
            prompt.stage, prompt.reason, prompt.failed_at = wire.STAGE_FAILED, EXITED_FIRST, at
            prompt.owed = not prompt.entered and not prompt.draft
        elif prompt.stage == wire.STAGE_SUBMITTED:
            prompt.reason = "the agent exited before it reported a turn"
        status.cut |= prompt.entered
    status.cut |= status.interrupted or status.turn.state in (STATE_WORKING, STATE_BLOCKED)
    if status.turn.state == STATE_WORKING or status.outdated or status.guest:
        status.turn = Change(STATE_NONE, at, wire.SOURCE_EXIT, "the agent exited")
    status.gone, status.unconfirmed, status.outdated = True, False, False
    status.asks, status.subagents, status.tool = [], [], ""
    update_state(status, at)


def update_state(status: AgentState, at: float) -> None:
    """Brings the state into line with the turn and what is asked."""
    if status.cut and not status.gone and status.turn.state == STATE_DONE:
        status.turn.reason = "it was resumed after a turn that was cut short"
    now = Change(status.turn.state, at, status.turn.source, status.turn.reason)
    for ask in status.asks[:1]:
        now = Change(STATE_BLOCKED if ask.blocks else STATE_WAITING, at, ask.source, ask.reason)
    if now.state != status.state:
        if status.state == STATE_WAITING and now.state == STATE_WORKING:
            now.reason = status.turn.reason = "what it asked has been answered"
        if now.state == STATE_BLOCKED and status.asks:
            _note_limit(status, status.asks[0].text, at)
        status.history = [*status.history, now][-HISTORY:]
        status.outdated = False
