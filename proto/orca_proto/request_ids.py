"""Request ids. One that we generate carries its age, so it can be refused long after it is forgotten."""

import hashlib
import os
import re
import time

# How long a request's answer is kept for a repeat.
REMEMBERED_SECONDS = 30 * 86400
_GENERATED = re.compile(r"r([0-9a-f]{8,10})-[0-9a-f]{16}")


def generate() -> str:
    return f"r{int(time.time()):08x}-{os.urandom(8).hex()}"


def generated_at(request_id: str) -> int | None:
    """None for an id that a person chose."""
    match = _GENERATED.fullmatch(request_id)
    return int(match[1], 16) if match else None


def derive(*parts: str) -> str:
    """The id that a relay sees. Two controllers' requests differ there even if people chose one id."""
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:16]
