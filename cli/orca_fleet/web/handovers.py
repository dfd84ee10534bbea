"""Passing a device's key to the copy of the page on a home screen, which on an iPhone shares no storage.

The page leaves its key here in a box. The secret that opens the box, and gives its name, is only in the
fragment of the address that gets installed. The box is given out once, so that address is then of no use.
"""

from typing import NamedTuple

# Time to find the browser's menu.
KEPT_SECONDS = 600.0


class _Kept(NamedTuple):
    name: str
    box: bytes
    until: float


class Handovers:
    def __init__(self) -> None:
        self._by_device: dict[str, _Kept] = {}

    def put(self, device: str, name: str, box: bytes, now: float) -> None:
        self._by_device[device] = _Kept(name, box, now + KEPT_SECONDS)

    def take(self, name: str, now: float) -> bytes | None:
        for device, kept in self._by_device.items():
            if kept.name == name:
                del self._by_device[device]
                return kept.box if now < kept.until else None
        return None
