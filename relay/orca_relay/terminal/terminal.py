"""A job's terminal: its screen, and who may type in it.

- One viewer at most is the writer. Its keys reach the job, and its size is the job's.
- An agent's terminal never goes below a minimum size, and grows back when a writer that shrank it leaves.
- Each query that the job prints is answered by one party. Output that was streamed to the writer is
  answered by the writer's terminal, and the rest by the model, except for output from before this relay
  started.
"""

import asyncio
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Protocol, TypeVar

from orca_machine.daemon.service import Tasks
from orca_proto.terminal_sizes import LEAST_AGENT_SIZE
from orca_proto.v1.model_pb2 import JobRecord, Screen, Size
from orca_relay.holder import protocol
from orca_relay.holder.files import JobFiles
from orca_relay.holder.protocol import Kind
from orca_relay.terminal.model import Model
from orca_relay.terminal.output import Output
from orca_relay.terminal.replay import Replay

_Seen = TypeVar("_Seen")

DEFAULT_SIZE = (120, 40)
# Larger than any real terminal, and small enough that a repaint stays quick.
_MOST_COLUMNS, _MOST_ROWS = 1000, 500
# The model is fed in batches: feeding it after every read would cost two thirds of the speed.
_BATCH_SECONDS = 0.02
# After an echo, everything else that follows the output waits this long. The kernel tends to wake sshd on our
# own core, where it could not pass the echo on until we had finished.
_ECHO_SECONDS = 0.002
# A model that nobody has needed for this long is checkpointed and dropped from memory.
IDLE_SECONDS = 30.0
# A busy one is checkpointed this often, which bounds the replay after a crash.
_CHECKPOINT_SECONDS = 10.0
# Answers held for a stalled writer. A program that asks more than this is not waiting for them.
_MOST_PENDING_REPLIES = 100


def fit(size: Size) -> tuple[int, int]:
    if not size.columns or not size.rows:
        return DEFAULT_SIZE
    return min(max(size.columns, 2), _MOST_COLUMNS), min(size.rows, _MOST_ROWS)


def is_smaller(size: tuple[int, int], other: tuple[int, int]) -> bool:
    return size[0] < other[0] or size[1] < other[1]


class Writer(Protocol):
    identity: str
    # The offset up to which it has been sent the raw output; None before its first repaint.
    streamed: int | None

    @property
    def absent(self) -> bool:
        """Whether its link has gone quiet."""

    def echo(self) -> bool:
        """Sends it the newest output at once, if that is short and nothing has to come first. Says if so."""


class Observer:
    """The base for whatever works out a job's status from its terminal."""

    def output_grew(self) -> None:
        pass

    def keys_pressed(self, keys: bytes) -> None:
        pass

    def end(self) -> None:
        pass


