"""Answering the dialog on an agent's screen. No key is pressed unless the dialog has been seen there."""

import asyncio
import re
from collections.abc import Sequence

from orca_proto.errors import Code, FleetError
from orca_proto.v1.agent_calls_pb2 import AnswerRequest
from orca_relay.agents import text
from orca_relay.agents.console import Console, View
from orca_relay.status.dialogs import Dialog
from orca_relay.status.row import Ask

# For a dialog to follow its hook, and for it to respond to a key, on a busy machine.
_DRAW_SECONDS = 20.0
# Agents ignore keys just after a dialog opens, so that typing does not answer it. Also parts two Escapes.
KEY_GAP_SECONDS = 0.3
_RETRY_SECONDS = (2.0, 5.0, 10.0)
_ALLOWS = re.compile(r"(yes|allow|approve|accept|trust|proceed|continue|ok)\b", re.IGNORECASE)
_DENIES = re.compile(r"(no|deny|reject|decline|don.t|do not|cancel|stop)\b", re.IGNORECASE)
_OWN_WORDS = re.compile(r"(type|other|enter a custom|none of the above)\b", re.IGNORECASE)


def _first(options: Sequence[str], pattern: re.Pattern[str]) -> int | None:
    return next((index for index, option in enumerate(options) if pattern.match(option)), None)


def not_asked(name: str, question: str) -> FleetError:
    what = f"{question} is no longer the open question of {name}" if question else f"{name} is asking nothing"
    return FleetError(Code.NOT_ASKED, what, f"`orca-fleet show {name}` says what it is doing.")


def choose(ask: Ask, request: AnswerRequest) -> tuple[int | None, str]:
    """The option to pick, if any, and words to type into it. The first "yes" is the narrowest."""
    options, wanted = ask.options, request.text.strip()
    listed = "; ".join(f"{number}. {option}" for number, option in enumerate(options, 1))
    hint = f"Pick one with --text: {listed}." if options else "Answer allow or deny."
    if request.WhichOneof("reply") == "allow":
        index = _first(options, _ALLOWS if request.allow else _DENIES)
        if request.allow and index is None and options:
            raise FleetError(Code.BAD_INPUT, "none of its options means allow", hint)
        return index, ""
    for index, option in enumerate(options):
        if option.casefold() == wanted.casefold():
            return index, ""
    if wanted.isascii() and wanted.isdigit() and 1 <= int(wanted[:9]) <= len(options):
        return int(wanted) - 1, ""
    if ask.kind != "question":
        raise FleetError(Code.BAD_INPUT, f"{wanted[:80]!r} is none of its options", hint)
    own = _first(options[::-1], _OWN_WORDS)
    return len(options) if own is None else len(options) - 1 - own, request.text


class Answer:
    def __init__(self, console: Console, request: AnswerRequest) -> None:
        self._console = console
        self._request = request
        self._row = row = console.row
        self._steps = 0
        ask = row.asks[0] if row.asks else row.unshown
        if not ask or request.question not in ("", ask.id):
            raise not_asked(self._console.name, request.question)
        self._id = ask.id

    @property
    def _ask(self) -> Ask | None:
        return next((ask for ask in self._row.asks[:1] if ask.id == self._id), None)

    async def give(self) -> None:
        console, agent = self._console, self._console.agent
        ask, dialog = await self._dialog()
        index, words = choose(ask, self._request)
        await asyncio.sleep(KEY_GAP_SECONDS)
        if dialog.typed:
            keys: Sequence[str] = ["y\r" if index == 0 else "n\r"]
        elif index is None:
            keys = agent.allow_keys if self._request.allow else agent.deny_keys or ["\x1b"]
        elif not dialog.options:
            keys = [str(index + 1)]
        elif index < len(dialog.options):
            await self._select(dialog, index)
            keys = agent.own_words_keys if words else ["\r"]
        else:
            raise FleetError(
                Code.BAD_INPUT, "it takes only its options", f"`orca-fleet show {console.name}` has them."
            )
        if not keys and not words:
            raise self._unanswerable("no key that allows it is known")
        await self._dialog()
        if words:
            await self._type(keys, words)
            keys = ["\r"]
        for seconds in _RETRY_SECONDS:
            before = await console.look()
            if not self._ask:
                return
            await self._press(keys)
            # A second typed line could be read as a prompt, if it was only slow.
            if await self._responds(before, seconds) or dialog.typed:
                break
        if not await console.until(lambda _: not self._ask, _DRAW_SECONDS):
            raise self._unanswerable("its dialog did not respond")

    async def _responds(self, before: View, seconds: float) -> View | None:
        shown = before.sight.dialog
        return await self._console.until(lambda view: not self._ask or view.sight.dialog != shown, seconds)

    async def _dialog(self) -> tuple[Ask, Dialog]:
        def is_shown(view: View) -> bool:
            ask, dialog = self._ask, view.sight.dialog
            if not ask:
                return not (self._row.unshown and self._row.unshown.id == self._id)
            return dialog is not None and ask.seen_as == dialog.identity

        view = await self._console.until(is_shown, _DRAW_SECONDS)
        if stranger := await self._console.stranger():
            raise self._unanswerable(f"{stranger} has its terminal")
        if not (ask := self._ask):
            raise not_asked(self._console.name, self._id)
        if not view or not view.sight.dialog:
            raise self._unanswerable("no dialog that we can read is on its screen")
        return ask, view.sight.dialog

    async def _select(self, dialog: Dialog, index: int) -> None:
        """A step at a time, each seen to have been taken."""
        for _ in range(len(dialog.options) + len(_RETRY_SECONDS)):
            selected = (await self._dialog())[1].selected
            if selected == index:
                return
            cursor_keys = (
                b"\x1bO" if (await self._console.look()).screen.application_cursor_keys else b"\x1b["
            )
            await self._write(cursor_keys + (b"B" if selected < index else b"A"))
            await self._console.until(
                lambda view: view.sight.dialog and view.sight.dialog.selected != selected,  # noqa: B023
                _RETRY_SECONDS[1],
            )
        raise self._unanswerable("its dialog did not respond")

    async def _type(self, keys: Sequence[str], words: str) -> None:
        await self._press(keys)
        await asyncio.sleep(KEY_GAP_SECONDS)
        before = await self._console.look()
        if not self._ask:
            raise self._unanswerable("its dialog has no field for words of one's own")
        await self._write(text.paste(words))
        await self._console.until(
            lambda view: view.picture != before.picture and view.still >= KEY_GAP_SECONDS, _RETRY_SECONDS[1]
        )

    async def _press(self, keys: Sequence[str]) -> None:
        for number, key in enumerate(keys):
            await asyncio.sleep(KEY_GAP_SECONDS * bool(number))
            await self._write(key.encode())

    async def _write(self, data: bytes) -> None:
        self._steps += 1
        await self._console.write(data, self._request.request_id, self._steps)

    def _unanswerable(self, why: str) -> FleetError:
        name = self._console.name
        return FleetError(
            Code.NOT_DELIVERED,
            f"{name} could not be answered: {why}",
            f"`orca-fleet attach {name}` lets you answer.",
        )
