"""The client's calls about conversations: reading, searching, counting, resuming and moving them."""

import os
import time
from collections import defaultdict
from collections.abc import AsyncGenerator, Sequence
from typing import get_args

from orca_fleet.client import agent_spec, convert
from orca_fleet.client.agent_spec import AgentsFile
from orca_fleet.client.connection import Connection
from orca_fleet.client.job_spec import Argument
from orca_fleet.client.models.conversations import Block, Grouping, History, Spending, Usage
from orca_fleet.client.models.jobs import Job, Preference
from orca_fleet.client.public import public
from orca_fleet.client.reconnect import HostOutage
from orca_fleet.client.service import Service, jobs_in
from orca_proto import request_ids
from orca_proto.errors import Code, FleetError
from orca_proto.names import printable
from orca_proto.v1 import conversations_pb2 as api
from orca_proto.v1.conversations_pb2_grpc import ConversationsStub

# Each word is a search of its own on every host.
_MOST_WORDS, _QUERY_LIMIT = 32, 2000
_UINT32_MAX = (1 << 32) - 1


def _spending(key: str, rows: Sequence[api.Spent]) -> Spending:
    costs = [each.cost for each in rows if each.HasField("cost")]
    unpriced = sum(each.unpriced for each in rows)
    return Spending(
        key=key or None,
        messages=sum(each.messages for each in rows),
        input_tokens=sum(each.input for each in rows),
        output_tokens=sum(each.output for each in rows),
        cache_read_tokens=sum(each.cache_read for each in rows),
        cache_write_tokens=sum(each.cache_write for each in rows),
        cost_usd=round(sum(costs), 6) if costs else None,
        unpriced_tokens=unpriced,
        cost_complete=not unpriced,
    )


def uncovered_hosts(
    answer: api.Findings | api.UsageReport | api.AccountListing, connection: Connection
) -> list[str]:
    """Also passes on the answer's notices, and why each host could not be asked."""
    connection.notices(answer.notices)
    connection.note_uncovered(answer.uncovered)
    return sorted(answer.uncovered)


class ConversationCalls:
    def __init__(self, connection: Connection, agents_file: AgentsFile) -> None:
        self._connection = connection
        self._service = Service(connection, ConversationsStub)
        self._agents_file = agents_file

    @public
    async def transcript(
        self,
        job: str,
        *,
        tail: int | None = None,
        follow: bool = False,
        events: bool = False,
        host: str | None = None,
    ) -> AsyncGenerator[Block, None]:
        """A job's conversation, or one given by id. `follow` lasts through outages until the job exits.

        With `events` it yields a structured job's whole journal, including turns, questions and answers.
        """
        if tail is not None and not 0 <= tail <= _UINT32_MAX:
            raise FleetError(Code.BAD_INPUT, f"{tail} is not a valid number of blocks", "Change --tail.")
        request = api.TranscriptRequest(job=job, host=host or "", tail=tail, follow=follow, journal=events)
        outage = HostOutage(self._connection.notice, follow=follow)
        async with self._service.follow(lambda stub: stub.ReadTranscript(request), outage.recover) as pages:
            async for page in pages:
                outage.note_answer()
                request.job = page.job or request.job
                if page.HasField("cursor"):
                    request.cursor.CopyFrom(page.cursor)
                if page.earlier:
                    self._connection.notice("earlier blocks are left out; --all has them")
                for block in page.blocks:
                    yield convert.block(block)

    @public
    async def history(
        self, query: str = "", *, host: str | None = None, agent: str | None = None, limit: int = 20
    ) -> History:
        """The newest conversations on every host that have all the words and "phrases" of the query."""
        if len(query) > _QUERY_LIMIT or len(query.split()) > _MOST_WORDS:
            fault = f"a query has at most {_MOST_WORDS} words and {_QUERY_LIMIT} characters"
            raise FleetError(Code.BAD_INPUT, fault, "Shorten it.")
        request = api.SearchRequest(
            query=query, host=host or "", agent=agent or "", limit=min(max(limit, 0), _UINT32_MAX)
        )
        answer = await self._service.call(lambda stub: stub.Search(request))
        return History(
            conversations=list(map(convert.conversation, answer.found)),
            uncovered=uncovered_hosts(answer, self._connection),
        )

    @public
    async def usage(
        self, *, by: Grouping = "agent", host: str | None = None, since: float | None = None
    ) -> Usage:
        """What all conversations on the hosts have used: ever, or in the last `since` seconds."""
        if by not in get_args(Grouping):
            raise FleetError(
                Code.BAD_INPUT, f"usage is not counted by {by!r}", "Use host, agent, job or day."
            )
        request = api.UsageRequest(
            host=host or "",
            within=since or 0,
            by_day=by == "day",
            utc_offset=time.localtime().tm_gmtoff,
            rows=self._agents_file.rows(),
        )
        answer = await self._service.call(lambda stub: stub.CountUsage(request))
        groups = defaultdict(list)
        for each in answer.spent:
            groups[getattr(each, by)].append(each)
        rows = [_spending(key, spent) for key, spent in sorted(groups.items())]
        return Usage(
            by=by,
            usage=rows,
            quotas=list(map(convert.quota, answer.quotas)),
            uncovered=uncovered_hosts(answer, self._connection),
            left_out=list(map(printable, answer.notices)),
            complete=not (answer.uncovered or answer.notices),
        )

    @public
    async def resume(
        self,
        job: str,
        *,
        fork: bool = False,
        name: str | None = None,
        host: str | None = None,
        cwd: Argument | None = None,
        prefer: Preference | None = None,
        force: bool = False,
        request_id: str | None = None,
    ) -> Job:
        """Continues an exited job's conversation, or one given by id, in a new job.

        With `fork` the new job gets a copy, so the first may still be running. `force` takes the
        conversation back from a move whose target host never answered.
        """
        request = api.ResumeRequest(
            request_id=request_id or request_ids.generate(),
            job=job,
            host=host or "",
            fork=fork,
            name=name or "",
            force=force,
            prefer=None if prefer is None else agent_spec.mode(prefer),
            rows=self._agents_file.rows(),
            folder=os.fsencode(cwd or b""),
        )
        return (await self._service.change_jobs(lambda stub: stub.Resume(request)))[0]

    @public
    async def move(
        self,
        job: str,
        host: str,
        *,
        cwd: Argument | None = None,
        account: str | None = None,
        request_id: str | None = None,
    ) -> Job:
        """Stops an agent, and starts it on `host` with its worktree and its conversation.

        With `cwd` it continues in that folder, and no files move. If the move fails, it resumes where it was.
        """
        request = api.MoveRequest(
            request_id=request_id or request_ids.generate(),
            job=job,
            host=host,
            folder=os.fsencode(cwd or b""),
            account=account or "",
            rows=self._agents_file.rows(),
        )
        answer = await self._service.with_progress(lambda stub: stub.Move(request))
        return jobs_in(answer.listing, self._connection)[0]
