"""Textual's link to the user's terminal, with no threads, so that panes can share it.

Tokens are handed on one at a time. One that goes to Textual holds back the next until Textual has acted on
it: that may have given the keys to a pane, and text typed ahead belongs there.
"""

import asyncio
import contextlib
import os
import signal
from collections import deque
from collections.abc import Iterator
from typing import Protocol, cast

from textual import events
from textual.driver import Driver
from textual.geometry import Size
from textual.message_pump import MessagePump

from orca_fleet.terminal import console
from orca_fleet.top.panes import outer, tokens
from orca_fleet.top.panes.router import Router
from orca_proto import modes

_READ_BYTES = 32 << 10
# A widget that is being removed may never get to the end of its queue.
_QUEUE_SECONDS = 1.0
# The other screen with no cursor and no wrapping; every mouse event, focus and pastes are reported.
_ENTER = b"\x1b[?1049h\x1b[?25l\x1b[?7l\x1b[?1000h\x1b[?1002h\x1b[?1003h\x1b[?1006h\x1b[?1004h\x1b[?2004h"
_LEAVING = (signal.SIGTERM, signal.SIGHUP, signal.SIGINT, signal.SIGQUIT)


class _App(Protocol):
    router: Router


class SharedDriver(Driver):
    _output: list[str]
    _waiting: deque[bytes]

    @property
    def can_suspend(self) -> bool:
        return True

    @property
    def _router(self) -> Router:
        return cast(_App, self._app).router

    def write(self, data: str) -> None:
        if not self._output:
            self._loop.call_soon(self.flush)  # Textual does not flush a bell, or the clipboard
        self._output.append(data)

    def flush(self) -> None:
        if self._output and self._active:
            written = "".join(self._output).encode(errors="replace")
            self._show(modes.BEGIN_UPDATE + written + self._router.overlay(anew=False) + modes.END_UPDATE)
        self._output.clear()

    def show(self, data: bytes) -> None:
        """Writes a pane's output at once."""
        if data and self._active:
            self._show(data)

    def start_application_mode(self) -> None:
        self._output, self._waiting = [], deque()
        self._tokenizer = tokens.Tokenizer()
        self._timer: asyncio.TimerHandle | None = None
        self._textual_is_busy = False
        self._terminal = contextlib.ExitStack()
        self._terminal.enter_context(console.raw(ending=b""))
        self._input = contextlib.ExitStack()
        self._input.enter_context(self._listening())
        self._active = True
        self._show(_ENTER + outer.QUERIES + self._router.overlay(anew=True))
        self._resized()

    def disable_input(self) -> None:
        self._input.close()

    def stop_application_mode(self) -> None:
        self.disable_input()
        self._show(modes.QUIET_INPUT + b"\x1b[?1049l")
        self._active = False
        self._terminal.close()

    @contextlib.contextmanager
    def _listening(self) -> Iterator[None]:
        loop = self._loop
        loop.add_reader(0, self._read)
        loop.add_signal_handler(signal.SIGWINCH, self._resized)
        for number in _LEAVING:
            loop.add_signal_handler(number, self._app.exit)
        try:
            yield
        finally:
            loop.remove_reader(0)
            for number in (signal.SIGWINCH, *_LEAVING):
                loop.remove_signal_handler(number)
            if self._timer:
                self._timer.cancel()
            self._waiting.clear()

    def _show(self, data: bytes) -> None:
        try:
            console.write(data)
        except OSError:  # the terminal has gone
            self._active = False
            self._app.exit()

    def _resized(self) -> None:
        size = Size(*(console.size() or (80, 24)))
        self._app.post_message(events.Resize(size, size))

    def _read(self) -> None:
        try:
            data = os.read(0, _READ_BYTES)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if not data:
            self.disable_input()
            self._app.exit()
            return
        if self._timer:
            self._timer.cancel()
        self._queue(self._tokenizer.feed(data))
        if patience := self._tokenizer.patience:
            self._timer = self._loop.call_later(patience, lambda: self._queue(self._tokenizer.flush()))

    def _queue(self, new: list[bytes]) -> None:
        self._waiting += new
        if not self._textual_is_busy:
            self._hand_on()

    def _hand_on(self) -> None:
        self._textual_is_busy = False
        while self._waiting and not self._textual_is_busy:
            token = self._waiting.popleft()
            if not self._router.take(token) and (messages := tokens.as_events(token)):
                for message in messages:
                    message.set_sender(self._app)
                    self._app.post_message(message)
                self._textual_is_busy = True
                self._app.call_later(self._follow_event)
        self._router.send_keys()

    def _follow_event(self) -> None:
        """An event goes to the widget with the focus, and then up, through a queue at each step."""
        focused = self._app.focused
        self._after(iter(focused.ancestors_with_self if focused else [self._app.screen, self._app]))

    def _after(self, way: Iterator[MessagePump]) -> None:
        def go_on() -> None:
            if not timer.cancelled():
                timer.cancel()
                self._after(way)

        if (node := next(way, None)) is None:
            return self._hand_on()
        timer = self._loop.call_later(_QUEUE_SECONDS, go_on)
        return None if node.call_later(go_on) else go_on()
