"""The socket at which a holder waits for the next relay."""

import contextlib
import os
import socket

# With no relay, this often a holder looks whether its socket is still there.
_LOOK_SECONDS = 2.0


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
        """After /tmp has been emptied. The next relay makes the folder again, unless another user has."""
        if now < self.check_at:
            return
        self.check_at = now + _LOOK_SECONDS
        with contextlib.suppress(OSError):
            if os.lstat(os.path.dirname(self._path)).st_uid == os.getuid() and not os.path.lexists(
                self._path
            ):
                self.socket, old = _listen(self._path), self.socket
                old.close()