class Terminal:
    def __init__(
        self,
        files: JobFiles,
        tty: bool,
        tasks: Tasks,
        tell_holder: Callable[[Kind, bytes], None],
        has_agent: Callable[[], bool] = lambda: False,
    ) -> None:
        self.tty = tty
        self.output = Output(files, self._grown)
        self.writer: Writer | None = None
        self.exited: JobRecord | None = None
        self.observer = Observer()
        self._checkpoint = Path(files.folder, "screen")
        self._tasks = tasks
        self._tell_holder = tell_holder
        self._has_agent = has_agent
        # The size that the holder was last told, and the one from before the writers came.
        self._asked_size: tuple[int, int] | None = None
        self._resting_size = DEFAULT_SIZE
        self._sender = os.urandom(16)
        self._sent = 0
        self._replay: Replay | None = None
        self._lock = asyncio.Lock()
        self._follower: asyncio.Task[None] | None = None
        self._announcing: asyncio.TimerHandle | None = None
        self._used_at = 0.0
        self._answer_from = 0
        self._pending_replies: list[tuple[int, bytes]] = []

    @property
    def size(self) -> tuple[int, int]:
        return self.output.sizes[-1][1:] if self.output.sizes else DEFAULT_SIZE

    def observe(self, observer: Observer) -> None:
        """Replaces the last observer."""
        self.observer = observer

    def adopt(self) -> None:
        self.output.read_sizes()
        self.output.end = self._answer_from = self.output.stored_end()

    def end(self, record: JobRecord) -> None:
        if self._announcing:
            self._announce_output()
        self.exited = record
        self.output.final = True
        self.observer.end()
        self.output.changes.announce()

    def type(self, keys: bytes) -> None:
        self._sent += 1
        self._tell_holder(Kind.INPUT, protocol.NUMBER.pack(self._sender, self._sent, False) + keys)

    def allowed(self, size: tuple[int, int]) -> tuple[int, int]:
        """The nearest size that this terminal may have."""
        if not self._has_agent():
            return size
        return max(size[0], LEAST_AGENT_SIZE[0]), max(size[1], LEAST_AGENT_SIZE[1])

    def resize(self, size: tuple[int, int]) -> None:
        self._asked_size = self.allowed(size)
        self._tell_holder(Kind.RESIZE, protocol.SIZE.pack(*self._asked_size))

    def restore_size(self) -> None:
        """Call it for an agent's terminal, which a writer may have shrunk under the last relay."""
        if self.writer:
            self.resize(self._asked_size or self.size)
        elif self.output.sizes and is_smaller(self.size, first := self.allowed(self.output.sizes[0][1:])):
            self.resize(first)

    def request_writer(self, viewer: Writer, *, takeover: bool) -> None:
        """Makes `viewer` the writer, unless another writer is present and `takeover` is false."""
        current = self.writer
        if not current or takeover or current.absent or current.identity == viewer.identity:
            if current:
                self.answer_unseen()
            else:
                self._resting_size = self._asked_size or self.size
            self.writer = viewer
            self.output.changes.announce()

    def release_writer(self, viewer: Writer) -> None:
        if self.writer is viewer:
            self.answer_unseen()
            self.writer = None
            if self._has_agent() and is_smaller(self._asked_size or self.size, self._resting_size):
                self.resize(self._resting_size)

    def answer_unseen(self) -> None:
        """Answers the queries that the writer's terminal will not see, as it leaves or is repainted."""
        self._note_streamed()
        if replies := b"".join(reply for _, reply in self._pending_replies):
            self.type(replies)
        self._pending_replies.clear()

    async def screen(self) -> Screen:
        return (await self.read_model(lambda model: model.screen()))[0]

    async def read_model(self, read: Callable[[Model], _Seen]) -> tuple[_Seen, int]:
        """Reads the model as of the log's end, and says at which offset that was."""
        self._ensure_following()
        # Shielded, as the thread goes on using the model even if its caller is cancelled.
        return await asyncio.shield(self._tasks.shared("reading a screen", self._read_model(read)))

    async def checkpoint(self) -> None:
        async with self._lock:
            if self._replay:
                await asyncio.to_thread(self._replay.save)

    async def close(self) -> None:
        async with self._lock:
            if self._follower:
                self._follower.cancel()
            self._replay = None

    async def _read_model(self, read: Callable[[Model], _Seen]) -> tuple[_Seen, int]:
        async with self._lock:
            self._note_streamed()
            end, sizes, answered = self.output.end, self.output.sizes, self._answer_from

            def advance() -> tuple[list[tuple[int, bytes]], _Seen, int]:
                replay = self._replay = self._replay or Replay(self.output, self._checkpoint, self.tty)
                replay.advance(min(answered, end), sizes)
                return replay.advance(end, sizes), read(replay.model), replay.offset

            replies, seen, offset = await asyncio.to_thread(advance)
            if self.tty:
                self._pending_replies = (self._pending_replies + replies)[-_MOST_PENDING_REPLIES:]
            if self.writer is None or self.writer.streamed is None:
                self.answer_unseen()
                self._answer_from = max(self._answer_from, offset)
            return seen, offset

    def _note_streamed(self) -> None:
        if self.writer and self.writer.streamed is not None:
            self._answer_from = max(self._answer_from, self.writer.streamed)
        self._pending_replies = [reply for reply in self._pending_replies if reply[0] >= self._answer_from]

    def _grown(self) -> None:
        if not (self.writer and self.writer.echo()):
            self._announce_output()
        elif not self._announcing:
            self._announcing = asyncio.get_running_loop().call_later(_ECHO_SECONDS, self._announce_output)

    def _announce_output(self) -> None:
        if self._announcing:
            self._announcing.cancel()
        self._announcing = None
        self.output.changes.announce()
        self.observer.output_grew()
        if self.tty and self.output.end > self._answer_from:
            self._ensure_following()

    def _ensure_following(self) -> None:
        self._used_at = time.monotonic()
        if self._follower is None or self._follower.done():
            self._follower = self._tasks.retry("keeping a screen", self._follow)

    def _behind(self) -> bool:
        fed = self._replay.offset if self._replay else self._answer_from
        return self.tty and not self.exited and fed < self.output.end

    async def _follow(self) -> None:
        saved_at = time.monotonic()
        while True:
            if await self.output.changes.until(self._behind, IDLE_SECONDS):
                await asyncio.sleep(_BATCH_SECONDS)
                if self._behind():
                    await self._read_model(lambda _: None)
                if time.monotonic() - saved_at > _CHECKPOINT_SECONDS:
                    saved_at = time.monotonic()
                    await self.checkpoint()
                continue
            await self.checkpoint()
            if time.monotonic() - self._used_at >= IDLE_SECONDS and not self._lock.locked():
                self._replay = None
                return
