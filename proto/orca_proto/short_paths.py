"""Paths in an agent's tool calls and questions, from the top of its worktree."""

import re

# After the first line come a call's other arguments, such as a file's contents, which have to stay exact.
_NAMES_A_FILE = re.compile(r"(\*\*\* [\w ]+|file_?path|path|notebook_path): ", re.IGNORECASE)
_CHANGES_FOLDER = re.compile(r"(?:\b(?:cd|pushd)|\s-C)\b(?! \.(?:[\s;&]|$))")


def shortened(top: str, text: str) -> str:
    """A command that changes its folder stays as it is, as a relative path would name another file."""
    if not top or top == "/" or top not in text:
        return text
    start = rf"(?<![^\s\"'`=(]){re.escape(top)}"

    def shorten(line: str) -> str:
        short = re.sub(rf"{start}/(?=[\w.])", "", line)
        short = re.sub(rf"{start}(?![^/\s\"'`;)])", ".", short)
        return line if _CHANGES_FOLDER.search(short) else short

    first, *rest = text.split("\n")
    return "\n".join(
        [shorten(first), *(shorten(line) if _NAMES_A_FILE.match(line) else line for line in rest)]
    )
