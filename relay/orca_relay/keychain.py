"""The macOS Keychain, where programs keep their logins. An SSH login finds it locked."""

import sys
from collections.abc import Mapping

from orca_machine import programs

# `security` exits with the low byte of errSecInteractionNotAllowed.
_LOCKED_STATUS = 36
# For where only an agent's screen is known, which does not show why it has no login.
NO_LOGIN = (
    "it finds no login, as when the Keychain is locked" if sys.platform == "darwin" else "it is signed out"
)


async def is_locked(env: Mapping[str, str]) -> bool:
    if sys.platform == "darwin":
        answer = await programs.query(["security", "show-keychain-info"], env)
        return answer is not None and answer.status == _LOCKED_STATUS
    return False
