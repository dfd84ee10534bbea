"""The client's calls about conversations and accounts."""

import asyncio
import os
import time
from collections import defaultdict
from collections.abc import AsyncGenerator, Sequence
from typing import get_args

from orca_fleet.client import convert, job_spec
from orca_fleet.client.job_spec import Argument
from orca_fleet.client.models.conversations import (
    Account,
    Accounts,
    Block,
    Conversation,
    Grouping,
    History,
    Quota,
    Spending,
    Usage,
)
from orca_fleet.client.models.jobs import Job, Preference
from orca_fleet.client.starting import StartCalls
from orca_proto import request_ids
from orca_proto.errors import NO_ANSWER, Code, FleetError
from orca_proto.names import check_name, printable
from orca_proto.v1 import conversations_pb2 as api
from orca_proto.v1.conversations_pb2_grpc import ConversationsStub
from orca_proto.v1.run_pb2 import RunRequest

# Between tries for a host that is down.
_RETRY_SECONDS = 2.0
# Each word is a search of its own on every host.
_MOST_WORDS, _QUERY_LIMIT = 32, 2000
# What the wire can carry.
_MOST = (1 << 32) - 1


def _block(wire: api.Block) -> Block:
    return Block(
        type=wire.kind,
        role=wire.role or None,
        text=wire.text,
        tool=wire.tool or None,
        key=wire.key or None,
        failed=wire.failed,
        partial=wire.partial,
        options=list(wire.options),
        at=convert.time(wire.at),
    )


def _conversation(wire: api.Found) -> Conversation:
    return Conversation(
        id=wire.conversation,
        host=wire.host,
        agent=wire.agent,
        account=wire.account,
        cwd=wire.folder or None,
        title=wire.title,
        excerpt=wire.excerpt or None,
        updated_at=convert.time(wire.at),
        job=wire.job or None,
        damaged_lines=wire.damaged,
    )


def _unpriced(wire: api.Spent) -> int:
    if wire.HasField("unpriced") or wire.cost:
        return wire.unpriced
    return wire.input + wire.output + wire.cache_read + wire.cache_write


def _spending(key: str, rows: Sequence[api.Spent]) -> Spending:
    costs = [each.cost for each in rows if each.HasField("cost")]
    unpriced = sum(map(_unpriced, rows))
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


def _quota(wire: api.Quota) -> Quota:
    return Quota(
        host=wire.host,
        agent=wire.agent,
        account=wire.account,
        window=wire.name,
        remaining=round(max(0.0, 1 - wire.used), 4) if wire.HasField("used") else None,
        resets_at=convert.time(wire.resets_at),
        reported_at=convert.time(wire.at),
    )


