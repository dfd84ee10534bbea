"""The holder's loop.

- Nothing here waits for a relay. A relay that stalls gets fewer updates, and an absent one gets none.
- The exit is recorded before the child is reaped, so until then its pid cannot be reused.
- The holder stays while any descendant does, so that a stop can still reach them all.
"""

import contextlib
import fcntl
import json
import os
import select
import signal
import socket
import struct
import sys
import termios
import time

from orca_machine import processes
from orca_relay.holder import memory, protocol
from orca_relay.holder.child import Child, Spec
from orca_relay.holder.files import Exit, JobFiles, Resize
from orca_relay.holder.listener import Listener
from orca_relay.holder.log import LogWriter
from orca_relay.holder.protocol import Kind, Outcome, frame
from orca_relay.holder.sandbox.start import Ending
from orca_relay.holder.stopping import TICK_SECONDS, Stop

# A PTY gives at most 4 KiB a read. Merging reads makes bulk output four times as fast.
_MERGE_BYTES = 64 << 10
# After more output than an echo would be, the next update to the relay waits this long.
_FLOOD_BYTES = 1024
_FLOOD_SECONDS = 0.003
# More than a PTY or a pipe holds: what comes after this at an exit is a descendant's.
_LAST_OUTPUT_BYTES = 2 << 20
# Input that the job has not read yet. Past this, more is refused.
_INPUT_BYTES = 4 << 20
# Senders remembered for dropping repeats. A repeat follows its original closely.
_SENDERS = 256
# A relay that has left this much unread is dropped; it connects again.
_UNREAD_BYTES = 64 << 10
# A terminal that the job has closed cannot be waited on, and may be opened again.
_REOPEN_SECONDS = 0.5
_READABLE = select.POLLIN | select.POLLHUP | select.POLLERR


