"""Finding the transcript that a reader asks for, and following it."""

import asyncio
import functools
from collections.abc import Callable
from dataclasses import dataclass

from orca_proto.errors import Code, FleetError
from orca_proto.v1.agents_pb2 import AgentRows
from orca_proto.v1.conversations_pb2 import TranscriptPage, TranscriptRequest
from orca_relay.agents import registry
from orca_relay.agents.events import BLOCKS, Kind, notice, on_wire
from orca_relay.agents.structured import journal
from orca_relay.agents.transcripts.store import DatabaseStore, JsonLinesStore
from orca_relay.conversations import lease as rules
from orca_relay.conversations.index import Login
from orca_relay.conversations.lease_monitor import LeaseMonitor
from orca_relay.conversations.logins import Logins
from orca_relay.conversations.transcript import Transcript
from orca_relay.jobs.job import Job
from orca_relay.link.links import Call

# How often a followed file is polled, and how often one that does not exist yet is searched for.
_POLL_SECONDS, _SEARCH_SECONDS = 0.2, 1.0

NextPage = Callable[[], TranscriptPage]


def missing(conversation: str, agent: str) -> FleetError:
    return FleetError(
        Code.NOT_FOUND,
        f"{agent} has no file of the conversation {conversation} here",
        "It may have been deleted or moved. `orca-fleet history` lists those that there are.",
    )


async def _send_notice(call: Call, text: str) -> None:
    await call.write_bulk(TranscriptPage(blocks=[on_wire(notice(text))]))


def _pages_of(transcript: Transcript, login: Login, conversation: str) -> NextPage | None:
    store = login.transcripts
    if not (source := store.find(conversation)):
        return None
    if isinstance(store, JsonLinesStore):
        return functools.partial(transcript.of_file, source.path, store.read_line)
    assert isinstance(store, DatabaseStore)
    return functools.partial(transcript.of_database, store, source)


@dataclass
class Reading:
    request: TranscriptRequest
    job: Job | None
    monitor: LeaseMonitor
    logins: Logins
    # The conversation of the file being read. None for a journal, which has all of its job's.
    _conversation: str | None = None

    async def send(self, call: Call) -> None:
        """The first page goes at once, even if it is empty."""
        request, job, first = self.request, self.job, True
        transcript = Transcript(
            request.cursor if request.HasField("cursor") else None,
            request.tail if request.HasField("tail") else None,
            set(Kind) - journal.INTERNAL_KINDS if request.journal else BLOCKS,
        )
        next_page: NextPage | None = None
        try:
            while True:
                is_last = not request.follow or bool(job and (job.exited or job.removed))
                if next_page and transcript.at_end and self._conversation not in (None, self._current()):
                    transcript.close()
                    transcript, next_page = Transcript(None, None), None
                    await _send_notice(call, f"it has gone on to the conversation {self._current()}")
                next_page = next_page or await self._locate(transcript, required=first)
                try:
                    page = await asyncio.to_thread(next_page) if next_page else TranscriptPage()
                except FileNotFoundError:  # it is being rotated, or has gone
                    page, next_page = TranscriptPage(), None
                except OSError as error:
                    raise FleetError(Code.FAILED, f"the transcript cannot be read: {error}") from None
                if first or page.blocks:
                    await call.write_bulk(page)
                first = False
                if not next_page or transcript.at_end:
                    if is_last:
                        break
                    await asyncio.sleep(_POLL_SECONDS if next_page else _SEARCH_SECONDS)
        finally:
            transcript.close()
        if transcript.unfinished:
            await _send_notice(call, "its file ends in the middle of a line")

    def _current(self) -> str:
        return self.job.record.status.conversation if self.job else self.request.conversation.conversation

    async def _locate(self, transcript: Transcript, *, required: bool) -> NextPage | None:
        job, found = self.job, self.request.conversation
        if job:
            lease = self.monitor.leases.of_job(job)
            rules.check_here(lease)
            agent = self.monitor.status(job).agent or registry.resolve(lease.agent, AgentRows())
            account, sandbox_id = lease.account, lease.sandbox
            required = required and lease.used and bool(lease.conversation)
        else:
            agent, account = registry.resolve(found.agent, AgentRows()), found.account
            sandbox_id = await self.logins.sandbox_of(found)
        login = await self.logins.of(agent, account, sandbox_id)
        if job and job.record.structured and (self.request.journal or not login):
            read = journal.read if self.request.journal else journal.read_blocks
            return functools.partial(transcript.of_file, job.folder / journal.FILE, read)
        if self.request.journal:
            raise FleetError(Code.BAD_INPUT, "only a structured job has a journal", "Leave --events out.")
        if not login:
            raise FleetError(
                Code.FAILED, f"the files of {agent.id} cannot be read", "`orca-fleet logs` has its output."
            )
        self._conversation = self._current()
        pages = await asyncio.to_thread(_pages_of, transcript, login, self._conversation)
        if required and not pages:
            raise missing(self._conversation, agent.id)
        return pages
