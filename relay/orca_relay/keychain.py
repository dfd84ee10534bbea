"""The macOS Keychain, where programs keep their logins. An SSH login finds it locked."""

import sys
from collections.abc import Mapping

from orca_machine import checks

# `security` exits with the low byte of errSecInteractionNotAllowed.
_LOCKED_STATUS = 36


async def is_locked(env: Mapping[str, str]) -> bool:
    if sys.platform == "darwin":
        answer = await checks.ask(["security", "show-keychain-info"], env)
        return answer is not None and answer.status == _LOCKED_STATUS
    return False
