"""The mark on a part's method that makes it a method of the blocking `Fleet` too, and so a promise."""

from collections.abc import Callable
from typing import Any, TypeVar

_Method = TypeVar("_Method", bound=Callable[..., Any])

METHODS: list[Callable[..., Any]] = []


def public(method: _Method) -> _Method:
    METHODS.append(method)
    return method