class Holder:
    def __init__(self, spec: Spec, child: Child, listener: Listener, relay: socket.socket) -> None:
        self._tty = spec.tty
        self._cgroup, self._memory_limit = spec.cgroup, spec.memory_limit
        self._pid = child.pid
        self._init = child.init
        # What a sandbox's init has said, while the sandbox itself has yet to end.
        self._ending: Ending | None = None
        self._memory_kills = memory.kills()
        self._output: int | None = child.output
        self._input: int | None = child.input
        self._files = JobFiles(spec.folder)
        self._log = LogWriter(self._files, spec.log_limit)
        self._size = (spec.columns, spec.rows)
        self._listener = listener
        self._relay: socket.socket | None = None
        self._received = bytearray()
        self._unsent = bytearray()
        self._keys = bytearray()
        self._buffer = memoryview(bytearray(_MERGE_BYTES))
        self._input_ending = False
        self._senders: dict[bytes, int] = {}
        self._announced = 0
        self._announce_at = self._read_at = 0.0
        self._stop: Stop | None = None
        self._sigterm_at = float("-inf")
        self._exit: Exit | None = None
        self._exit_is_safe = False
        self._childless = False
        self._attach_relay(relay)

    def run(self) -> None:
        """SIGCHLD must have a handler that reaps nothing."""
        woken, wake = os.pipe()
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        signal.signal(signal.SIGTERM, self._note_sigterm)
        self._reap()
        while not (self._childless and self._exit_is_safe):
            ready = self._wait(woken)
            if self._output in ready:
                self._read()
            if self._relay and ready.get(self._relay.fileno(), 0) & _READABLE:
                self._receive(self._relay)
            if self._listener.socket.fileno() in ready:
                with contextlib.suppress(OSError):
                    self._attach_relay(self._listener.socket.accept()[0])
            if self._keys or self._input_ending:
                self._write_input()
            if self._init and self._init.socket.fileno() in ready:
                self._hear_init()
            if woken in ready:
                os.read(woken, 4096)
                self._reap()
            if self._stop:
                self._stop.advance(time.monotonic(), lambda: processes.family([os.getpid()]))
            if not self._relay:
                self._listener.rebind_if_missing(time.monotonic())
            self._flush()
        self._flush()

    def _note_sigterm(self, *_: object) -> None:
        self._sigterm_at = time.monotonic()

    def _wait(self, woken: int) -> dict[int, int]:
        now = time.monotonic()
        poll = select.poll()
        poll.register(woken, select.POLLIN)
        poll.register(self._listener.socket, select.POLLIN)
        if self._init:
            poll.register(self._init.socket, select.POLLIN)
        wakes = [now + TICK_SECONDS] if self._stop else []
        if now < self._read_at:
            wakes.append(self._read_at)
        else:
            if self._output is not None:
                poll.register(self._output, select.POLLIN)
            if self._keys and self._input is not None:
                poll.register(self._input, select.POLLOUT)
        if self._relay:
            poll.register(self._relay, select.POLLIN | (select.POLLOUT if self._unsent else 0))
            if self._announced < self._log.end and not self._unsent:
                wakes.append(self._announce_at)
        else:
            wakes.append(self._listener.check_at)
        return dict(poll.poll(max(0, min(wakes) - now) * 1000 if wakes else None))

    def _read(self) -> int:
        count = 0
        while self._output is not None and count < _MERGE_BYTES:
            try:
                more = os.readv(self._output, [self._buffer[count:]])
            except BlockingIOError:
                break
            except OSError:
                more = 0
            if not more:
                if self._tty:
                    self._read_at = time.monotonic() + _REOPEN_SECONDS
                else:
                    self._close_output()
                break
            count += more
        self._log.append(self._buffer[:count])
        return count

    def _write_input(self) -> None:
        if self._input is None:
            return
        try:
            del self._keys[: os.write(self._input, self._keys[:_MERGE_BYTES])]
        except BlockingIOError:
            return
        except OSError:
            self._keys.clear()
            self._input_ending = not self._tty
        if self._input_ending and not self._keys:
            self._close_input()

    def _close_input(self) -> None:
        if self._input is not None:
            os.close(self._input)
        self._input = None
        self._input_ending = False
        self._keys.clear()

    def _close_output(self) -> None:
        if self._output is not None:
            os.close(self._output)
        self._output = None

    def _reap(self) -> None:
        try:
            if sys.platform == "linux":
                while ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                    if ended.si_pid == self._pid and not self._exit:
                        self._finish(ended.si_status, exited=ended.si_code == os.CLD_EXITED)
                    os.waitpid(ended.si_pid, 0)
            else:  # macOS has waitid only from Python 3.13 on, and no subreaper: this is the one child
                while (reaped := os.waitpid(-1, os.WNOHANG))[0]:
                    code = os.waitstatus_to_exitcode(reaped[1])
                    self._finish(abs(code), exited=code >= 0)
        except ChildProcessError:
            self._childless = True
            self._hear_init()
            if self._ending and not self._exit:
                self._finish(self._ending.status, exited=self._ending.exited)

    def _hear_init(self) -> None:
        """An exit that ends the sandbox waits for that, or our own processes would pass for leftovers."""
        if init := self._init:
            self._init, self._ending = None, init.ending()
            if not self._ending.is_last:
                self._finish(self._ending.status, exited=self._ending.exited)
            init.confirm()

    def _finish(self, status: int, *, exited: bool) -> None:
        limit = self._log.end + _LAST_OUTPUT_BYTES
        while self._read() and self._log.end < limit:
            pass
        self._log.close()
        self._close_input()
        self._close_output()
        code, number = (status, None) if exited else (None, status)
        exceeded = self._memory_limit if memory.has_killed(self._cgroup) else 0
        killed = not self._stop and signal.SIGKILL in (number, (code or 0) - 128)  # as a shell passes it on
        starved = killed and memory.kills() > self._memory_kills
        signalled = time.monotonic() - self._sigterm_at < protocol.SHUTDOWN_SECONDS
        self._exit = Exit(code, number, time.time(), self._log.end, exceeded, starved, signalled)
        # Where even this fails, as on a full copy-on-write disk, we stay until a relay has been told.
        with contextlib.suppress(OSError):
            self._files.write_exit(self._exit)
            self._exit_is_safe = True
        self._send(Kind.EXITED, json.dumps(self._exit._asdict()).encode())

    def _attach_relay(self, relay: socket.socket) -> None:
        """There is one relay at a time, so a new connection replaces the old."""
        self._drop_relay()
        relay.setblocking(False)
        self._relay = relay
        self._announced = 0
        self._send(Kind.HELLO, bytes([protocol.VERSION]))
        if self._exit:
            self._send(Kind.EXITED, json.dumps(self._exit._asdict()).encode())
        self._flush()

    def _drop_relay(self) -> None:
        if self._relay:
            self._relay.close()
        self._relay = None
        self._received.clear()
        self._unsent.clear()

    def _send(self, kind: Kind, payload: bytes) -> None:
        if len(self._unsent) > _UNREAD_BYTES:
            self._drop_relay()
        if self._relay:
            self._unsent += frame(kind, payload)

    def _flush(self) -> None:
        if not self._relay:
            return
        now = time.monotonic()
        if self._announced < self._log.end and not self._unsent and now >= self._announce_at:
            if self._log.end - self._announced > _FLOOD_BYTES:
                self._announce_at = now + _FLOOD_SECONDS
            self._announced = self._log.end
            self._unsent += frame(Kind.OUTPUT, protocol.OFFSET.pack(self._log.end))
        if self._unsent:
            try:
                del self._unsent[: self._relay.send(self._unsent)]
            except BlockingIOError:
                return
            except OSError:
                self._drop_relay()
                return
            if self._exit and not self._unsent:
                self._exit_is_safe = True

    def _receive(self, relay: socket.socket) -> None:
        try:
            data = relay.recv(_MERGE_BYTES)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if not data:
            self._drop_relay()
        self._received += data
        for kind, payload in protocol.take_frames(self._received):
            if kind in (Kind.INPUT, Kind.END_INPUT, Kind.SIGNAL):
                self._apply_once(kind, payload[: protocol.NUMBER.size], payload[protocol.NUMBER.size :])
            elif kind == Kind.RESIZE:
                self._resize(*protocol.SIZE.unpack(payload))
            elif kind == Kind.STOP:
                stop = Stop(time.monotonic(), *protocol.GRACE.unpack(payload))
                if not self._stop or stop.kill_at < self._stop.kill_at:
                    self._stop = stop

    def _apply_once(self, kind: int, number: bytes, data: bytes) -> None:
        sender, count, wants_receipt = protocol.NUMBER.unpack(number)
        outcome = Outcome.ACCEPTED
        if count > self._senders.get(sender, 0):
            if kind == Kind.SIGNAL:
                outcome = self._signal(data[0])
            else:
                outcome = self._queue_input(data, kind == Kind.END_INPUT)
            if outcome is Outcome.ACCEPTED:
                self._senders.pop(sender, None)
                self._senders[sender] = count
                if len(self._senders) > _SENDERS:
                    del self._senders[next(iter(self._senders))]
        if wants_receipt:
            self._send(Kind.RECEIPT, number + bytes([outcome]))

    def _queue_input(self, data: bytes, last: bool) -> Outcome:
        if self._input is None or self._input_ending:
            return Outcome.CLOSED
        if len(self._keys) + len(data) > _INPUT_BYTES:
            return Outcome.FULL
        self._keys += data
        if last and self._tty:
            self._keys += termios.tcgetattr(self._input)[6][termios.VEOF]
        self._input_ending = last and not self._tty
        return Outcome.ACCEPTED

    def _signal(self, number: int) -> Outcome:
        if self._exit:
            return Outcome.CLOSED
        try:
            os.killpg(self._pid, number)
        except OSError:
            return Outcome.CLOSED
        return Outcome.ACCEPTED

    def _resize(self, columns: int, rows: int) -> None:
        if self._output is None or not self._tty or (columns, rows) == self._size:
            return
        self._read()  # what was drawn for the old size belongs before the change
        self._size = (columns, rows)
        resize = Resize(self._log.end, columns, rows)
        with contextlib.suppress(OSError):
            fcntl.ioctl(self._output, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))
            self._files.add_size(resize)
        self._send(Kind.RESIZED, protocol.RESIZE.pack(*resize))
