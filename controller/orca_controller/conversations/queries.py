"""Questions about conversations, usage and accounts, which go to every host."""

import itertools
import time
from collections.abc import Awaitable, Callable
from typing import NamedTuple, TypeVar

from orca_controller.hosts.ask_all import CALLERS_MISTAKES, ask_all
from orca_controller.hosts.host import Host
from orca_controller.hosts.session import Session
from orca_controller.replicas.catalog import Catalog
from orca_proto.errors import Code, FleetError
from orca_proto.v1 import conversations_pb2 as api

_Answer = TypeVar("_Answer", api.Findings, api.UsageReport, api.AccountListing)

# Above the time that a relay gives itself to build its first index.
_ANSWER_SECONDS = 45.0
MOST_FOUND = 1000
# Fewer characters than this would match some conversation by chance.
_LEAST_PREFIX = 4


class Located(NamedTuple):
    """Either a job, by its id, or a conversation that no job has."""

    host: Host
    job: str
    conversation: api.Found | None


async def search(catalog: Catalog, request: api.SearchRequest) -> api.Findings:
    if not 0 < request.limit <= MOST_FOUND:
        raise FleetError(Code.BAD_INPUT, f"a search lists 1 to {MOST_FOUND} conversations", "Change --limit.")
    findings = await _gather(
        catalog, request.host, api.Findings, lambda _, session: session.conversations.Search(request)
    )
    findings.found.sort(key=lambda each: -each.at)
    del findings.found[request.limit :]
    return findings


async def usage(catalog: Catalog, request: api.UsageRequest) -> api.UsageReport:
    def count(host: Host, session: Session) -> Awaitable[api.UsageReport]:
        # The offset lets a host count the caller's days, even if its own clock is off.
        for_host = api.UsageRequest(clock_offset=host.clock.offset)
        for_host.MergeFrom(request)
        return session.conversations.CountUsage(for_host)

    return await _gather(catalog, request.host, api.UsageReport, count)


async def accounts(catalog: Catalog, request: api.AccountRequest) -> api.AccountListing:
    return await _gather(
        catalog,
        request.host,
        api.AccountListing,
        lambda _, session: session.conversations.ListAccounts(request),
    )


async def locate(catalog: Catalog, text: str, host: str) -> Located:
    await catalog.hosts.wake()
    try:
        entry = catalog.replicas.resolve(text)
    except FleetError as error:
        if error.code != Code.NOT_FOUND or len(text) < _LEAST_PREFIX:
            raise
        found = await _find_conversation(catalog, text, host, error.hint)
        return Located(catalog.hosts.get(found.host), "", found)
    if host not in ("", entry.host.name):
        hint = f"`orca-fleet move {text} {host}` takes it there."
        raise FleetError(Code.BAD_INPUT, f"{text} is on {entry.host.name}", hint)
    return Located(entry.host, entry.record.id, None)


async def _find_conversation(catalog: Catalog, text: str, host: str, hint: str) -> api.Found:
    findings = await search(catalog, api.SearchRequest(host=host, conversation=text, limit=5))
    if len(findings.found) == 1:
        return findings.found[0]
    if findings.found:
        which = ", ".join(f"{each.conversation} on {each.host}" for each in findings.found)
        raise FleetError(Code.BAD_INPUT, f"{text!r} could mean {which}", "Give more of the id, or --host.")
    missing = f"there is no job or conversation {text[:200]!r}"
    if findings.uncovered:
        silent = ", ".join(sorted(findings.uncovered))
        raise FleetError(
            Code.UNREACHABLE,
            f"{missing} on the hosts that answered; {silent} did not",
            "Try again later.",
        )
    raise FleetError(Code.NOT_FOUND, missing, f"{hint} `orca-fleet history` lists the conversations.")


async def _gather(
    catalog: Catalog,
    only: str,
    answer_type: type[_Answer],
    ask: Callable[[Host, Session], Awaitable[_Answer]],
) -> _Answer:
    """Merges the hosts' answers, with the host's name on every item and its times on our clock."""
    await catalog.hosts.wake()
    hosts = catalog.hosts.one_or_all(only)
    replies = await ask_all(hosts, ask, dial=True, seconds=_ANSWER_SECONDS, fatal=CALLERS_MISTAKES)
    merged = answer_type(uncovered=replies.uncovered)
    for host, answer in replies.answers.items():
        answer.ClearField("uncovered")
        answer.notices[:] = [f"{host.name}: {each}" for each in answer.notices]
        lists = [items for field, items in answer.ListFields() if field.message_type]
        for item in itertools.chain.from_iterable(lists):
            item.host = host.name
            if isinstance(item, api.Found | api.Quota):
                item.at = host.clock.ours(item.at, time.time())
        merged.MergeFrom(answer)
    return merged
