"""The client's calls that look at the work that jobs have done."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Iterable, Sequence
from dataclasses import dataclass, replace

from orca_fleet.client import convert
from orca_fleet.client.jobs import JobCalls
from orca_fleet.client.listing import ListCalls, locate_one, reference
from orca_fleet.client.models.jobs import Job
from orca_fleet.client.models.results import Comparison, Diff
from orca_fleet.client.part import Part, internal
from orca_fleet.client.starting import StartCalls
from orca_fleet.client.text import PlainText
from orca_machine.git.run import some
from orca_proto.errors import Code, FleetError
from orca_proto.loss_kinds import LossKind
from orca_proto.names import as_bytes
from orca_proto.v1 import code_pb2 as api

# How much of a check's output is kept: enough for a test runner's summary.
_CHECK_LINES = 20
_CHECK_BYTES = 8 << 10


def _seconds(job: Job) -> float | None:
    """From its start to its exit, or to the end of its last turn."""
    end = job.state_since if job.agent and job.state == "done" else job.exited_at
    return max(0, (end - job.started_at).total_seconds()) if end and job.started_at else None


def not_in_a_diff(staying: Iterable[api.Loss]) -> str:
    """The work that no commit holds. Nobody looks for ignored files in a diff."""
    lacking = (each for each in staying if each.kind != LossKind.IGNORED)
    return "; ".join(f"{each.kind} ({some(each.names, each.count)})" for each in lacking)


@dataclass
class ResultCalls(Part):
    listing: ListCalls
    jobs: JobCalls
    starting: StartCalls

    async def diff(
        self,
        job: str,
        other: str | None = None,
        *,
        stat: bool = False,
        paths: Sequence[str] = (),
        since_review: bool = False,
        host: str | None = None,
    ) -> Diff:
        """The changes since the job's base, untracked files included, or from its files to those of `other`.

        `stat` leaves the patch out. `paths` are git's pathspecs, from the top of the repository.
        """
        stream = self.diff_in_parts(job, other, stat=stat, paths=paths, since_review=since_review, host=host)
        parts = [part async for part in stream]
        return Diff(
            files=[file for part in parts for file in part.files],
            patch=b"".join(part.patch for part in parts),
        )

    @internal
    async def diff_in_parts(
        self,
        job: str,
        other: str | None = None,
        *,
        stat: bool,
        paths: Sequence[str] = (),
        since_review: bool = False,
        host: str | None,
    ) -> AsyncGenerator[Diff, None]:
        if isinstance(paths, str) or not all(paths):
            raise FleetError(Code.BAD_INPUT, "`paths` is a list, and no path is empty")
        if outside := [each for each in paths if f"{each}/".startswith(("/", "../"))]:
            raise FleetError(Code.BAD_INPUT, f"{outside[0]} is not in the repository")
        if other is not None and since_review:
            raise FleetError(Code.BAD_INPUT, "--since-review is for one job", "Leave the other out.")
        entry = await locate_one(self.connection, job, host)
        request = api.DiffRequest(worktree=reference(entry), patch=not stat, paths=map(as_bytes, paths))
        if other is not None:
            try:
                request.other.CopyFrom(reference(await locate_one(self.connection, other)))
            except FleetError as error:
                raise FleetError(error.code, error.message, f"{error.hint} A path goes after --.") from None
        elif since_review:
            request.since = api.START_REVIEW
        async with self.connection.stream(self.connection.results.Diff, request) as parts:
            async for part in parts:
                if missing := not_in_a_diff(part.staying):
                    self.connection.notice(f"the diff of {job} lacks {missing}")
                yield convert.diff(part)

    async def compare(
        self, *jobs: str, check: str | None = None, timeout: float | None = None
    ) -> list[Comparison]:
        """A row for each job. `check` runs in `sh` in every job's folder at once, for at most `timeout`."""
        if check is not None and not check.strip():
            raise FleetError(Code.BAD_INPUT, "the check is empty", 'Write it as --check "pytest -q".')
        found = await self.listing.named(*jobs) if jobs else []
        return await asyncio.gather(*(self._compare_one(job, check, timeout) for job in found))

    async def _compare_one(self, job: Job, check: str | None, timeout: float | None) -> Comparison:
        row = Comparison(job=job, seconds=_seconds(job))
        try:
            if job.worktree or not check:
                files = (await self.diff(job.id, stat=True)).files
                added = sum(each.added or 0 for each in files)
                removed = sum(each.removed or 0 for each in files)
                row = replace(row, files=len(files), added=added, removed=removed)
            if check:
                await self._mark_check(job, ended=False)
                row = await self._run_check(row, check, timeout)
                await self._mark_check(job, ended=True)
        except FleetError as error:
            return replace(row, error=error.message)
        return row

    async def _mark_check(self, job: Job, *, ended: bool) -> None:
        if job.worktree:
            entry = await locate_one(self.connection, job.id)
            await self.connection.results.MarkCheck(api.CheckMark(worktree=reference(entry), ended=ended))

    async def _run_check(self, row: Comparison, check: str, timeout: float | None) -> Comparison:
        """A check runs as a job of its own, with the other job's variables, and so outlasts a lost link."""
        job = await self.starting.start_shell(row.job.id, ["sh", "-c", check])
        try:
            try:
                async with asyncio.timeout(timeout):
                    await self.jobs.feed(job.id, b"")
                    (job,) = await self.jobs.wait(job.id, until=["exited"])
            except TimeoutError:
                (job,) = await self.jobs.stop(job.id)
                row = replace(row, error=f"the check was stopped after {timeout:g} s")
            plain, output = PlainText(), b""
            async for piece in self.jobs.logs(job.id, tail=_CHECK_LINES):
                if isinstance(piece, bytes):
                    output = (output + plain.feed(piece))[-_CHECK_BYTES:]
        finally:
            with contextlib.suppress(FleetError):  # it then stays listed, for `rm`
                await self.jobs.remove(job.id, stop=True)
        return replace(
            row,
            check_exit_code=128 + job.signal if job.signal else job.exit_code,
            check_seconds=_seconds(job),
            check_output=output.decode(errors="replace"),
        )

    @internal
    async def folder(self, job: str, host: str | None) -> tuple[str, str]:
        """The host and the path of a job's worktree, or else of its plain folder."""
        with contextlib.suppress(FleetError):
            if (found := await self.listing.job(job)).cwd and not found.worktree:
                return found.host, str(found.cwd)
        entry = await locate_one(self.connection, job, host)
        return entry.host, entry.worktree.path
