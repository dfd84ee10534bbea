"""Searching a job's output for a user's regular expression.

A search can take for ever, and Python's cannot be cancelled, not even in a thread. So it runs in a process
of its own, which a time-out ends.
"""

import asyncio
import contextlib
import marshal
import os
import re
import sys
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Sequence

from orca_fleet.client import match_program
from orca_fleet.client.models.jobs import Gap, Job
from orca_fleet.client.text import PlainText
from orca_machine import programs
from orca_proto.errors import Code, FleetError

_Logs = Callable[..., AsyncGenerator[bytes | Gap, None]]

# A longer line is searched in parts that overlap by the window, as it would otherwise fill the memory.
LINE_BYTES = 16 << 20
# Until a line has ended, each new piece is searched with only this much of the text before it. Searching
# the whole line each time would be quadratic.
_WINDOW_BYTES = 64 << 10
# A leading `.*` is dropped: it does not change whether a line matches, and makes the search quadratic.
_LEADING_ANYTHING = re.compile(r"\A(\(\?[aimsu]+\))?\.\*\??(?![?+])")


def check(pattern: str) -> None:
    try:
        re.compile(pattern, re.MULTILINE)
    except (re.error, OverflowError, RecursionError) as error:
        raise FleetError(
            Code.BAD_INPUT, f"{pattern!r} is not a regular expression: {error}", "Use Python's syntax."
        ) from None


class Matcher:
    def __init__(self, program: programs.Program) -> None:
        self._program = program
        self._turn = asyncio.Lock()

    async def finds(self, text: bytes, *, is_cut: bool) -> bool:
        """`is_cut` says that the text starts in the middle of a line, so `^` does not match there."""
        async with self._turn:
            self._program.stdin.write(marshal.dumps((text, int(is_cut))))
            if answer := await self._program.stdout.read(1):
                return answer == b"y"
        errors = await self._program.stderr.read()
        ended = programs.Finished(await self._program.wait(), b"", errors)
        raise FleetError(Code.FAILED, f"the search failed: {ended.complaint}", "Try a simpler expression.")


@contextlib.asynccontextmanager
async def matcher(pattern: str) -> AsyncIterator[Matcher]:
    argv = [sys.executable, "-IS", match_program.__file__, str(os.getpid())]
    async with programs.started(argv) as program:
        try:
            program.stdin.write(marshal.dumps(_LEADING_ANYTHING.sub(r"\1", pattern)))
            yield Matcher(program)
        finally:
            program.process.kill()


class LineSearch:
    """Searches one job's output. A line matches even before it ends, as a prompt may have no newline."""

    def __init__(self, matcher: Matcher) -> None:
        # Some line was over the limit.
        self.has_split = False
        self._matcher = matcher
        self._line = bytearray()
        self._is_cut = False

    async def feed(self, text: bytes) -> bool:
        if not text:
            return False
        head, newline, rest = text.partition(b"\n")
        is_long = len(self._line) > _WINDOW_BYTES
        recent = (bytes(self._line[-_WINDOW_BYTES:]) + text).removesuffix(b"\n")
        if await self._matcher.finds(recent, is_cut=is_long or self._is_cut):
            return True
        self._line += head
        if newline:
            found = await self.end_line()
            self._line += rest.rpartition(b"\n")[2]
            return found
        if len(self._line) > LINE_BYTES:
            found = await self._search_whole()
            del self._line[:-_WINDOW_BYTES]
            self._is_cut = self.has_split = True
            return found
        return False

    async def end_line(self) -> bool:
        """Call it at the end of a line or of the output, and at a gap."""
        found = await self._search_whole()
        self._line, self._is_cut = bytearray(), False
        return found

    async def _search_whole(self) -> bool:
        """A long line has so far been seen only through the window."""
        if len(self._line) <= _WINDOW_BYTES:
            return False
        return await self._matcher.finds(bytes(self._line), is_cut=self._is_cut)


async def wait_for_match(logs: _Logs, jobs: Sequence[Job], pattern: str, *, any_job: bool) -> None:
    async with matcher(pattern) as shared:
        searches = [asyncio.create_task(_search_log(logs, job, shared, pattern)) for job in jobs]
        try:
            for done, search in enumerate(asyncio.as_completed(searches), 1):
                missed = await search
                if missed and (not any_job or done == len(jobs)):
                    raise missed
                if any_job and not missed:
                    return
        finally:
            for task in searches:
                task.cancel()


async def _search_log(logs: _Logs, job: Job, matcher: Matcher, pattern: str) -> FleetError | None:
    """Returns the error if the job exits without a match."""
    plain, search = PlainText(), LineSearch(matcher)
    async with contextlib.aclosing(logs(job.id, follow=True)) as log:
        async for piece in log:
            if isinstance(piece, Gap):
                if await search.end_line():
                    return None
            elif await search.feed(plain.feed(piece)):
                return None
    if await search.end_line():
        return None
    split = f"A line of over {LINE_BYTES >> 20} MiB was searched in parts."
    return FleetError(
        Code.JOB_EXITED,
        f"{job.name} exited, and no line matched {pattern!r}",
        split if search.has_split else "",
    )
