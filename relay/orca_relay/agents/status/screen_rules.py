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
from orca_relay.agents.status.agent_state import Ask, Change, Row
from orca_relay.agents.status.dialogs import Dialog
from orca_relay.agents.status.screen_parser import Sight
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


def declines(row: Row, sight: Sight, still: float) -> bool:
    """Whether to press Escape now."""
    if not _is_declining(row, sight) or row.declined == len(_DECLINE_SECONDS):
        return False
    return still >= _DECLINE_SECONDS[row.declined]


def _is_declining(row: Row, sight: Sight) -> bool:
    return sight.offer and not row.asks and not row.gone


def observe(row: Row, sight: Sight, still: float, now: float) -> None:
    if row.gone or still < DRAWN_SECONDS:
        return
    if _is_declining(row, sight) and still < LOST_SECONDS:
        return
    if not sight.offer:
        row.declined = 0
    row.saw_composer |= sight.composer is not None
    if sight.signed_out and not sight.busy:
        row.asks.clear()
        row.turn = Change(STATE_BLOCKED, now, SOURCE_SCREEN, f"{NO_LOGIN}: {sight.signed_out}")
    else:
        if row.turn.source == SOURCE_SCREEN and row.turn.reason.startswith(NO_LOGIN):
            row.turn = Change(wire.STATE_NONE, now, SOURCE_SCREEN, "it has been signed in")
        _unknown_screen(row, sight, still)
        _dialogs(row, sight, still)
        if not row.asks:
            _turn(row, sight, still, now)
    rules.settle(row, now)
    if row.state == STATE_DONE and row.saw_composer and sight.unknown is not None:
        row.unconfirmed = True  # a menu may have taken the place of its input box
    else:
        row.unconfirmed &= not _agrees(row, sight)


def _unknown_screen(row: Row, sight: Sight, still: float) -> None:
    ask = row.asks[0] if row.asks else None
    if ask and ask.kind == "screen":
        if sight.unknown == ask.seen_as:
            return
        if sight.unknown and ask.moved and not ask.touched:
            ask.text = ask.seen_as = sight.unknown
        else:
            del row.asks[0]
    elif sight.unknown is not None and still >= _unknown_seconds(row, sight):
        text = sight.unknown or "Its screen is empty."
        found = Ask(id="", source=SOURCE_SCREEN, kind="screen", text=text, options=list(SCREEN_KEYS))
        found.seen_as = sight.unknown
        if ask and ask.key:  # a hook has said what is asked, in a dialog that we cannot read
            found.text, found.key, found.actor = f"{ask.text}\n\n{text}", ask.key, ask.actor
        row.asks[:1] = [rules.new_ask(row, found)]


def _unknown_seconds(row: Row, sight: Sight) -> float:
    """How long a screen that we do not know has to stand still before we take it to wait for a key."""
    if row.program_state == "blocked":
        return _UNSHOWN_SECONDS
    is_starting = row.turn.state == wire.STATE_NONE and not row.program_state
    if not row.knows_input_box:
        # It may be working quietly on a prompt that it has taken.
        is_starting &= not row.asks and not any(prompt.entered for prompt in row.prompts)
    has_left_box = row.knows_input_box and row.saw_composer and row.program_state != "working"
    if not is_starting and not has_left_box:
        return math.inf
    return LOST_SECONDS if sight.unknown else BLANK_SECONDS


def _dialogs(row: Row, sight: Sight, still: float) -> None:
    dialog = sight.dialog
    if row.asks and row.asks[0].kind == "screen":
        return
    if row.program_state == "blocked" and not dialog and not sight.composer:
        return  # it has moved on to a part of the dialog that we cannot read
    if row.asks and _is_over(row, sight, still):
        del row.asks[0]
        row.may_end = row.may_end or "interrupt"  # a refusal ends some agents' turns without a word
        row.overtaken &= not dialog
    before, row.shown = row.shown, dialog.identity if dialog else ""
    if dialog is None:
        if sight.composer and still >= _UNSHOWN_SECONDS:
            _drop_unshown(row)
        return
    if not row.asks:
        if row.shown == before and still < _UNSHOWN_SECONDS:
            return  # its answer has been reported, and it is about to go
        found = row.unshown or rules.new_ask(row, Ask(id="", source=SOURCE_SCREEN, kind="dialog", text=""))
        row.asks, row.unshown = [found], None
    if not row.asks[0].seen_as:
        # Hooks that run at once report in another order than the dialogs come in.
        row.asks.sort(key=lambda each: not _is_about(dialog, each))
    ask = row.asks[0]
    ask.seen_as, ask.blocks = row.shown, bool(sight.error)
    ask.options = list(dialog.options) or ask.options
    if ask.kind == "dialog" and (dialog.is_field or dialog.ticked):
        ask.kind = "question"
    if not ask.key:  # only a hook knows better than the screen
        ask.text = dialog.whole or dialog.text or ask.text


