"""The client's calls about conversations, and about the accounts on a host that they belong to."""

import contextlib
import os
import time
from collections import defaultdict
from collections.abc import AsyncGenerator, Sequence
from dataclasses import dataclass
from typing import get_args

from orca_fleet.client import convert, job_spec
from orca_fleet.client.job_spec import Argument
from orca_fleet.client.models.conversations import Accounts, Block, Grouping, History, Spending, Usage
from orca_fleet.client.models.jobs import Job, Preference
from orca_fleet.client.part import Part, internal
from orca_fleet.client.reconnect import HostOutage
from orca_fleet.client.starting import StartCalls
from orca_proto import request_ids
from orca_proto.errors import Code, FleetError
from orca_proto.names import check_name, printable
from orca_proto.v1 import conversations_pb2 as api
from orca_proto.v1.run_pb2 import RunRequest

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


@dataclass
class ConversationCalls(Part):
    starting: StartCalls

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
        pages = self.transcript_pages(job, tail=tail, follow=follow, events=events, host=host)
        async with contextlib.aclosing(pages):
            async for blocks, earlier in pages:
                if earlier:
                    self._notice("earlier blocks are left out; --all has them")
                for block in blocks:
                    yield block

    @internal
    async def transcript_pages(
        self, job: str, *, tail: int | None, follow: bool, events: bool = False, host: str | None = None
    ) -> AsyncGenerator[tuple[list[Block], bool], None]:
        """The blocks as they come, and whether earlier ones are left out."""
        if tail is not None and not 0 <= tail <= _UINT32_MAX:
            raise FleetError(Code.BAD_INPUT, f"{tail} is not a valid number of blocks", "Change --tail.")
        request = api.TranscriptRequest(job=job, host=host or "", tail=tail, follow=follow, journal=events)
        outage = HostOutage(self._notice, follow=follow, patient=True)
        read = self.connection.conversations.ReadTranscript
        async with self.connection.follow(read, request, outage.recover) as pages:
            async for page in pages:
                outage.note_answer()
                request.job = page.job or request.job
                if page.HasField("cursor"):
                    request.cursor.CopyFrom(page.cursor)
                yield list(map(convert.block, page.blocks)), page.earlier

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
        answer = await self.connection.conversations.Search(request)
        found = list(map(convert.conversation, answer.found))
        return History(conversations=found, uncovered=self._uncovered(answer))

    async def usage(
        self,
        *,
        by: Grouping = "agent",
        host: str | None = None,
        since: float | None = None,
        utc_offset: int | None = None,
    ) -> Usage:
        """What all conversations on the hosts have used: ever, or in the last `since` seconds.

        Days are this machine's, or those of the zone that is `utc_offset` seconds ahead of UTC.
        """
        if by not in get_args(Grouping):
            raise FleetError(
                Code.BAD_INPUT, f"usage is not counted by {by!r}", "Use host, agent, job or day."
            )
        request = api.UsageRequest(
            host=host or "",
            within=since or 0,
            by_day=by == "day",
            utc_offset=time.localtime().tm_gmtoff if utc_offset is None else utc_offset,
            rows=self.connection.agents_file.rows(),
        )
        answer = await self.connection.conversations.CountUsage(request)
        groups = defaultdict(list)
        for each in answer.spent:
            groups[getattr(each, by)].append(each)
        return Usage(
            by=by,
            usage=[_spending(key, spent) for key, spent in sorted(groups.items())],
            quotas=list(map(convert.quota, answer.quotas)),
            uncovered=self._uncovered(answer),
            left_out=list(map(printable, answer.notices)),
            complete=not (answer.uncovered or answer.notices),
        )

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
            prefer=None if prefer is None else job_spec.mode(prefer),
            rows=self.connection.agents_file.rows(),
            folder=os.fsencode(cwd or b""),
        )
        return self._jobs_in(await self.connection.conversations.Resume(request))[0]

    async def resume_all(self, *, host: str | None = None) -> list[Job]:
        """Brings back all that a reboot has left waiting: agents, commands with `restart`, and tasks."""
        return self._jobs_in(
            await self.connection.conversations.ResumeAll(api.ResumeAllRequest(host=host or ""))
        )

    async def restart(self, job: str, *, request_id: str | None = None) -> Job:
        """Stops a job if it runs, and starts it again in the same folder. An agent keeps its conversation."""
        request = api.ResumeRequest(request_id=request_id or request_ids.generate(), job=job, restart=True)
        return self._jobs_in(await self.connection.conversations.Resume(request))[0]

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
            rows=self.connection.agents_file.rows(),
        )
        answer = await self.connection.with_progress(self.connection.conversations.Move, request)
        return self._jobs_in(answer.listing)[0]

    async def accounts(self, *, agent: str | None = None, host: str | None = None) -> Accounts:
        answer = await self._accounts(agent, host)
        found = list(map(convert.account, answer.accounts))
        return Accounts(accounts=found, uncovered=self._uncovered(answer))

    async def add_account(
        self,
        name: str,
        *,
        agent: str,
        host: str,
        size: tuple[int, int] | None = None,
        request_id: str | None = None,
    ) -> Job:
        """Makes the account, and returns the job whose terminal has its sign-in."""
        request_id = request_id or request_ids.generate()
        await self._change_account(api.ACCOUNT_CHANGE_ADD, name, agent, host, request_id)
        answer = await self._accounts(agent, host)
        if entry := next((each for each in answer.accounts if each.name == name), None):
            env = {entry.variable: entry.folder} if entry.folder else {}
            wanted = job_spec.command(entry.sign_in, env, tty=True, size=size)
            wanted.shell, wanted.folder = True, os.fsencode(entry.folder or "~")
            request = RunRequest(request_id=request_ids.derive(request_id), host=host, intent=wanted)
            return (await self.starting.start_request(request))[0]
        if not answer.uncovered:
            raise FleetError(Code.NOT_FOUND, f"this request made {name}, which has since been removed")
        raise FleetError(
            Code.UNREACHABLE, f"{host} made the account, and then did not answer", "Add it again."
        )

    async def use_account(self, name: str, *, agent: str, host: str, request_id: str | None = None) -> None:
        """New jobs get this account. Existing jobs keep theirs."""
        await self._change_account(api.ACCOUNT_CHANGE_USE, name, agent, host, request_id)

    async def remove_account(
        self, name: str, *, agent: str, host: str, force: bool = False, request_id: str | None = None
    ) -> None:
        """Deletes the account's credentials from the host, and with `force` its conversations too."""
        await self._change_account(api.ACCOUNT_CHANGE_REMOVE, name, agent, host, request_id, force=force)

    async def _accounts(self, agent: str | None, host: str | None) -> api.AccountListing:
        rows = self.connection.agents_file.rows()
        request = api.AccountRequest(agent=agent or "", host=host or "", rows=rows)
        return await self.connection.conversations.ListAccounts(request)

    async def _change_account(
        self,
        change: api.AccountChange.ValueType,
        name: str,
        agent: str,
        host: str,
        request_id: str | None,
        *,
        force: bool = False,
    ) -> None:
        request = api.AccountRequest(
            request_id=request_id or request_ids.generate(),
            name=check_name(name, "account"),
            agent=agent,
            host=host,
            rows=self.connection.agents_file.rows(),
            change=change,
            force=force,
        )
        await self.connection.conversations.ChangeAccount(request)

    def _uncovered(self, answer: api.Findings | api.UsageReport | api.AccountListing) -> list[str]:
        """Also passes on the answer's notices, and why each host could not be asked."""
        self.connection.notices(answer.notices)
        self.connection.note_uncovered(answer.uncovered)
        return sorted(answer.uncovered)
