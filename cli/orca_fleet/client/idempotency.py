"""Request ids for changes that the client itself makes, in the user's repository or in several steps.

Each is safe to do again after a failure. After a success, a repeat gets the stored answer.
"""

import hashlib
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TypeVar

from orca_machine.files import atomic
from orca_proto.errors import Code, FleetError

_Answer = TypeVar("_Answer")


async def once(
    folder: Path,
    request_id: str | None,
    request: object,
    kind: type[_Answer],
    work: Callable[[], Awaitable[_Answer]],
) -> _Answer:
    if request_id is None:
        return await work()
    import msgspec

    file = folder / "answers" / hashlib.sha256(request_id.encode()).hexdigest()
    asked = msgspec.json.encode(request)
    if file.exists():
        first, _, kept = file.read_bytes().partition(b"\n")
        if first != asked:
            raise FleetError(
                Code.REQUEST_CONFLICT, f"the id {request_id} was used for another request", "Use a new id."
            )
        return msgspec.json.decode(kept, type=kind)
    answer = await work()
    file.parent.mkdir(parents=True, exist_ok=True)
    atomic.write(file, asked + b"\n" + msgspec.json.encode(answer))
    return answer