class ConversationCalls(StartCalls):
    async def transcript(
        self,
        job: str,
        *,
        tail: int | None = None,
        follow: bool = False,
        events: bool = False,
        host: str | None = None,
    ) -> AsyncGenerator[Block, None]:
        """The conversation of a job, or one by its id. `follow` lasts until the job exits, through outages.

        With `events` it is all that a structured job's journal has: turns, questions and answers too.
        """
        if tail is not None and not 0 <= tail <= _MOST:
            raise FleetError(Code.BAD_INPUT, f"{tail} is no number of blocks", "Change --tail.")
        request = api.TranscriptRequest(job=job, host=host or "", tail=tail, follow=follow, journal=events)
        answered = down = False
        while True:
            try:
                async with self.connection.using():
                    pages = ConversationsStub(self.connection.channel).ReadTranscript(request)
                    try:
                        async for page in pages:
                            answered, down = True, False
                            request.job = page.job or request.job
                            if page.HasField("cursor"):
                                request.cursor.CopyFrom(page.cursor)
                            if page.earlier:
                                self._notice("earlier blocks are left out; --all has them")
                            for block in page.blocks:
                                yield _block(block)
                    finally:
                        pages.cancel()
                return
            except FleetError as error:
                if error.code not in NO_ANSWER or not (follow or answered):
                    raise
                if not down:
                    self._notice(f"{error.message}; waiting for it")
                answered, down = False, True
                await asyncio.sleep(_RETRY_SECONDS)

    async def history(
        self, query: str = "", *, host: str | None = None, agent: str | None = None, limit: int = 20
    ) -> History:
        """The newest conversations on every host that have all the words and "phrases" of the query."""
        if len(query) > _QUERY_LIMIT or len(query.split()) > _MOST_WORDS:
            fault = f"a query has at most {_MOST_WORDS} words and {_QUERY_LIMIT} characters"
            raise FleetError(Code.BAD_INPUT, fault, "Shorten it.")
        request = api.SearchRequest(
            query=query, host=host or "", agent=agent or "", limit=min(max(limit, 0), _MOST)
        )
        answer = await self.connection.ask(lambda channel: ConversationsStub(channel).Search(request))
        return History(
            conversations=list(map(_conversation, answer.found)), uncovered=self._uncovered(answer)
        )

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
            rows=self._own_rows(),
        )
        answer = await self.connection.ask(lambda channel: ConversationsStub(channel).CountUsage(request))
        groups = defaultdict(list)
        for each in answer.spent:
            groups[getattr(each, by)].append(each)
        rows = [_spending(key, spent) for key, spent in sorted(groups.items())]
        return Usage(
            by=by,
            usage=rows,
            quotas=list(map(_quota, answer.quotas)),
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
        """Goes on with the conversation of an exited job, or with one by its id, in a new job.

        With `fork` that gets a copy, and the first may still run. `force` takes it back from a move that
        its target has never answered for.
        """
        request = api.ResumeRequest(
            request_id=request_id or request_ids.generate(),
            job=job,
            host=host or "",
            fork=fork,
            name=name or "",
            force=force,
            prefer=None if prefer is None else self._mode(prefer),
            rows=self._own_rows(),
            folder=os.fsencode(cwd or b""),
        )
        return self._jobs(
            await self.connection.ask(lambda channel: ConversationsStub(channel).Resume(request))
        )[0]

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

        With `cwd` it goes on in that folder there, and its files stay. If it fails, it goes on where it was.
        """
        request = api.MoveRequest(
            request_id=request_id or request_ids.generate(),
            job=job,
            host=host,
            folder=os.fsencode(cwd or b""),
            account=account or "",
            rows=self._own_rows(),
        )
        answer = await self._reported(lambda _: ConversationsStub(self.connection.channel).Move(request))
        return self._jobs(answer.listing)[0]

    async def accounts(self, *, agent: str | None = None, host: str | None = None) -> Accounts:
        answer = await self._accounts(agent, host)
        found = [
            Account(
                host=each.host,
                agent=each.agent,
                name=each.name,
                current=each.current,
                path=each.folder or None,
                jobs=list(each.jobs),
            )
            for each in answer.accounts
        ]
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
        """Makes the account, and returns the job in whose terminal a person signs it in."""
        request_id = request_id or request_ids.generate()
        await self._change_account(api.ACCOUNT_CHANGE_ADD, name, agent, host, request_id)
        answer = await self._accounts(agent, host)
        for entry in (each for each in answer.accounts if each.name == name):
            env = {entry.variable: entry.folder} if entry.folder else {}
            wanted = job_spec.command(entry.sign_in, env, tty=True, size=size)
            wanted.shell, wanted.folder = True, os.fsencode(entry.folder or "~")
            return await self._start(
                RunRequest(request_id=request_ids.derive(request_id), host=host, intent=wanted)
            )
        if not answer.uncovered:
            raise FleetError(Code.NOT_FOUND, f"this request made {name}, which has since been removed")
        raise FleetError(
            Code.UNREACHABLE, f"{host} made the account, and then did not answer", "Add it again."
        )

    async def use_account(self, name: str, *, agent: str, host: str, request_id: str | None = None) -> None:
        """New jobs get this account. Those that exist keep theirs."""
        await self._change_account(api.ACCOUNT_CHANGE_USE, name, agent, host, request_id)

    async def remove_account(
        self, name: str, *, agent: str, host: str, force: bool = False, request_id: str | None = None
    ) -> None:
        """Deletes its credentials from the host. With `force`, its conversations too."""
        await self._change_account(api.ACCOUNT_CHANGE_REMOVE, name, agent, host, request_id, force=force)

    async def _accounts(self, agent: str | None, host: str | None) -> api.AccountListing:
        request = api.AccountRequest(agent=agent or "", host=host or "", rows=self._own_rows())
        return await self.connection.ask(lambda channel: ConversationsStub(channel).ListAccounts(request))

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
            rows=self._own_rows(),
            change=change,
            force=force,
        )
        await self.connection.ask(lambda channel: ConversationsStub(channel).ChangeAccount(request))

    def _uncovered(self, answer: api.Findings | api.UsageReport | api.AccountListing) -> list[str]:
        for text in (
            *answer.notices,
            *(f"{name} is not covered: {why}" for name, why in sorted(answer.uncovered.items())),
        ):
            self._notice(text)
        return sorted(answer.uncovered)
