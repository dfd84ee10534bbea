"""Doing several things at once, of which any may fail."""

import asyncio
from collections.abc import Awaitable, Iterable

from orca_proto import rpc
from orca_proto.v1.controller_pb2 import Listing


async def gather_outcomes(actions: Iterable[Awaitable[list[str]]]) -> Listing:
    """Each action returns notices. The first failure is the listing's error, and the others are notices."""
    outcomes = await asyncio.gather(*actions, return_exceptions=True)
    errors = [rpc.explain(outcome) for outcome in outcomes if isinstance(outcome, BaseException)]
    notices = [notice for outcome in outcomes if isinstance(outcome, list) for notice in outcome]
    notices += [error.message for error in errors[1:]]
    return Listing(notices=notices, error=rpc.to_wire(errors[0]) if errors else None)
