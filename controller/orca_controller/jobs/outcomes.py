"""Doing several things at once, of which any may fail."""

import asyncio
from collections.abc import Awaitable, Iterable

from orca_proto import rpc
from orca_proto.v1.controller_pb2 import Listing


async def together(works: Iterable[Awaitable[list[str]]]) -> Listing:
    """Each returns notices. The first failure is the listing's error, and the others join the notices."""
    listing = Listing()
    for outcome in await asyncio.gather(*works, return_exceptions=True):
        if not isinstance(outcome, BaseException):
            listing.notices.extend(outcome)
        elif listing.HasField("error"):
            listing.notices.append(rpc.explain(outcome).message)
        else:
            listing.error.CopyFrom(rpc.to_wire(rpc.explain(outcome)))
    return listing
