"""Reading JSON that an agent wrote. A value of the wrong type counts as an empty one, and never raises."""

import json
from datetime import datetime
from typing import Any

Json = dict[str, Any]

# More tokens or dollars than any one message takes, and small enough for SQLite to add up.
_NUMBER_LIMIT = 1e13


def decode_object(text: bytes | str) -> Json | None:
    """Returns None for anything but a JSON object."""
    try:
        found = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return found if isinstance(found, dict) else None


def lookup(value: Any, *keys: str) -> Any:
    """Returns `value[keys[0]][keys[1]]...`, or None if one of them is missing."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def as_text(value: object) -> str:
    """JSON may hold half a surrogate pair, which protobuf refuses. That becomes a question mark."""
    return value.encode(errors="replace").decode() if isinstance(value, str) else ""


def as_dict(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def as_dicts(value: object) -> list[Json]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def as_list(value: Any) -> list[Any]:
    """For a setting that takes one value or several."""
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def as_number(value: object) -> float | None:
    return float(value) if isinstance(value, int | float) and 0 <= value < _NUMBER_LIMIT else None


def as_count(value: object) -> int:
    return int(as_number(value) or 0)


def as_time(value: object) -> float:
    try:
        return datetime.fromisoformat(as_text(value)).timestamp()
    except ValueError:
        return 0.0


def to_text(value: object) -> str:
    """Returns a string as it is, and any other value as JSON."""
    if value is None:
        return ""
    return as_text(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
