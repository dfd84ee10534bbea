"""A tool call in words, for the person who is asked to allow it."""

import contextlib
import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from orca_relay.agents.reports import QUESTION_LIMIT, fields

# The argument that says most about a tool call, of those that it has.
_MAIN_ARGUMENTS = (
    *("command", "cmd", "file_path", "filePath", "path", "url", "pattern", "query"),
    *("plan", "description"),
)


def _main_name(given: Mapping[str, object]) -> str:
    return next((name for name in _MAIN_ARGUMENTS if given.get(name)), "")


def main_argument(given: Mapping[str, object]) -> object:
    return given.get(_main_name(given), "")


def _text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def describe(tool: str, given: Mapping[str, object]) -> str:
    """Its name and main argument, and then every other argument."""
    main = _main_name(given)
    paragraphs = [": ".join(filter(None, [tool, _text(given.get(main, ""))]))]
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


def gemini_plan(payload: Mapping[str, object]) -> dict[str, object]:
    """Its hook names only the plan's file, which is in the session's folder unless a setting moves it."""
    name = Path(str(fields(payload.get("tool_input")).get("plan_filename"))).name
    project = Path(str(payload.get("transcript_path"))).parent.parent
    path = project / str(payload.get("session_id")) / "plans" / name
    with contextlib.suppress(OSError, ValueError):
        if path.is_file():
            with path.open(encoding="utf-8", errors="replace") as file:
                return {"plan": file.read(2 * QUESTION_LIMIT)}
    return {}
