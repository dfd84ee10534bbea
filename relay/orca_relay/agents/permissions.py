"""A tool's call as a person is asked to allow it, with what only its host can tell."""

import os
from collections.abc import Mapping

from orca_proto import tool_calls


def describe(tool: str, given: Mapping[str, object], folder: str = "") -> str:
    """Writing a file takes the same arguments whether or not that destroys one."""
    path = os.path.join(folder, str(tool_calls.main_argument(given)))
    replaces = "content" in given and os.path.isabs(path) and os.path.isfile(path)
    return tool_calls.describe(tool, given, "This replaces all that the file holds now." if replaces else "")
