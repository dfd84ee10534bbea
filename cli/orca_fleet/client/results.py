"""The client's calls that look at the work that jobs have done."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator
from dataclasses import replace
from typing import TYPE_CHECKING, cast

from orca_fleet.client import convert
from orca_fleet.client.models.jobs import Job
from orca_fleet.client.models.results import Comparison, Diff, FileChange
from orca_fleet.client.pull_merge import HomeCalls
from orca_fleet.client.text import PlainText
from orca_fleet.client.worktrees import reference
from orca_proto.errors import Code, FleetError
from orca_proto.v1 import code_pb2 as api
from orca_proto.v1.code_pb2_grpc import ResultsStub

if TYPE_CHECKING:
    from orca_fleet.client.fleet import AsyncFleet

# Of a check's output: enough for a test runner's summary.
_CHECK_LINES = 20
_CHECK_BYTES = 8 << 10


def _seconds(job: Job) -> float | None:
    """Both times are the host's."""
    end = job.state_since if job.agent and job.state == "done" else job.exited_at
    return max(0, (end - job.started_at).total_seconds()) if end and job.started_at else None


class ResultCalls(HomeCalls):
    async def diff(self, job: str, *, stat: bool = False, host: str | None = None) -> Diff:
        """From the job's base to its working tree, untracked files included. `stat` leaves the patch out."""
        parts = [part async for part in self.diff_in_parts(job, stat=stat, host=host)]
        return Diff(
            files=[file for part in parts for file in part.files],
            patch=b"".join(part.patch for part in parts),
        )

    async def diff_in_parts(self, job: str, *, stat: bool, host: str | None) -> AsyncGenerator[Diff, None]:
        request = api.DiffRequest(worktree=reference(await self._locate_one(job, host)), patch=not stat)
        async with self.connection.using():
            call = ResultsStub(self.connection.channel).Diff(request)
            try:
                async for part in call:
                    files = [
                        FileChange(
                            path=each.path,
                            added=convert.optional(each, "added"),
                            removed=convert.optional(each, "removed"),
                        )
                        for each in part.files
                    ]
                    yield Diff(files=files, patch=part.patch)
            finally:
                call.cancel()

    async def compare(
        self, *jobs: str, check: str | None = None, timeout: float | None = None
    ) -> list[Comparison]:
        """A row for each job. `check` runs in `sh` in every job's folder at once, for at most `timeout`."""
        if check is not None and not check.strip():
            raise FleetError(Code.BAD_INPUT, "the check is empty", 'Write it as --check "pytest -q".')
        found = await self.named(*jobs) if jobs else []
        return await asyncio.gather(*(self._compared(job, check, timeout) for job in found))

    async def _compared(self, job: Job, check: str | None, timeout: float | None) -> Comparison:
        row = Comparison(job=job, seconds=_seconds(job))
        try:
            if job.worktree or not check:
                files = (await self.diff(job.id, stat=True)).files
                added, removed = (
                    sum(each.added or 0 for each in files),
                    sum(each.removed or 0 for each in files),
                )
                row = replace(row, files=len(files), added=added, removed=removed)
            if check:
                await self._mark_check(job, ended=False)
                row = await self._checked(row, check, timeout)
                await self._mark_check(job, ended=True)
        except FleetError as error:
            return replace(row, error=error.message)
        return row

    async def _mark_check(self, job: Job, *, ended: bool) -> None:
        if job.worktree:
            request = api.CheckMark(worktree=reference(await self._locate_one(job.id, None)), ended=ended)
            await self._results(lambda stub: stub.MarkCheck(request))

    async def _checked(self, row: Comparison, check: str, timeout: float | None) -> Comparison:
        """A check is a job beside the other, so it has that one's variables and outlasts a lost link."""
        fleet = cast("AsyncFleet", self)
        job = await self.start_shell(row.job.id, ["sh", "-c", check], tty=False, size=None, request_id=None)
        try:
            try:
                async with asyncio.timeout(timeout):
                    await fleet.feed(job.id, b"")
                    (job,) = await fleet.wait(job.id, until=["exited"])
            except TimeoutError:
                (job,) = await self.stop(job.id)
                row = replace(row, error=f"the check was stopped after {timeout:g} s")
            plain, output = PlainText(), b""
            async for piece in fleet.logs(job.id, tail=_CHECK_LINES):
                output = (output + plain.feed(piece))[-_CHECK_BYTES:] if isinstance(piece, bytes) else output
        finally:
            with contextlib.suppress(FleetError):  # it then stays listed, for `rm`
                await self.remove(job.id, stop=True)
        return replace(
            row,
            check_exit_code=128 + job.signal if job.signal else job.exit_code,
            check_seconds=_seconds(job),
            check_output=output.decode(errors="replace"),
        )

    async def folder(self, job: str, host: str | None) -> tuple[str, str]:
        """The host and the path of a job's worktree, or else of its plain folder."""
        with contextlib.suppress(FleetError):
            if (found := await self.job(job)).cwd and not found.worktree:
                return found.host, str(found.cwd)
        entry = await self._locate_one(job, host)
        return entry.host, entry.worktree.path
