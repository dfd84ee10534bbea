"""Transcripts, written as Claude Code writes them."""

import json
from datetime import UTC, datetime


def said(number, content, role="user", **message):
    at = datetime.fromtimestamp(1_800_000_000 + number, UTC).isoformat()
    line = {"type": role, "uuid": f"u{number}", "timestamp": at, "message": {"content": content, **message}}
    return json.dumps(line) + "\n"


def append(path, *texts):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        file.writelines(each if isinstance(each, str) else json.dumps(each) + "\n" for each in texts)
    return path
