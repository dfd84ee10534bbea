"""An agent on pipes: everything reaches it as a message of its protocol.

- Nothing is acted on, sent or acknowledged before the journal has it.
- A line for the agent has a number, by which its holder drops one that a restarted relay sends again.
- A prompt is sent only between turns, and an answer only to a question that is open.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable

import msgspec

from orca_machine.daemon.service import Tasks
from orca_proto import request_ids
from orca_proto.agent import Agent, Protocol
from orca_proto.errors import Code, FleetError
from orca_proto.v1.agent_calls_pb2 import AnswerRequest
from orca_relay.agents.delivery import choices, prompt_store
from orca_relay.agents.delivery.prompt_store import PromptStore
from orca_relay.agents.events import Event, Kind, damage, notice
from orca_relay.agents.json_values import decode_object
from orca_relay.agents.shown_text import line
from orca_relay.agents.status.agent_state import AgentState, Prompt
from orca_relay.agents.status.tracker import Tracker
from orca_relay.agents.structured import acp, app_server, dialect, state, stream_json
from orca_relay.agents.structured.chat import Chat
from orca_relay.agents.structured.dialect import Dialect
from orca_relay.agents.structured.journal import Journal, Step
from orca_relay.agents.structured.state import SessionOptions, SessionState
from orca_relay.holder import protocol
from orca_relay.jobs import attachments
from orca_relay.terminal.terminal import Observer

log = logging.getLogger(__name__)

_DIALECTS: dict[Protocol, Dialect] = {
    Protocol.STREAM_JSON: stream_json,
    Protocol.APP_SERVER: app_server,
    Protocol.ACP: acp,
}
# Read between two turns of the loop.
_READ_BYTES = 256 << 10
# Above any message with an image or a large file in it. A longer line is skipped.
_LINE_LIMIT = 64 << 20
# A caller waits this long for the effect of what it asked. The work then goes on without the caller.
_RECEIPT_SECONDS = 30.0
# Between tries, when the disk is full or the holder does not take a line.
_RETRY_SECONDS = 0.5
# A holder keeps 4 MiB of input, and JSON may take six bytes for one of a prompt's.
_PIECE = 1 << 20
# Nothing announces a line of standard error, so it is looked for this often.
_STDERR_SECONDS = 2.0
# Of standard error, this much is read at once. A longer line is taken for several.
_STDERR_BYTES = 64 << 10
_NOTICE_LIMIT = 1000
# The events that can close a prompt.
_CLOSING = frozenset({Kind.DROPPED, Kind.TURN, Kind.TURN_END, Kind.EXITED})


def dialect_of(agent: Agent) -> Dialect:
    return _DIALECTS.get(agent.protocol, acp)


class Session(Observer):
    def __init__(self, tracker: Tracker, tasks: Tasks, options: SessionOptions) -> None:
        self.job = tracker.job
        self.state = SessionState.opened(options)
        self.chat = Chat(self.job.folder, tasks)
        self._tracker = tracker
        self._tasks = tasks
        self._journal = Journal(self.job.folder)
        self._store = PromptStore(self.job.folder)
        self._output = self.job.terminal.output
        self._stderr = self.job.folder / "stderr"
        self._unread = bytearray()
        self._scanned = 0

    @property
    def status(self) -> AgentState:
        return self.state.status

    @property
    def _dialect(self) -> Dialect:
        return dialect_of(self.state.options.agent)

    async def begin(self, token_hash: str, prompt: str) -> None:
        """For an agent that is about to start."""
        self.status.launch.token_hash = token_hash
        options = self.state.options
        opened = Event(Kind.OPENED, key=options.resume, data=msgspec.json.encode(options).decode())
        self._record([opened, *self._dialect.begin(self.state)])
        if prompt:
            await self._enqueue(prompt, prompt_store.new_id())
        await asyncio.to_thread(self._journal.sync)
        self._follow()

    def with_stderr_apart(self, argv: list[str]) -> list[str]:
        """On the protocol's pipe, a line of standard error could land inside a long message."""
        self._stderr.touch(0o600)
        return ["/bin/sh", "-c", 'exec "$@" 2>>"$0"', str(self._stderr), *argv]

    def adopt(self) -> None:
        """Rebuilds everything from the journal, and takes in what the agent said while no relay ran."""
        with contextlib.suppress(FileNotFoundError):
            for step in self._journal.replay():
                for event in (each for each in step.events if each.kind is Kind.OPENED):
                    self.state = SessionState.opened(msgspec.json.decode(event.data, type=SessionOptions))
                self._apply(step)
        self._scanned = self.state.offset
        with contextlib.suppress(OSError):
            self._store_queue()
            while self._scanned < self._output.end and not self.status.gone:
                self._read()
        self._follow()
        if self.job.exited:
            self.end()

    async def store_end(self) -> bool:
        """Says whether the journal and the chat are complete, and on disk."""
        if not self.status.gone:
            return False
        await asyncio.to_thread(self._journal.sync)
        return await self.chat.sync()

    async def queue(self, text: str, prompt_id: str = "") -> Prompt:
        self._check_running()
        if queued := self.status.delivery.find_open(prompt_id):
            return queued
        prompt_store.check_room(self.status, self.job.record.name)
        return await self._enqueue(text, prompt_id or prompt_store.new_id())

    async def prompt(self, text: str, prompt_id: str = "") -> None:
        name, prompt = self.job.record.name, await self.queue(text, prompt_id)
        await self._wait_for(lambda: prompt.closed or (self.state.ready and bool(prompt.reason)))
        if failure := prompt_store.failure(prompt, name):
            raise failure
        if prompt.entered and not prompt.closed:
            raise FleetError(
                Code.UNCONFIRMED,
                f"{name} was sent the prompt, and reported no turn within {_RECEIPT_SECONDS:g} s",
                f"It may yet begin: `orca-fleet prompts {name}` lists the prompt until then.",
            )

    async def cancel(self, prompt: Prompt) -> None:
        key = str(prompt.generation)
        self._record([Event(Kind.DROPPED, "it was cancelled", key=key, data=state.CANCELLED)])
        await asyncio.to_thread(self._journal.sync)

    async def _enqueue(self, text: str, prompt_id: str) -> Prompt:
        self._store.record_outcomes(self.status)
        path = self._store.put(prompt_id, text)
        self._record([Event(Kind.QUEUED, text, key=str(self.state.prompts + 1), identity=prompt_id)])
        prompt = self.status.delivery.prompts[-1]
        await asyncio.to_thread(self._store.sync, path)
        await asyncio.to_thread(self._journal.sync)
        return prompt

    async def answer(self, request: AnswerRequest) -> None:
        self._check_running()
        name, shown = self.job.record.name, self.status.ask
        if shown is None or request.question not in ("", shown.id):
            raise choices.not_asked(name, request.question)
        ask = self.state.asks[shown.key]
        if ask.kind is Kind.PERMISSION and request.HasField("allow"):
            choice = self._dialect.once(ask, allow=request.allow)
            if request.allow:
                choices.check_whole(shown)
            if request.allow and choice is None:
                raise choices.no_way_to_allow(shown)
        elif ask.several and (chosen := choices.listed(shown, request.text)):
            choice = ", ".join(ask.options[index] for index in sorted(chosen))
        else:
            index, own_words = choices.choose(shown, request)
            choice = own_words or (None if index is None else ask.options[index])
        closed = [ask, *(dialect.siblings(self.state, ask) if choice is None else ())]
        answers = [Event(Kind.ANSWER, choice or dialect.DENY, "user", key=each.key) for each in closed]
        self._record([*self._dialect.answer(self.state, ask, choice), *answers])
        if not await self._wait_for(lambda: not self.state.outbox):
            hint = f"`orca-fleet show {name}` says what it is doing."
            raise FleetError(Code.UNCONFIRMED, f"{name} has not taken the answer yet", hint)

    async def interrupt(self, request_id: str) -> str:
        self._check_running()
        name, now = self.job.record.name, self.state
        dropped = [Event(Kind.DROPPED, "an interrupt dropped it", key=key) for key in now.queue]
        dropped_notice = prompt_store.dropped_notice(len(dropped), name)
        self._record(dropped)
        await self._wait_for(lambda: now.turn or not now.busy)
        if not now.busy:
            return dropped_notice or f"{name} was not working"
        turns = now.status.turns
        self._record([Event(Kind.INTERRUPTED), *self._dialect.interrupt(now)])
        if not await self._wait_for(lambda: not now.busy or now.status.turns > turns):
            raise prompt_store.interrupt_unconfirmed(name, dropped_notice, "show")
        return dropped_notice

    def _store_queue(self) -> None:
        """Version 0.1 had the text of a queued prompt only in the journal."""
        for prompt in self.status.delivery.open_prompts:
            if (text := self.state.queue.get(str(prompt.generation))) and not self._store.has(prompt.id):
                self._store.put(prompt.id, text)

    def _check_running(self) -> None:
        name = self.job.record.name
        if self.status.gone:
            hint = f"`orca-fleet resume {name}` brings its conversation back."
            raise FleetError(Code.JOB_EXITED, f"{name} has exited", hint)
        if not self.job.has_holder and not self.job.starting:
            hint = f"`orca-fleet stop {name}` and then `orca-fleet resume {name}` go on with it."
            raise FleetError(Code.FAILED, f"{name} takes no input: {self.job.record.evidence}", hint)

    async def _wait_for(self, condition: Callable[[], object]) -> bool:
        await asyncio.to_thread(self._journal.sync)
        return await self._output.changes.until(lambda: condition() or self.status.gone, _RECEIPT_SECONDS)

    def _follow(self) -> None:
        self.job.terminal.observe(self)
        self._tracker.status = self.status
        self._publish()
        self._tasks.retry(f"the session of {self.job.record.name}", self._run)

    def _record(self, events: list[Event], offset: int = 0, *, publish: bool = True) -> None:
        for event in events:
            event.at = event.at or time.time()
        if events:
            self._journal.append(step := Step(offset or self.state.offset, events))
            self._apply(step)
        if any(event.kind in _CLOSING for event in events):
            self._store.record_outcomes(self.status)
        if publish:
            self._publish()

    def _apply(self, step: Step) -> None:
        self.state.offset = max(self.state.offset, step.offset)
        for event in step.events:
            self.chat.add(event)
            state.apply(self.state, event)

    def _publish(self) -> None:
        if not self.job.removed and self._tracker.status is self.status:
            self.chat.flush()
            self._tracker.changed()
            self._output.changes.announce()

    def _read(self) -> None:
        data, missing = self._output.read(self._scanned, _READ_BYTES)
        self._scanned += len(data) + missing
        self._unread += data
        start = self._scanned - len(self._unread)
        try:
            if missing or len(self._unread) > _LINE_LIMIT:
                lost = f"{missing} bytes of its output are missing"
                self._record([damage(lost if missing else "a line of its output is too long")], self._scanned)
                self._unread.clear()
            elif b"\n" in data:
                *lines, self._unread = self._unread.split(b"\n")
                for each in lines:
                    self._record(self._events(bytes(each)), start + len(each) + 1, publish=False)
                    start += len(each) + 1
        except OSError:
            self._scanned, self._unread = start, bytearray()
            raise
        finally:
            self._publish()

    def _events(self, raw: bytes) -> list[Event]:
        """A line may start with other output of the agent, which had no line break of its own."""
        before, brace, rest = raw.partition(b'{"')
        message = decode_object(brace + rest)
        if message is None or (before and not message.keys() & {"type", "method", "id"}):
            before, message = raw, None
        said = line(before.decode(errors="replace"), _NOTICE_LIMIT)
        events = self._dialect.read(self.state, message) if message else []
        return [notice(said), *events] if said else events

    def _read_stderr(self, *, final: bool = False) -> bool:
        """Records the next lines, each with its end's offset as `data`. Half a line waits until `final`."""
        found: list[Event] = []
        with contextlib.suppress(FileNotFoundError), self._stderr.open("rb") as file:
            start = file.seek(self.state.stderr_offset)
            while file.tell() - start < _STDERR_BYTES or not found:
                raw = file.readline(_STDERR_BYTES)
                if not raw or not (final or raw.endswith(b"\n") or len(raw) == _STDERR_BYTES):
                    break
                if said := line(raw.decode(errors="replace"), _NOTICE_LIMIT):
                    found.append(Event(Kind.NOTICE, said, "system", data=str(file.tell())))
        if found:
            self._record(found)
        return bool(found)

    async def _run(self) -> None:
        job, now = self.job, self.state

        def can_prompt() -> bool:
            return now.ready and bool(now.queue) and not now.busy and not job.stop_asked.is_set()

        def has_work() -> object:
            return self._scanned < self._output.end or now.outbox or can_prompt() or job.exited or job.removed

        await job.changes.until(lambda: not job.starting)
        while not now.status.gone and not job.removed:
            has_more = False
            try:
                has_more = self._read_stderr()
                if self._scanned < self._output.end:
                    self._read()
                if job.exited:
                    self.end()
                elif can_prompt():
                    self._submit_next()
                if now.outbox and not job.exited:
                    await self._send()
            except (OSError, FleetError) as error:
                log.debug("the session of %s waits: %s", job.record.name, error)
                await asyncio.sleep(_RETRY_SECONDS)
            await asyncio.sleep(_RETRY_SECONDS if job.exited and not now.status.gone else 0)
            await self._output.changes.until(has_work, 0 if has_more else _STDERR_SECONDS)

    def _submit_next(self) -> None:
        key, whole = next(iter(self.state.queue.items()))
        text, files = attachments.of_prompt(self.job.attachments, whole)
        would_run = self._dialect.TRAITS.runs_slash_commands and text.lstrip().startswith("/")
        sent = self._dialect.prompt(self.state, f"Message: {text}" if would_run else text, files)
        self._record([Event(Kind.SUBMITTED, whole, "user", key=key), *sent])

    async def _send(self) -> None:
        await asyncio.to_thread(self._journal.sync)
        data = self.state.outbox[0].encode() + b"\n"
        for start in range(0, len(data), _PIECE):
            sender = request_ids.derive(self.job.record.id, str(self.state.sent), str(start))
            await self.job.deliver(protocol.Kind.INPUT, sender, data[start : start + _PIECE])
        self._record([Event(Kind.SENT)])

    def end(self) -> None:
        now, record = self.state, self.job.record
        try:
            while not now.status.gone and self._scanned < self._output.end:
                self._read()
            # What it left running may write on.
            end = self._stderr.stat().st_size if self._stderr.exists() else 0
            while not now.status.gone and now.stderr_offset < end and self._read_stderr(final=True):
                pass
            if not now.status.gone:
                rest = self._events(bytes(self._unread))
                said = f"in the middle of a turn, {record.evidence}" if now.busy else record.evidence
                exited = Event(Kind.EXITED, said, at=record.exited_at, failed=now.busy)
                self._record([*rest, exited], self._scanned)
        except OSError as error:
            log.warning("the end of %s is not in its journal yet: %s", record.name, error)
        else:
            self.chat.terminal.end(record)
