"""What the screen may say. It never overrules a report that is fresher than what it shows.

Each rule needs the screen to have stood still for a while, both in itself and since the last report: a
screen is drawn in pieces, and later than the hook about it.
"""

import math
import re

from orca_proto.questions import SCREEN_KEYS
from orca_proto.v1 import agents_pb2 as wire
from orca_proto.v1.agents_pb2 import SOURCE_SCREEN, STATE_BLOCKED, STATE_DONE, STATE_WAITING, STATE_WORKING
from orca_relay.agents.reports import Kind, Report
from orca_relay.agents.status import rules
from orca_relay.agents.status.agent_state import AgentState, Ask, Change
from orca_relay.agents.status.dialogs import Dialog
from orca_relay.agents.status.screen_parser import ParsedScreen
from orca_relay.keychain import NO_LOGIN

DRAWN_SECONDS = 0.15
# The prompt is back after Esc, a refusal, or a hook that left the outcome open.
_HINTED_SECONDS = 0.6
# A hook asked, and no dialog came: a hook of the user's own has answered, or is slow.
_UNSHOWN_SECONDS = 3.0
# With no hint at all, a report has been lost, or a screen that we do not know waits for a key.
LOST_SECONDS = 10.0
# An agent may take this long to draw anything, on a busy machine.
BLANK_SECONDS = 60.0
# The wait before each Escape at an offer. After the last, it is a dialog like any other.
_DECLINE_SECONDS = (0.5, 3.0, 5.0)
# Enough of a command or a file's name to find it in a dialog, which may cut the rest.
_SUBJECT_LENGTH = 30


def declines(status: AgentState, parsed: ParsedScreen, still: float) -> bool:
    """Whether to press Escape now."""
    if not _is_declining(status, parsed) or status.declined == len(_DECLINE_SECONDS):
        return False
    return still >= _DECLINE_SECONDS[status.declined]


def _is_declining(status: AgentState, parsed: ParsedScreen) -> bool:
    return parsed.offer and not status.asks and not status.gone


def observe(status: AgentState, parsed: ParsedScreen, still: float, now: float) -> None:
    if status.gone or still < DRAWN_SECONDS:
        return
    if _is_declining(status, parsed) and still < LOST_SECONDS:
        return
    if not parsed.offer:
        status.declined = 0
    status.saw_composer |= parsed.composer is not None
    if parsed.signed_out and not parsed.busy:
        status.asks.clear()
        status.turn = Change(STATE_BLOCKED, now, SOURCE_SCREEN, f"{NO_LOGIN}: {parsed.signed_out}")
    else:
        if status.turn.source == SOURCE_SCREEN and status.turn.reason.startswith(NO_LOGIN):
            status.turn = Change(wire.STATE_NONE, now, SOURCE_SCREEN, "it has been signed in")
        _unknown_screen(status, parsed, still)
        _dialogs(status, parsed, still)
        if not status.asks:
            _turn(status, parsed, still, now)
    rules.update_state(status, now)
    if status.state == STATE_DONE and status.saw_composer and parsed.unknown is not None:
        status.unconfirmed = True  # a menu may have taken the place of its input box
    else:
        status.unconfirmed &= not _agrees(status, parsed)


def _unknown_screen(status: AgentState, parsed: ParsedScreen, still: float) -> None:
    ask = status.asks[0] if status.asks else None
    if ask and ask.kind == "screen":
        if parsed.unknown == ask.seen_as:
            return
        if parsed.unknown and ask.moved and not ask.touched:
            ask.text = ask.seen_as = parsed.unknown
        else:
            del status.asks[0]
    elif parsed.unknown is not None and still >= _unknown_seconds(status, parsed):
        text = parsed.unknown or "Its screen is empty."
        found = Ask(id="", source=SOURCE_SCREEN, kind="screen", text=text, options=list(SCREEN_KEYS))
        found.seen_as = parsed.unknown
        if ask and ask.key:  # a hook has said what is asked, in a dialog that we cannot read
            found.text, found.key, found.actor = f"{ask.text}\n\n{text}", ask.key, ask.actor
        status.asks[:1] = [rules.new_ask(status, found)]


def _unknown_seconds(status: AgentState, parsed: ParsedScreen) -> float:
    """How long a screen that we do not know has to stand still before we take it to wait for a key."""
    if status.program_state == "blocked":
        return _UNSHOWN_SECONDS
    is_starting = status.turn.state == wire.STATE_NONE and not status.program_state
    if not status.knows_input_box:
        # It may be working quietly on a prompt that it has taken.
        is_starting &= not status.asks and not any(prompt.entered for prompt in status.prompts)
    has_left_box = status.knows_input_box and status.saw_composer and status.program_state != "working"
    if not is_starting and not has_left_box:
        return math.inf
    return LOST_SECONDS if parsed.unknown else BLANK_SECONDS


