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
from orca_relay.agents.status.agent_state import EXITED_FIRST, HISTORY, Ask, Change, Row

_SETTLED_KEPT = 8
_CALLS_KEPT = 8


def apply(row: Row, report: Report) -> bool:
    """Says whether the report counted."""
    outranked = row.hooked or wire.SOURCE_OSC_7501 in row.heard
    if row.gone or (report.source == wire.SOURCE_OSC_9999 and outranked):
        return False
    row.heard.add(report.source)
    row.unconfirmed = False
    row.model = report.details.model or row.model
    row.conversation = report.details.conversation or row.conversation
    {wire.SOURCE_HOOK: _hook, wire.SOURCE_OSC_7501: _osc_7501, wire.SOURCE_OSC_9999: _osc_9999}[
        wire.Source.ValueType(report.source)
    ](row, report)
    settle(row, report.at)
    return True


def _hook(row: Row, report: Report) -> None:
    if report.kind not in (Kind.DETAILS, Kind.SUBAGENT_END) and not report.actor:
        row.may_end = ""
    if row.unshown and report.kind is not Kind.DETAILS and report.actor == row.unshown.actor:
        row.unshown = None
    match report.kind:
        case Kind.TURN:
            row.asks = [ask for ask in row.asks if ask.actor]
            start_turn(row, report)
        case Kind.TOOL:
            _tool(row, report)
        case Kind.ASK if report.key not in row.settled and (report.actor or not row.interrupted):
            _ask(row, report)
        case Kind.TOOL_END | Kind.ASK_END:
            row.settled = [*row.settled, report.key][-_SETTLED_KEPT:] if report.key else row.settled
            row.asks = [ask for ask in row.asks if not report.key or ask.key != report.key]
            row.open_calls = [call for call in row.open_calls if call.key != report.key]
            if not report.actor and report.kind is Kind.TOOL_END:
                row.tool = ""
                if row.likely_ask and row.likely_ask.key == report.key:
                    row.likely_ask = None
        case Kind.SUBAGENT if report.actor and report.subagents:
            others = [each for each in row.subagents if each.id != report.actor]
            row.subagents = [*others, *report.subagents][-MOST_ITEMS:]
        case Kind.SUBAGENT_END if report.actor:
            row.subagents = [each for each in row.subagents if each.id != report.actor]
            row.asks = [ask for ask in row.asks if ask.actor != report.actor]
        case Kind.UNCLEAR_END:
            row.may_end = "unclear"
        case Kind.END if report.subagents:
            row.subagents, row.background = list(report.subagents), list(report.background)
            row.last_message, row.tool, row.may_end = report.text, "", "subagents"
            row.turn = Change(STATE_WORKING, report.at, report.source, "its subagents still run")
        case Kind.READY if row.knows_input_box:
            pass  # it also fires behind a dialog
        case Kind.END if row.turn.state == STATE_WORKING and _can_confirm_end(row):
            _await_end(row, report)
        case Kind.READY | Kind.END | Kind.FAILURE | Kind.INTERRUPT:
            end_turn(row, report)


def _can_confirm_end(row: Row) -> bool:
    return row.knows_input_box or row.program_state in ("working", "blocked")


def _await_end(row: Row, report: Report) -> None:
    row.may_end, row.end_event = "reported", report.event
    row.last_message, row.background = report.text or row.last_message, list(report.background)
    row.tool, row.asks = "", [ask for ask in row.asks if ask.actor]
    if report.subagents is not None:
        row.subagents = []
    row.turn.reason = "it has answered, and is not back at its input box yet"


def confirm_end(row: Row, at: float) -> None:
    """The agent takes input again, after the hook for its turn's end."""
    background = tuple(row.background)
    end_turn(
        row, Report(kind=Kind.END, source=wire.SOURCE_HOOK, at=at, event=row.end_event, background=background)
    )


def _tool(row: Row, report: Report) -> None:
    row.settled = [key for key in row.settled if key != report.key]
    if report.actor or row.interrupted:
        return
    if row.turn.state != STATE_WORKING and any(prompt.entered for prompt in row.open_prompts):
        start_turn(row, report)  # the hook for its start was lost
    row.tool = report.tool
    if row.likely_ask:
        row.open_calls = [*row.open_calls, row.likely_ask][-_CALLS_KEPT:]
    row.likely_ask = _as_ask(row, report)
    if row.turn.state != STATE_WORKING or row.end_event:  # as when a user's own Stop hook makes it go on
        row.end_event = ""
        row.turn = Change(STATE_WORKING, report.at, report.source, f"it uses a tool ({report.event})")


