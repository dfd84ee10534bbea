"""The socket at which a holder waits for the next relay."""

import contextlib
import os
import socket

# How often a holder with no relay checks that its socket is still there.
_CHECK_SECONDS = 2.0


def _listen(path: str) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(path)
    listener.listen()
    listener.setblocking(False)
    return listener


class Listener:
    def __init__(self, path: str) -> None:
        self._path = path
        self.socket = _listen(path)
        self.check_at = 0.0

    def rebind_if_missing(self, now: float) -> None:
        """For when /tmp has been emptied. The next relay remakes the folder, unless another user has."""
        if now < self.check_at:
            return
        self.check_at = now + _CHECK_SECONDS
        with contextlib.suppress(OSError):
            is_ours = os.lstat(os.path.dirname(self._path)).st_uid == os.getuid()
            if is_ours and not os.path.lexists(self._path):
                self.socket, old = _listen(self._path), self.socket
                old.close()
