"""A tool call in words, for the person who is asked to allow it."""

import json
from collections.abc import Mapping, Sequence

# The argument that says most about a tool call, of those that it has.
_MAIN_ARGUMENTS = (
    *("command", "cmd", "file_path", "filePath", "path", "url", "pattern", "query"),
    *("plan", "description"),
)


def _main_name(given: Mapping[str, object]) -> str:
    return next((name for name in _MAIN_ARGUMENTS if given.get(name)), "")


def main_argument(given: Mapping[str, object]) -> object:
    match given.get("questions"):
        case [{"question": first}, *_]:
            return first
    return given.get(_main_name(given), "")


def _text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def heading(tool: str, argument: str) -> str:
    return f"{tool}: {argument}" if tool and argument else tool or argument


def describe(tool: str, given: Mapping[str, object], note: str = "") -> str:
    """Its name and main argument, the note, and then every other argument."""
    main = _main_name(given)
    paragraphs = [heading(tool, _text(given.get(main, "")))]
    if note:
        paragraphs.append(note)
    for name, value in given.items():
        if name != main:
            text = _text(value).rstrip("\n")
            paragraphs.append(f"{name}:\n{text}" if "\n" in text else f"{name}: {text}")
    return "\n\n".join(paragraphs)


def describe_question(asked: object, options: Sequence[Mapping[str, object]]) -> str:
    explained = [
        f"{_text(option.get('label', ''))}: {_text(option['description'])}"
        for option in options
        if option.get("description")
    ]
    return "\n".join([_text(asked or ""), "", *explained]).strip()