def _osc_7501(row: Row, report: Report) -> None:
    """It is drawn with the screen, and so may follow a hook about the same thing, or the next."""
    before, row.program_state = row.program_state, report.event
    if before == "blocked" and report.kind is not Kind.ASK:
        row.asks.clear()
    in_turn = row.turn.state == STATE_WORKING and before in ("working", "blocked")
    match report.kind:
        case Kind.ASK if row.knows_input_box and (report.asks == "dialog" or not in_turn):
            pass  # the screen will tell what it is, or that it is an offer to decline
        case Kind.ASK if not row.asks:
            _ask(row, report)
        case Kind.TURN if row.turn.state != STATE_WORKING:
            ours_to_open = wire.SOURCE_HOOK not in row.heard or row.turn.source == report.source
            if ours_to_open and before != "blocked" and not (row.interrupted and row.hooked):
                start_turn(row, report)
        case Kind.READY | Kind.END if row.may_end == "reported" and before in ("working", "blocked"):
            confirm_end(row, report.at)
        case Kind.READY | Kind.END if in_turn and before == "working" and _ends_unexplained(row):
            row.may_end = "interrupt" if report.kind is Kind.READY else "unclear"
        case Kind.READY if in_turn and row.may_end != "subagents":
            end_turn(row, Report(kind=Kind.INTERRUPT, source=report.source, at=report.at, event="idle"))
        case Kind.READY if not row.knows_input_box:
            end_turn(row, report)
        case Kind.END | Kind.FAILURE if in_turn and row.may_end != "subagents":
            end_turn(row, report)


def _ends_unexplained(row: Row) -> bool:
    """No hook and no key has told of an end. Only the screen shows that a user's hook refused the prompt."""
    return row.saw_composer and wire.SOURCE_HOOK in row.heard and not row.may_end and not row.settled


def _osc_9999(row: Row, report: Report) -> None:
    """Each one is the whole status."""
    if report.kind is Kind.TURN and row.interrupted and row.turn.source == wire.SOURCE_SCREEN:
        expected = any(prompt.entered for prompt in row.open_prompts) or row.may_end == "entered"
        if not expected and report.text in ("", row.prompt):
            return
    row.subagents = list(report.subagents or ())
    if report.kind is not Kind.ASK:
        row.asks = [ask for ask in row.asks if ask.source != report.source]
    if report.kind in (Kind.TURN, Kind.ASK) and (
        row.turn.state != STATE_WORKING or report.text != row.prompt
    ):
        start_turn(row, report)
    row.tool = report.tool
    if report.kind is Kind.ASK and [ask.text for ask in row.asks[:1]] != [report.text]:
        row.asks = [_as_ask(row, report)]
        row.overtaken = False
    elif report.kind not in (Kind.TURN, Kind.ASK):
        end_turn(row, report)


