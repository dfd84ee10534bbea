"""Makes a model from a protobuf message, field by field.

A model's field takes the message's field of the same name. The two types say how:

    a repeated field, a map   a list, a sorted dict
    a message                 its model, by these same rules; None if it is not set
    an enum                   its value's name, in lower case and without the prefix
    `datetime`                from seconds since the epoch; None for 0
    `X | None`                None for an empty string, an enum's zero, or a number that is not set
"""

import dataclasses
import functools
import os
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from operator import attrgetter
from types import NoneType
from typing import Any, Generic, TypeVar, get_args

from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

_Message = TypeVar("_Message", bound=Message)
_Model = TypeVar("_Model")
_Read = Callable[[Any], Any]

# The end of the year 9999. A host's clock may say anything.
_LAST_TIME = 253402300799


class Converter(Generic[_Message, _Model]):
    def __init__(
        self,
        message: type[_Message],
        model: type[_Model],
        /,
        *nested: str,
        **different: str | Callable[[_Message], object],
    ) -> None:
        """A name that the message lacks is looked for in its `nested` messages, in order.

        `different` gives a field another's dotted path, or a function of the whole message.
        """
        self.message = message
        self._model = model
        self._nested = nested
        self._different = different

    def __call__(self, message: _Message) -> _Model:
        # A frozen dataclass's __init__ would take a third of the time, and `ps` converts thousands of jobs.
        model = object.__new__(self._model)
        values = vars(model)
        for path, readers in self._readers.items():
            source = attrgetter(path)(message) if path else message
            for name, read in readers.items():
                values[name] = read(source)
        return model

    @functools.cached_property
    def _readers(self) -> dict[str, dict[str, _Read]]:
        """By the path of the nested message that they read, as fetching one costs more than a field."""
        readers: dict[str, dict[str, _Read]] = {}
        for field in dataclasses.fields(self._model):  # type: ignore[arg-type]
            source = self._different.get(field.name) or self._find(field.name)
            if isinstance(source, str):
                path, _, name = source.rpartition(".")
                read = _reader(self._fields(path)[name], field.type)
            else:
                path, read = "", source
            readers.setdefault(path, {})[field.name] = read
        return readers

    def _find(self, name: str) -> str:
        for path in ("", *self._nested):
            if name in self._fields(path):
                return f"{path}.{name}"
        raise TypeError(f"{self.message.__name__} has no field for {self._model.__name__}.{name}")

    def _fields(self, path: str) -> Any:
        descriptor: Any = self.message.DESCRIPTOR
        for name in filter(None, path.split(".")):
            descriptor = descriptor.fields_by_name[name].message_type
        return descriptor.fields_by_name


def enum_words(enum: Any) -> dict[int, str]:
    """By number, from an enum's descriptor: "done" for STATE_DONE."""
    shared = os.path.commonprefix([value.name for value in enum.values])  # noqa: RUF071
    prefix = shared.rfind("_") + 1
    return {value.number: value.name[prefix:].lower() for value in enum.values}


def _time(seconds: float) -> datetime | None:
    return datetime.fromtimestamp(seconds, UTC) if 0 < seconds < _LAST_TIME else None


def _reader(field: Any, annotation: Any) -> _Read:
    name, get = field.name, attrgetter(field.name)
    # What the annotation is made of: a list's item, or the sides of a union.
    types: Sequence[Any] = get_args(annotation) or [annotation]
    is_optional = NoneType in types
    if field.message_type and field.message_type.GetOptions().map_entry:
        return lambda message: dict(sorted(get(message).items()))
    if field.message_type:
        convert = Converter(GetMessageClass(field.message_type), types[0])
        if field.is_repeated:
            return lambda message: list(map(convert, get(message)))
        return lambda message: convert(get(message)) if message.HasField(name) else None
    if field.is_repeated:
        return lambda message: list(get(message))
    if field.enum_type:
        words: dict[int, str | None] = {**enum_words(field.enum_type)}
        if is_optional:
            words[0] = None
        # A value that only a later version knows reads as the zero.
        return lambda message: words.get(get(message), words[0])
    if datetime in types:
        return lambda message: _time(get(message))
    if is_optional and field.has_presence and field.type != field.TYPE_STRING:
        return lambda message: get(message) if message.HasField(name) else None
    if is_optional:
        return lambda message: get(message) or None
    return get
