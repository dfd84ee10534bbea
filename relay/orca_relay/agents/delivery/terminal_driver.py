"""An agent in a terminal: everything reaches it as keys."""

import asyncio

from orca_machine.daemon.service import Tasks
from orca_proto.errors import Code, FleetError
from orca_proto.v1 import agents_pb2 as wire
from orca_proto.v1.agent_calls_pb2 import AnswerRequest
from orca_relay.agents.delivery.agent_terminal import KEY_GAP_SECONDS, QUIET_SECONDS, Console, View, has_draft
from orca_relay.agents.delivery.answering import Answer
from orca_relay.agents.delivery.prompt_delivery import Courier
from orca_relay.agents.status.agent_state import Prompt
from orca_relay.agents.status.screen_parser import Composer

# For a turn to end after its interrupt, on a busy machine.
_INTERRUPT_SECONDS = 15.0
# An agent that works on for this long has not taken the key, as in the insert mode of Vim's keys.
_IGNORED_SECONDS = 3.0
_ESCAPE = "\x1b"
_CTRL_C = b"\x03"


class TerminalSurface:
    def __init__(self, console: Console, tasks: Tasks) -> None:
        self.console = console
        self.courier = Courier(console, tasks)
        self._row = console.row
        self._keys = asyncio.Lock()

    async def queue(self, text: str, prompt_id: str = "") -> Prompt:
        self.console.check_there()
        prompt = await self.courier.queue(text, prompt_id=prompt_id)
        self.courier.start()
        return prompt

    async def prompt(self, text: str, prompt_id: str = "") -> str:
        await self.courier.await_receipt(await self.queue(text, prompt_id))
        return ""

    async def cancel(self, prompt: Prompt) -> None:
        await self.courier.cancel(prompt)

    async def answer(self, request: AnswerRequest) -> str:
        self.console.check_there()
        self.console.tracker.catch_up()
        answer = Answer(self.console, request)
        async with self._keys:
            await answer.give()
            if not request.allow and request.WhichOneof("reply") == "allow":
                self.console.tracker.expect_interrupt()
        return ""

    async def interrupt(self, request_id: str) -> str:
        console, row = self.console, self._row
        dropped = self.courier.drop_queued()
        notice = f"{dropped} queued prompt(s) of {console.name} were dropped" if dropped else ""
        async with self._keys:
            before = await console.until(lambda _: not row.owes_turn or row.asks, _INTERRUPT_SECONDS)
            before = before or await console.look()
            if self._is_at_rest(before):  # a stray Escape opens a menu in some agents
                return notice or f"{console.name} was not working"
            if stranger := await console.stranger():
                raise FleetError(Code.NOT_DELIVERED, f"{stranger} has the terminal of {console.name}")
            drafting, pressed_at = has_draft(row, before.sight) and not row.asks, console.tracker.pressed_at
            await self._press_interrupt(request_id)
            if not await console.until(self._has_stopped, _IGNORED_SECONDS):
                view = await console.look()
                works_on = row.program_state == "working" or view.sight.busy
                has_own_key = _ESCAPE not in console.agent.interrupt_keys
                # One that has drawn nothing may only be slow, and two Escapes at once would open a menu.
                if (
                    row.state == wire.STATE_WORKING
                    and works_on
                    and (has_own_key or view.picture != before.picture)
                ):
                    if has_own_key:
                        await console.write(_ESCAPE.encode(), request_id, "leave insert mode")
                        await asyncio.sleep(KEY_GAP_SECONDS)
                    await self._press_interrupt(request_id, "again")
            after = await console.until(self._has_stopped, _INTERRUPT_SECONDS) or await console.look()
            if not self._has_stopped(after) and not self._is_at_rest(after):
                raise FleetError(
                    Code.UNCONFIRMED,
                    "; ".join(
                        filter(None, [f"{console.name} has not shown that its turn has ended", notice])
                    ),
                    f"`orca-fleet screen {console.name}` shows what it is doing.",
                )
            if after.sight.composer is Composer.DRAFT and not drafting:
                await self._clear_returned_prompt(request_id, pressed_at)
        return notice

    def _is_at_rest(self, view: View) -> bool:
        row = self._row
        if row.asks or view.sight.busy:
            return False
        if row.state == wire.STATE_NONE:
            return view.sight.idle and not row.owes_turn
        return row.state in (wire.STATE_DONE, wire.STATE_BLOCKED)

    def _has_stopped(self, view: View) -> bool:
        if self._row.state == wire.STATE_NONE:  # a still screen is all that we can know
            return view.still >= QUIET_SECONDS and not view.sight.busy
        return self._is_at_rest(view) and view.still > KEY_GAP_SECONDS

    async def _press_interrupt(self, *step: object) -> None:
        console = self.console
        for number, key in enumerate(console.agent.interrupt_keys):
            if number:
                await asyncio.sleep(KEY_GAP_SECONDS)
                if self._is_at_rest(await console.look()):
                    break
            console.tracker.expect_interrupt()
            await console.write(key.encode(), *step, number)

    async def _clear_returned_prompt(self, request_id: str, pressed_at: float) -> None:
        """Claude Code puts an unanswered prompt back in the box, where it would pass for a draft."""
        if self.console.tracker.pressed_at == pressed_at:
            await self.console.write(_CTRL_C, request_id, "clear")
            await self.console.until(
                lambda view: view.sight.composer is not Composer.DRAFT, _INTERRUPT_SECONDS
            )
