"""How a function becomes a method of the page, and what it is given."""

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Annotated, Any, Generic, TypeVar

import msgspec

from orca_fleet.client.devices import Device
from orca_fleet.client.fleet import AsyncFleet
from orca_fleet.web.handovers import Handovers

_Item = TypeVar("_Item")
_Function = TypeVar("_Function", bound=Callable[..., Awaitable[object]])
Number = Annotated[int, msgspec.Meta(ge=0, le=1 << 53)]
Side = Annotated[int, msgspec.Meta(ge=2, le=500)]


class Message(msgspec.Struct, tag_field="method", tag=str.lower):
    """From the page, about a call that is under way. It gets no answer."""


class Keys(Message):
    data: bytes
    number: Number


class Resize(Message):
    size: tuple[Side, Side]


class Shown(Message):
    count: int


Told = Keys | Resize | Shown


@dataclass
class Call(Generic[_Item]):
    fleet: AsyncFleet
    device: Device
    handovers: Handovers
    request_id: str | None
    emit: Callable[[_Item], Awaitable[None]]
    # A method sets these to get the page's messages, and its raw bytes.
    on_message: Callable[[Told], Awaitable[None]] | None = None
    on_bytes: Callable[[bytes], Awaitable[None]] | None = None


@dataclass(frozen=True)
class Method:
    function: Callable[..., Awaitable[object]]
    # Its parameters after the first, which is the Call.
    fields: type[msgspec.Struct]


METHODS: dict[str, Method] = {}


def method(function: _Function) -> _Function:
    fields: list[Any] = [
        (name, each.annotation) if each.default is each.empty else (name, each.annotation, each.default)
        for name, each in list(inspect.signature(function).parameters.items())[1:]
    ]
    METHODS[function.__name__] = Method(function, msgspec.defstruct(function.__name__, fields, kw_only=True))
    return function
