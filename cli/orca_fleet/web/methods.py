"""What a page may say.

A call is {"id", "method", ...}. It gets any {"id", "item"}, then {"id", "result"} or {"id", "error"}.
"""

from typing import Annotated

import msgspec

from orca_fleet.client.models.conversations import Grouping
from orca_proto.errors import Code, FleetError

_Number = Annotated[int, msgspec.Meta(ge=0, le=1 << 53)]
_Side = Annotated[int, msgspec.Meta(ge=2, le=500)]


class Call(msgspec.Struct, tag_field="method", tag=str.lower, kw_only=True):
    id: int
    request_id: str | None = None


# These five get no answer. All but the first are about the call that has their id.
class Beat(Call): ...


class Cancel(Call): ...


class Keys(Call):
    data: bytes


class Resize(Call):
    size: tuple[_Side, _Side]


class Shown(Call):
    count: int


class Follow(Call): ...


class Terminal(Call):
    job: str
    # To type, at this size.
    size: tuple[_Side, _Side] | None = None


class Diff(Call):
    job: str


class Transcript(Call):
    job: str


class Answer(Call):
    job: str
    question: str
    allow: bool | None = None
    text: str | None = None


class Prompt(Call):
    job: str
    text: str


class Interrupt(Call):
    job: str


class Approve(Call):
    task: str


class Reject(Call):
    task: str


class Reply(Call):
    message: _Number
    text: str


class Acknowledge(Call):
    message: _Number


class Usage(Call):
    by: Grouping
    since: Annotated[float, msgspec.Meta(gt=0)] | None = None


class Accounts(Call): ...


class Switch(Call):
    name: str
    agent: str
    host: str


class Envelope(msgspec.Struct):
    id: int
    method: str


_KINDS = {kind.__name__.lower(): kind for kind in Call.__subclasses__()}


def parse(method: str, frame: bytes) -> Call:
    if method not in _KINDS:
        raise FleetError(Code.NOT_ALLOWED, f"no device may ask for {method[:40]!r}", "Use the command line.")
    try:
        return msgspec.json.decode(frame, type=_KINDS[method])
    except msgspec.ValidationError as error:
        raise FleetError(Code.BAD_INPUT, f"the page's call is not sound: {error}", "Reload it.") from None