def _is_about(dialog: Dialog, ask: Ask) -> bool:
    subject = ask.subject if " " in ask.subject else ask.subject.rpartition("/")[2]
    wanted = re.sub(r"\W", "", subject)[:_SUBJECT_LENGTH]
    return bool(wanted) and wanted in re.sub(r"\W", "", dialog.whole or dialog.text)


def _is_over(row: Row, sight: Sight, still: float) -> bool:
    """Whether the open question's dialog has gone. With no key pressed, it may only be drawn anew."""
    ask, dialog = row.asks[0], sight.dialog
    if ask.seen_as in ("", dialog and dialog.identity):
        return False
    if row.knows_input_box and sight.unknown is not None:
        return False  # it may be the same dialog, scrolled
    if ask.touched:
        return True
    if dialog:  # another question would have been reported, if this one was
        return ask.source == SOURCE_SCREEN or len(row.asks) > 1
    return still >= (_HINTED_SECONDS if sight.composer else _UNSHOWN_SECONDS)


def _drop_unshown(row: Row) -> None:
    dropped = [ask for ask in row.asks if ask.source != wire.SOURCE_OSC_9999]
    if dropped:
        row.asks, row.unshown = [ask for ask in row.asks if ask not in dropped], dropped[0]


def _turn(row: Row, sight: Sight, still: float, now: float) -> None:
    def report(kind: Kind, event: str, text: str = "") -> Report:
        return Report(kind=kind, source=SOURCE_SCREEN, at=now, event=event, text=text)

    if sight.busy and not row.heard and not row.hooked and row.turn.state != STATE_WORKING:
        rules.start_turn(row, report(Kind.TURN, "it looks busy"))
    if row.program_state == "working":
        return
    if sight.unknown is not None and not row.saw_composer and still >= _UNSHOWN_SECONDS:
        _take_its_word(row, now)
    if not sight.idle:
        return
    if row.turn.state != STATE_WORKING:
        # An agent draws its input box before it takes up a prompt from its arguments.
        if still >= (LOST_SECONDS if row.has_arguments else _HINTED_SECONDS):
            rules.end_turn(row, report(Kind.READY, ""))
        unexplained = row.turn.state == STATE_BLOCKED and row.turn.reason.startswith("its turn failed")
        if sight.error and (
            unexplained or (row.turn.state == STATE_DONE and row.turns and not row.interrupted)
        ):
            rules.end_turn(row, report(Kind.FAILURE, "", sight.error))
        return
    hinted = row.may_end in ("interrupt", "unclear", "reported") or row.turn.source == SOURCE_SCREEN
    if still < (_HINTED_SECONDS if hinted else LOST_SECONDS) or (
        row.may_end == "subagents" and row.subagents
    ):
        return
    if sight.error:
        rules.end_turn(row, report(Kind.FAILURE, "", sight.error))
    elif row.may_end == "reported":
        rules.confirm_end(row, now)
    elif row.may_end == "interrupt":
        rules.end_turn(row, report(Kind.INTERRUPT, "it is back at its prompt"))
    else:
        rules.end_turn(row, report(Kind.END, "it is back at its prompt"))


def _take_its_word(row: Row, now: float) -> None:
    """For an agent whose looks have changed since our rule for its input box was written."""
    if row.may_end == "reported":
        rules.confirm_end(row, now)
    elif row.program_state == "idle":
        rules.end_turn(row, Report(kind=Kind.READY, source=wire.SOURCE_OSC_7501, at=now))


def _agrees(row: Row, sight: Sight) -> bool:
    if row.state == STATE_WORKING:
        return sight.busy or row.program_state == "working"
    if row.state == STATE_WAITING or row.asks:
        return sight.dialog is not None or sight.unknown is not None
    return sight.idle or bool(sight.signed_out)