def _as_ask(row: Row, report: Report) -> Ask:
    return new_ask(
        row,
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


def new_ask(row: Row, ask: Ask) -> Ask:
    row.asked += 1
    ask.id = f"q{row.asked}"
    return ask


def _likely_ask(row: Row, report: Report) -> Ask | None:
    """The call that a report is about which does not spell it out."""
    calls = [*row.open_calls, *filter(None, [row.likely_ask])]
    if report.subject:
        same = [call for call in calls if call.subject == report.subject]
        near = [call for call in calls if report.subject in call.text]
        return next(iter(same or near), None)
    return calls[-1] if calls else None


def _ask(row: Row, report: Report) -> None:
    likely = _likely_ask(row, report)
    if row.unshown and not report.key:
        ask, row.unshown = row.unshown, None
    elif likely and not report.key and report.asks != "dialog":
        ask = likely
        ask.source = report.source
        row.open_calls = [call for call in row.open_calls if call is not likely]
        if likely is row.likely_ask:
            row.likely_ask = None
    else:
        ask = _as_ask(row, report)
    # The screen or OSC 7501 may have told of this one first, and a person may hold its id.
    for index, known in enumerate(row.asks):
        if known.key == ask.key or known.source != wire.SOURCE_HOOK:
            ask.id, ask.seen_as, ask.options = known.id, known.seen_as, ask.options or known.options
            ask.touched, ask.moved = known.touched, known.moved
            row.asks[index] = ask
            return
    row.asks = [*row.asks, ask][:MOST_ITEMS]
    row.overtaken = False


def start_turn(row: Row, report: Report) -> None:
    if report.kind is Kind.TURN:
        row.prompt = report.text or row.prompt
    if report.text and row.arguments:
        if not any(prompt.entered for prompt in row.prompts):
            row.prompt_argument = next((each for each in row.arguments if _holds(each, report.text)), "")
        row.arguments = []
    row.turns += 1
    row.turn = Change(
        STATE_WORKING, report.at, report.source, f"a turn began ({report.event})".removesuffix(" ()")
    )
    row.interrupted = row.overtaken = row.cut = False
    row.last_message = row.tool = row.may_end = row.end_event = row.shown = ""
    row.open_calls = []
    row.likely_ask = row.unshown = None
    row.settled.clear()
    _credit_prompts(row)


def _holds(argument: str, prompt: str) -> bool:
    """Both are cut to a line, and the argument may be `--prompt=TEXT`."""
    if argument.startswith("-") and (value := argument.partition("=")[2]):
        return prompt.startswith(value)
    return argument == prompt


def _credit_prompts(row: Row) -> None:
    for prompt in row.prompts:
        left_in_box = prompt.closed and prompt.stage in (wire.STAGE_WRITTEN, wire.STAGE_DRAFTED)
        if (prompt.entered and prompt.stage != wire.STAGE_FAILED) or left_in_box:
            prompt.stage, prompt.reason = wire.STAGE_STARTED, ""
        elif prompt.closed:
            prompt.reason = ""


def end_turn(row: Row, report: Report) -> None:
    state, said = STATE_DONE, f" ({report.event})" if report.event else ""
    match report.kind:
        case Kind.READY:
            if row.turn.state == STATE_NONE and not row.owes_turn:
                row.turn = Change(state, report.at, report.source, f"it is at its prompt{said}")
            return
        case Kind.END if row.interrupted and report.source != wire.SOURCE_OSC_9999:
            return
        case Kind.END:
            reason, row.last_message = f"its turn ended{said}", report.text or row.last_message
            row.background = list(report.background)
        case Kind.INTERRUPT:
            reason = f"its turn was interrupted{said}"
        case _:
            state, reason = STATE_BLOCKED, line(report.text) or f"its turn failed{said}"
    if report.subagents is not None:
        row.subagents = list(report.subagents)
    if report.source == wire.SOURCE_OSC_9999:  # which need not have said `working` first
        row.overtaken = row.cut = False
        _credit_prompts(row)
    row.turn = Change(state, report.at, report.source, reason)
    _note_limit(row, report.text if state == STATE_BLOCKED else "", report.at)
    row.interrupted = report.kind is Kind.INTERRUPT
    row.asks = [ask for ask in row.asks if ask.actor and not row.interrupted]
    row.tool, row.may_end, row.likely_ask, row.unshown = "", "", None, None
    row.end_event, row.open_calls = "", []


def _note_limit(row: Row, text: str, at: float) -> None:
    row.limited, row.resets_at = limits.read(text, at)
    row.resets_by_host_clock = row.limited and limits.is_relative(text)


def agent_gone(row: Row, at: float) -> None:
    """A turn that had ended stays ended. Any other state would be a lie now."""
    for prompt in row.open_prompts:
        prompt.closed = True
        if prompt.stage in (wire.STAGE_QUEUED, wire.STAGE_WRITTEN):
            prompt.stage, prompt.reason, prompt.failed_at = wire.STAGE_FAILED, EXITED_FIRST, at
            prompt.owed = not prompt.entered and not prompt.draft
        elif prompt.stage == wire.STAGE_SUBMITTED:
            prompt.reason = "the agent exited before it reported a turn"
        row.cut |= prompt.entered
    row.cut |= row.interrupted or row.turn.state in (STATE_WORKING, STATE_BLOCKED)
    if row.turn.state == STATE_WORKING or row.overtaken or row.guest:
        row.turn = Change(STATE_NONE, at, wire.SOURCE_EXIT, "the agent exited")
    row.gone, row.unconfirmed, row.overtaken = True, False, False
    row.asks, row.subagents, row.tool = [], [], ""
    settle(row, at)


def settle(row: Row, at: float) -> None:
    """Brings the state into line with the turn and what is asked."""
    if row.cut and not row.gone and row.turn.state == STATE_DONE:
        row.turn.reason = "it was resumed after a turn that was cut short"
    now = Change(row.turn.state, at, row.turn.source, row.turn.reason)
    for ask in row.asks[:1]:
        now = Change(STATE_BLOCKED if ask.blocks else STATE_WAITING, at, ask.source, ask.reason)
    if now.state != row.state:
        if row.state == STATE_WAITING and now.state == STATE_WORKING:
            now.reason = row.turn.reason = "what it asked has been answered"
        if now.state == STATE_BLOCKED and row.asks:
            _note_limit(row, row.asks[0].text, at)
        row.history = [*row.history, now][-HISTORY:]
        row.overtaken = False
