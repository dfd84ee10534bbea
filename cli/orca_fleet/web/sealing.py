"""Frames that only the two ends of one connection can read or make. `page/link.js` is the other end.

Each end has a key for this connection alone. A frame is a box between those, and its nonce is never sent:
it is the sender's letter and the count of its frames. So a frame that is replayed, reordered, reflected,
or that follows a dropped one, does not open.
"""

import itertools

from nacl.public import Box, PrivateKey, PublicKey

PAGE, GATEWAY = b"P", b"G"


def _nonce(sender: bytes, count: int) -> bytes:
    return sender + count.to_bytes(Box.NONCE_SIZE - 1, "big")


class Seal:
    """A bad key or frame raises `nacl.exceptions.CryptoError`."""

    def __init__(self, own: PrivateKey, peer: bytes, *, role: bytes) -> None:
        self._box = Box(own, PublicKey(peer))
        self._role, self._other = role, GATEWAY if role == PAGE else PAGE
        self._sent, self._received = itertools.count(), itertools.count()

    def close(self, plain: bytes) -> bytes:
        return self._box.encrypt(plain, _nonce(self._role, next(self._sent))).ciphertext

    def open(self, frame: bytes) -> bytes:
        return self._box.decrypt(frame, _nonce(self._other, next(self._received)))
