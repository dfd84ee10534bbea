"""The methods for reading work, and commenting on it."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Annotated

import msgspec
from google.protobuf.message import DecodeError

from orca_fleet.client.listing import locate_one, reference
from orca_fleet.client.reviewing import UnderReview
from orca_fleet.views import file_diffs, rows
from orca_fleet.views.file_diffs import Blobs, FileRow, Hunks
from orca_fleet.web.methods.base import Call, method
from orca_proto.errors import Code, FleetError
from orca_proto.names import printable
from orca_proto.v1 import code_pb2 as api
from orca_proto.v1.pull_requests_pb2 import Remark

_Line = Annotated[int, msgspec.Meta(ge=0, lt=1 << 32)]


@dataclass(frozen=True)
class ChangeList:
    files: list[FileRow]
    # These count the files that are not listed too.
    count: int
    added: int
    removed: int
    has_review: bool
    # For `review`: the work as it is listed here. Empty between two jobs.
    mark: bytes
    notices: list[str]
    # Of the first file, which saves the page a round trip.
    first: Hunks | None


@method
async def changes(
    call: Call[None], subject: str, other: str | None = None, since_review: bool = False, first: bool = False
) -> ChangeList:
    """`subject` is a job, a task or a plan. With `other`, the diff is from its work to that one's."""
    connection = call.fleet.connection
    request = api.DiffRequest(worktree=reference(await locate_one(connection, subject)))
    if other:
        request.other.CopyFrom(reference(await locate_one(connection, other)))
    elif since_review:
        request.since = api.START_REVIEW
    listing = await connection.results.ListChanges(request)
    files, mark = list(map(file_diffs.file_row, listing.files)), b""
    if listing.HasField("result"):
        mark = api.ReviewMark(worktree=request.worktree, result=listing.result).SerializeToString()
    opened = files[0].blobs if first and files and not files[0].folded else None
    return ChangeList(
        files=files,
        count=listing.count,
        added=listing.added,
        removed=listing.removed,
        has_review=listing.has_review,
        mark=mark,
        notices=file_diffs.left_out(listing.result),
        first=await file_diffs.read(connection, opened) if opened else None,
    )


@method
async def hunks(
    call: Call[None],
    blobs: Blobs,
    context: Annotated[int, msgspec.Meta(ge=0, le=1000)] = file_diffs.CONTEXT,
    lines: Annotated[int, msgspec.Meta(ge=1, le=file_diffs.MOST_LINES)] = file_diffs.FIRST_LINES,
    whole_lines: bool = False,
) -> Hunks:
    return await file_diffs.read(call.fleet.connection, blobs, context, lines, whole_lines=whole_lines)


@dataclass(frozen=True)
class Comment:
    text: str
    # Empty for the whole change, and 0 for the whole file.
    path: str
    line: _Line
    removed: bool
    code: str


@method
async def review(call: Call[None], job: str, mark: bytes, comments: Sequence[Comment]) -> str:
    """Sends the comments to `job` as one prompt. With none, it only records that the work has been read."""
    try:
        read = api.ReviewMark.FromString(mark)
    except DecodeError:
        raise FleetError(Code.BAD_INPUT, "the page's mark is malformed", "Reload it.") from None
    if not comments:
        await call.fleet.connection.results.MarkReviewed(read)
        return "Marked as reviewed"
    work = UnderReview(await call.fleet.job(job), read, "", is_since_review=False)
    remarks = [Remark(**asdict(each)) for each in comments]
    return rows.receipt(await call.fleet.send_review(work, remarks, call.request_id))


@dataclass(frozen=True)
class Candidate:
    job: str
    # None where `error` says why.
    files: int | None
    added: int | None
    removed: int | None
    seconds: float | None
    summary: str
    error: str | None


@method
async def candidates(call: Call[None], group: str) -> list[Candidate]:
    return [
        Candidate(
            job=each.job.id,
            files=each.files,
            added=each.added,
            removed=each.removed,
            seconds=each.seconds,
            summary=printable(each.job.last_message or ""),
            error=each.error,
        )
        for each in await call.fleet.compare(group)
        if not each.job.successor
    ]
