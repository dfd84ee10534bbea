"""Questions for every host at once. One that cannot answer is named, and holds no other up."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, TypeVar

from orca_controller.hosts.host import Host
from orca_controller.hosts.session import Session
from orca_controller.parts import Parts
from orca_proto.errors import Code, FleetError
from orca_proto.v1 import conversations_pb2 as api
from orca_proto.v1.conversations_pb2_grpc import RelayConversationsStub

if TYPE_CHECKING:
    from orca_proto.v1.conversations_pb2_grpc import RelayConversationsAsyncStub

_Answer = TypeVar("_Answer", api.Findings, api.UsageReport, api.AccountListing)
Method = Callable[["RelayConversationsAsyncStub"], Callable[..., Awaitable[Any]]]

# Above the time that a relay gives to a first index.
_ANSWER_SECONDS = 45.0
# For a host that is down to be dialled once more.
_REACH_SECONDS = 3.0
MOST_FOUND = 1000
# Fewer characters than this would match some conversation by chance.
_LEAST_PREFIX = 4


def stub(session: Session) -> "RelayConversationsAsyncStub":
    return RelayConversationsStub(session.channel)


async def call(session: Session, method: Method, request: object) -> Any:
    with session.calling():
        return await method(stub(session))(request, metadata=session.metadata)


def _for_clock_of(host: Host, request: object) -> object:
    """Has a host count the caller's days, though its own clock is off."""
    if not isinstance(request, api.UsageRequest):
        return request
    own = api.UsageRequest(clock_offset=host.clock.offset)
    own.MergeFrom(request)
    return own


async def everywhere(parts: Parts, only: str, method: Method, request: object, merged: _Answer) -> _Answer:
    """Adds each host's answer to `merged`, with the host's name on every item."""

    async def ask(host: Host) -> _Answer | FleetError:
        try:
            async with asyncio.timeout(_ANSWER_SECONDS):
                session = await host.reach(_REACH_SECONDS)
                answer: _Answer = await call(session, method, _for_clock_of(host, request))
                return answer
        except TimeoutError:
            return FleetError(Code.TIMEOUT, f"it did not answer within {_ANSWER_SECONDS:g} s")
        except FleetError as error:
            if error.code in (Code.BAD_INPUT, Code.NOT_FOUND):
                raise
            return error

    await parts.hosts.wake()
    hosts = [parts.hosts.get(only)] if only else list(parts.hosts)
    for host, answer in zip(hosts, await asyncio.gather(*map(ask, hosts)), strict=True):
        if isinstance(answer, FleetError):
            merged.uncovered[host.name] = answer.message
            continue
        answer.ClearField("uncovered")
        answer.notices[:] = [f"{host.name}: {each}" for each in answer.notices]
        for field, items in answer.ListFields():
            for item in items if field.message_type else ():
                item.host = host.name
                if isinstance(item, api.Found | api.Quota):
                    item.at = host.clock.ours(item.at, time.time())
        merged.MergeFrom(answer)
    return merged


async def search(parts: Parts, request: api.SearchRequest) -> api.Findings:
    if not 0 < request.limit <= MOST_FOUND:
        raise FleetError(Code.BAD_INPUT, f"a search lists 1 to {MOST_FOUND} conversations", "Change --limit.")
    findings = await everywhere(parts, request.host, lambda each: each.Search, request, api.Findings())
    findings.found.sort(key=lambda each: -each.at)
    del findings.found[request.limit :]
    return findings


async def locate(parts: Parts, text: str, host: str) -> tuple[Host, str, api.Found | None]:
    """A job's host and id, or else a conversation's host and what that knows of it."""
    await parts.hosts.wake()
    try:
        entry = parts.replicas.resolve(text)
    except FleetError as error:
        if error.code != Code.NOT_FOUND or len(text) < _LEAST_PREFIX:
            raise
        no_job = error
    else:
        if host not in ("", entry.host.name):
            hint = f"`orca-fleet move {text} {host}` takes it there."
            raise FleetError(Code.BAD_INPUT, f"{text} is on {entry.host.name}", hint)
        return entry.host, entry.record.id, None
    findings = await search(parts, api.SearchRequest(host=host, conversation=text, limit=5))
    if len(findings.found) == 1:
        return parts.hosts.get(findings.found[0].host), "", findings.found[0]
    if findings.found:
        which = ", ".join(f"{each.conversation} on {each.host}" for each in findings.found)
        raise FleetError(Code.BAD_INPUT, f"{text!r} could mean {which}", "Give more of the id, or --host.")
    missing = f"there is no job or conversation {text[:200]!r}"
    if findings.uncovered:
        silent = ", ".join(sorted(findings.uncovered))
        raise FleetError(
            Code.UNREACHABLE, f"{missing} on the hosts that answered; {silent} did not", "Try again later."
        )
    raise FleetError(Code.NOT_FOUND, missing, f"{no_job.hint} `orca-fleet history` lists the conversations.")