def _dialogs(status: AgentState, parsed: ParsedScreen, still: float) -> None:
    dialog = parsed.dialog
    if status.asks and status.asks[0].kind == "screen":
        return
    if status.program_state == "blocked" and not dialog and not parsed.composer:
        return  # it has moved on to a part of the dialog that we cannot read
    if status.asks and _is_over(status, parsed, still):
        del status.asks[0]
        status.may_end = status.may_end or "interrupt"  # a refusal ends some agents' turns without a word
        status.outdated &= not dialog
    before, status.shown = status.shown, dialog.identity if dialog else ""
    if dialog is None:
        if parsed.composer and still >= _UNSHOWN_SECONDS:
            _drop_unshown(status)
        return
    if not status.asks:
        if status.shown == before and still < _UNSHOWN_SECONDS:
            return  # its answer has been reported, and it is about to go
        found = status.unshown or rules.new_ask(
            status, Ask(id="", source=SOURCE_SCREEN, kind="dialog", text="")
        )
        status.asks, status.unshown = [found], None
    if not status.asks[0].seen_as:
        # Hooks that run at once report in another order than the dialogs come in.
        status.asks.sort(key=lambda each: not _is_about(dialog, each))
    ask = status.asks[0]
    ask.seen_as, ask.blocks = status.shown, bool(parsed.error)
    ask.options = list(dialog.options) or ask.options
    if ask.kind == "dialog" and (dialog.is_field or dialog.ticked):
        ask.kind = "question"
    if not ask.key:  # only a hook knows better than the screen
        ask.text = dialog.whole or dialog.text or ask.text


def _is_about(dialog: Dialog, ask: Ask) -> bool:
    subject = ask.subject if " " in ask.subject else ask.subject.rpartition("/")[2]
    wanted = re.sub(r"\W", "", subject)[:_SUBJECT_LENGTH]
    return bool(wanted) and wanted in re.sub(r"\W", "", dialog.whole or dialog.text)


def _is_over(status: AgentState, parsed: ParsedScreen, still: float) -> bool:
    """Whether the open question's dialog has gone. With no key pressed, it may only be drawn anew."""
    ask, dialog = status.asks[0], parsed.dialog
    if ask.seen_as in ("", dialog and dialog.identity):
        return False
    if status.knows_input_box and parsed.unknown is not None:
        return False  # it may be the same dialog, scrolled
    if ask.touched:
        return True
    if dialog:  # another question would have been reported, if this one was
        return ask.source == SOURCE_SCREEN or len(status.asks) > 1
    return still >= (_HINTED_SECONDS if parsed.composer else _UNSHOWN_SECONDS)


def _drop_unshown(status: AgentState) -> None:
    dropped = [ask for ask in status.asks if ask.source != wire.SOURCE_OSC_9999]
    if dropped:
        status.asks, status.unshown = [ask for ask in status.asks if ask not in dropped], dropped[0]


def _turn(status: AgentState, parsed: ParsedScreen, still: float, now: float) -> None:
    def report(kind: Kind, event: str, text: str = "") -> Report:
        return Report(kind=kind, source=SOURCE_SCREEN, at=now, event=event, text=text)

    if parsed.busy and not status.heard and not status.hooked and status.turn.state != STATE_WORKING:
        rules.start_turn(status, report(Kind.TURN, "it looks busy"))
    if status.program_state == "working":
        return
    if parsed.unknown is not None and not status.saw_composer and still >= _UNSHOWN_SECONDS:
        _accept_reported_state(status, now)
    if not parsed.idle:
        return
    if status.turn.state != STATE_WORKING:
        # An agent draws its input box before it takes up a prompt from its arguments.
        if still >= (LOST_SECONDS if status.has_arguments else _HINTED_SECONDS):
            rules.end_turn(status, report(Kind.READY, ""))
        unexplained = status.turn.state == STATE_BLOCKED and status.turn.reason.startswith("its turn failed")
        if parsed.error and (
            unexplained or (status.turn.state == STATE_DONE and status.turns and not status.interrupted)
        ):
            rules.end_turn(status, report(Kind.FAILURE, "", parsed.error))
        return
    hinted = status.may_end in ("interrupt", "unclear", "reported") or status.turn.source == SOURCE_SCREEN
    if still < (_HINTED_SECONDS if hinted else LOST_SECONDS) or (
        status.may_end == "subagents" and status.subagents
    ):
        return
    if parsed.error:
        rules.end_turn(status, report(Kind.FAILURE, "", parsed.error))
    elif status.may_end == "reported":
        rules.confirm_end(status, now)
    elif status.may_end == "interrupt":
        rules.end_turn(status, report(Kind.INTERRUPT, "it is back at its prompt"))
    else:
        rules.end_turn(status, report(Kind.END, "it is back at its prompt"))


def _accept_reported_state(status: AgentState, now: float) -> None:
    """For an agent whose looks have changed since our rule for its input box was written."""
    if status.may_end == "reported":
        rules.confirm_end(status, now)
    elif status.program_state == "idle":
        rules.end_turn(status, Report(kind=Kind.READY, source=wire.SOURCE_OSC_7501, at=now))


def _agrees(status: AgentState, parsed: ParsedScreen) -> bool:
    if status.state == STATE_WORKING:
        return parsed.busy or status.program_state == "working"
    if status.state == STATE_WAITING or status.asks:
        return parsed.dialog is not None or parsed.unknown is not None
    return parsed.idle or bool(parsed.signed_out)
