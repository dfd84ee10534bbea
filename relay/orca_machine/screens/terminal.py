"""The library's terminal, with the calls that pyghostty leaves out."""

import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

import pyghostty
from pyghostty import GhosttyError, ffi, lib
from pyghostty.core import init_sized


def allocated(fill: Callable[[Any, Any], int]) -> bytes | None:
    pointer, length = ffi.new("uint8_t**"), ffi.new("size_t*")
    if fill(pointer, length):
        return None
    try:
        return bytes(ffi.buffer(pointer[0], length[0])) if length[0] else b""
    finally:
        lib.ghostty_free(ffi.NULL, pointer[0], length[0])


class Terminal(pyghostty.Terminal):  # type: ignore[misc]
    """pyghostty wraps only part of the C interface, and the rest needs its private handle."""

    @property
    def handle(self) -> Any:
        return self._t[0]

    def set(self, option: str, value: Any) -> None:
        if lib.ghostty_terminal_set(self.handle, getattr(lib, f"GHOSTTY_TERMINAL_OPT_{option}"), value):
            raise GhosttyError(f"setting {option} failed")

    def restore(self, saved: bytes) -> None:
        decoder, restored = ffi.new("GhosttySnapshotDecoder*"), ffi.new("GhosttyTerminal*")
        if lib.ghostty_snapshot_decoder_new_buf(ffi.NULL, decoder, saved, len(saved)):
            raise ValueError("the checkpoint cannot be read")
        retain = lib.GHOSTTY_SNAPSHOT_DECODER_OPT_RETAIN_CONTINUATION
        lib.ghostty_snapshot_decoder_set(decoder[0], retain, ffi.new("bool*", True))
        failed = lib.ghostty_snapshot_decoder_decode(decoder[0], restored)
        lib.ghostty_snapshot_decoder_free(decoder[0])
        if failed:
            raise ValueError("the checkpoint is damaged, or from another version")
        self.close()
        self._t = restored
        self._free = weakref.finalize(self, lib.ghostty_terminal_free, restored[0])

    def formatted(self, *extras: str) -> bytes:
        """State that only the library's formatter exposes. It has to format one cell, which we strip."""

        def format_cell(wanted: tuple[str, ...]) -> bytes:
            selection = init_sized("GhosttySelection")
            selection.start = selection.end = self.ref(0, 0)[0]
            options = init_sized("GhosttyFormatterTerminalOptions")
            options.emit, options.selection = lib.GHOSTTY_FORMATTER_FORMAT_VT, selection
            for name in wanted:
                setattr(options.extra if hasattr(options.extra, name) else options.extra.screen, name, True)
            formatter = ffi.new("GhosttyFormatter*")
            if lib.ghostty_formatter_terminal_new(ffi.NULL, formatter, self.handle, options[0]):
                raise MemoryError
            try:
                return allocated(partial(lib.ghostty_formatter_format_alloc, formatter[0], ffi.NULL)) or b""
            finally:
                lib.ghostty_formatter_free(formatter[0])

        return format_cell(extras).removeprefix(format_cell(()))
