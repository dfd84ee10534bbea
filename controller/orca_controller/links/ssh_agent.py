"""Which keys the user's ssh-agent holds. A new one is a reason to try a refused login again."""

import asyncio
import importlib
from dataclasses import dataclass

# An agent lists its keys at once, unless it is stopped or was forwarded over a link that has gone.
_LIST_SECONDS = 1.0


@dataclass(frozen=True)
class AgentKeys:
    # The user's SSH_AUTH_SOCK, and the agent that their ssh config made of it.
    variable: str
    path: str
    keys: frozenset[bytes]


async def read(variable: str, path: str) -> AgentKeys:
    """An agent that does not answer holds none."""
    if not path:
        return AgentKeys(variable, path, frozenset())
    await asyncio.to_thread(importlib.import_module, "asyncssh")  # too slow to import on the loop
    import asyncssh

    try:
        async with asyncio.timeout(_LIST_SECONDS), asyncssh.connect_agent(path) as agent:
            keys = frozenset(key.public_data for key in await agent.get_keys())
    except (OSError, ValueError, asyncssh.Error):
        keys = frozenset()
    return AgentKeys(variable, path, keys)
