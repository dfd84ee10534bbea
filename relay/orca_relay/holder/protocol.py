"""What a relay and a holder say to each other. Frozen: a new relay adopts old holders.

A frame is a kind (one byte), a length (four) and a payload, all big-endian. Either side skips a
kind that it does not know.
"""

import struct
from enum import IntEnum

VERSION = 1
HEADER = struct.Struct("!BI")
JOB_VARIABLE = "ORCA_FLEET_JOB"
# From a shutdown's SIGTERM to its end. systemd waits 90 s for a process that will not go.
SHUTDOWN_SECONDS = 120.0


class Kind(IntEnum):
    # To the holder.
    SPEC = 1  # only from the relay whose zygote forked it, as the first frame, so its form may change
    INPUT = 2  # NUMBER, then the bytes
    END_INPUT = 3  # NUMBER
    SIGNAL = 4  # NUMBER, then the signal in one byte
    RESIZE = 5  # SIZE
    STOP = 6  # GRACE

    # To the relay.
    HELLO = 64  # the version in one byte; the start record has been written
    OUTPUT = 65  # OFFSET: where the log now ends
    RECEIPT = 66  # NUMBER, then an Outcome in one byte
    RESIZED = 67  # RESIZE
    EXITED = 68  # JSON, as in the record file, which a full disk may have kept it from


class Outcome(IntEnum):
    ACCEPTED = 0  # now, or when it was first sent
    FULL = 1
    CLOSED = 2


# A sender, its count of what it has sent, and whether it wants a receipt.
NUMBER = struct.Struct("!16sQ?")
SIZE = struct.Struct("!HH")  # columns, rows
RESIZE = struct.Struct("!QHH")  # offset, columns, rows
OFFSET = struct.Struct("!Q")
GRACE = struct.Struct("!d")  # seconds


def frame(kind: Kind, payload: bytes = b"") -> bytes:
    return HEADER.pack(kind, len(payload)) + payload


def take_frames(buffer: bytearray) -> list[tuple[int, bytes]]:
    """Removes the whole frames from the front of `buffer`."""
    frames = []
    while len(buffer) >= HEADER.size:
        kind, length = HEADER.unpack_from(buffer)
        end = HEADER.size + length
        if len(buffer) < end:
            break
        frames.append((kind, bytes(buffer[HEADER.size : end])))
        del buffer[:end]
    return frames
