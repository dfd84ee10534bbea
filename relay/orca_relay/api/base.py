"""What every servicer is built on.

To add a call, declare it in its service in proto/orca_proto/v1, run proto/generate, and give the servicer an
`@over_link` method of the same name. A method that returns None answers with a stream, through its `call`.
"""

import asyncio
import functools
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass
from typing import Any, TypeVar

from orca_machine.daemon.service import Tasks
from orca_proto.rpc import Context, served
from orca_relay.link.links import Call, Links

_Result = TypeVar("_Result")


@dataclass
class Servicer:
    links: Links
    tasks: Tasks

    async def shielded(self, name: str, work: Coroutine[Any, Any, _Result]) -> _Result:
        """Runs `work` to its end, even if the call is cancelled or its link closes."""
        return await asyncio.shield(self.tasks.shared(name, work))


def over_link(method: Callable[[Any, Any, Call], Awaitable[_Result]]) -> Callable[..., Awaitable[_Result]]:
    """Serves a call as part of its link: it is refused if that has closed, and cancelled when it closes."""

    @served
    @functools.wraps(method)
    async def serve(self: Servicer, request: object, context: Context) -> _Result:
        with self.links.of(context) as link:
            return await method(self, request, Call(link, context.write))

    return serve
