"""What the screen may say. It never overrules a report that is fresher than what it shows.

Each rule needs the screen to have stood still for a while, both in itself and since the last report: a
screen is drawn in pieces, and later than the hook about it.
"""

from orca_proto.v1 import agents_pb2 as wire
from orca_proto.v1.agents_pb2 import SOURCE_SCREEN, STATE_BLOCKED, STATE_DONE, STATE_WAITING, STATE_WORKING
from orca_relay.keychain import NO_LOGIN
from orca_relay.status import rules
from orca_relay.status.reports import Kind, Report
from orca_relay.status.row import Ask, Change, Row
from orca_relay.status.sight import Sight

DRAWN_SECONDS = 0.15
# The prompt is back after Esc, a refusal, or a hook that left the outcome open.
_HINTED_SECONDS = 0.6
# A hook asked, and no dialog came: a hook of the user's own has answered, or is slow.
_UNSHOWN_SECONDS = 3.0
# With no hint at all, a report has been lost. Nothing waits longer than this.
LOST_SECONDS = 10.0


def observe(row: Row, sight: Sight, still: float, now: float) -> None:
    if row.gone or still < DRAWN_SECONDS:
        return
    row.saw_composer |= sight.composer is not None
    if sight.signed_out and not sight.busy:
        row.asks.clear()
        row.turn = Change(STATE_BLOCKED, now, SOURCE_SCREEN, f"{NO_LOGIN}: {sight.signed_out}")
    else:
        if row.turn.source == SOURCE_SCREEN and row.turn.reason.startswith(NO_LOGIN):
            row.turn = Change(wire.STATE_NONE, now, SOURCE_SCREEN, "it has been signed in")
        _dialogs(row, sight, still)
        if not row.asks:
            _turn(row, sight, still, now)
    rules.settle(row, now)
    row.unconfirmed &= not _agrees(row, sight)


def _dialogs(row: Row, sight: Sight, still: float) -> None:
    dialog = sight.dialog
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
    ask = row.asks[0]
    ask.seen_as, ask.blocks = row.shown, bool(sight.error)
    ask.options = list(dialog.options) or ask.options
    if not ask.key:  # only a hook knows better than the screen
        ask.text = dialog.text or ask.text


def _is_over(row: Row, sight: Sight, still: float) -> bool:
    """Whether the open question's dialog has gone. With no key pressed, it may only be drawn anew."""
    ask, dialog = row.asks[0], sight.dialog
    if ask.seen_as in ("", dialog and dialog.identity):
        return False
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
    if not sight.idle or row.program_state == "working":
        return
    if row.turn.state != STATE_WORKING:
        rules.end_turn(row, report(Kind.READY, ""))
        unexplained = row.turn.state == STATE_BLOCKED and row.turn.reason.startswith("its turn failed")
        if sight.error and (
            unexplained or (row.turn.state == STATE_DONE and row.turns and not row.interrupted)
        ):
            rules.end_turn(row, report(Kind.FAILURE, "", sight.error))
        return
    hinted = row.may_end in ("interrupt", "unclear") or row.turn.source == SOURCE_SCREEN
    if still < (_HINTED_SECONDS if hinted else LOST_SECONDS) or (
        row.may_end == "subagents" and row.subagents
    ):
        return
    if sight.error:
        rules.end_turn(row, report(Kind.FAILURE, "", sight.error))
    elif row.may_end == "interrupt":
        rules.end_turn(row, report(Kind.INTERRUPT, "it is back at its prompt"))
    else:
        rules.end_turn(row, report(Kind.END, "it is back at its prompt"))


def _agrees(row: Row, sight: Sight) -> bool:
    if row.state == STATE_WORKING:
        return sight.busy
    if row.state == STATE_WAITING or row.asks:
        return sight.dialog is not None
    return sight.idle or bool(sight.signed_out)
