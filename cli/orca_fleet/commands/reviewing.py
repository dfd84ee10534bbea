"""orca-fleet diff and review."""

import contextlib
import os
import re
import sys
from pathlib import Path
from typing import Any

from orca_fleet.client.models.jobs import Job
from orca_fleet.client.models.pull_requests import ReviewComment
from orca_fleet.commands import options, waiting
from orca_fleet.commands.invocation import Invocation
from orca_fleet.commands.options import JOB, REQUEST_ID, TIMEOUT, WORKTREE_HOST
from orca_fleet.commands.registry import Command, argument, command, option, switch
from orca_fleet.render import result_text
from orca_fleet.terminal import console
from orca_proto.errors import Code, FleetError
from orca_proto.names import shown
from orca_proto.plurals import count

_COMMENT = re.compile(r"(?s)(.+?):(\d{1,9}):(.*)")
# What may come before the path in one of git's pathspecs.
_MAGIC = re.compile(r":(\([^)]*\)|[!^/]*:?)")
_HEADING = """\
# The work of {name}{since}.
# Type a comment on new lines under the line that it is about, or right here for the whole change.
# Then save and quit. Your comments go to the agent as one prompt.

"""


class _TakesPaths(Command):
    """What follows `--` are paths."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        return super().parse_args(ctx, [*args[:end], *(f"--path={each}" for each in args[end + 1 :])])

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- PATH...]"]


PATHS = option("PATH", "Only this path, as for one after --. Repeatable.", "--path")


async def _from_the_top(paths: list[str] | None) -> list[str]:
    """As for git, a path starts at the current folder, if that is in a repository."""
    from orca_fleet.client import checkouts

    checkout = await checkouts.find(None) if paths else None
    found = []
    for path in paths or ():
        magic, rest = (match[0], path[match.end() :]) if (match := _MAGIC.match(path)) else ("", path)
        if checkout and rest and "/" not in magic and "top" not in magic:
            found.append(magic + os.path.relpath(checkout.top / checkout.subfolder / rest, checkout.top))
        else:
            found.append(path)
    return found


@command("diff", cls=_TakesPaths)
async def _diff(
    cli: Invocation,
    job: str = JOB,
    other: str | None = argument(
        "[OTHER_JOB]", "Show how this job's files differ.", options.complete_jobs, None
    ),
    stat: bool = switch("--stat", "Only the files, and how many lines changed."),
    since_review: bool = switch("--since-review", "Only what has changed since your last review."),
    host: str | None = WORKTREE_HOST,
    paths: list[str] | None = PATHS,
) -> None:
    """Show what a job has changed since its base, committed or not, or compare two jobs."""
    chosen = await _from_the_top(paths)
    if stat or cli.json:
        found = await cli.fleet.diff(
            job, other, stat=stat, paths=chosen, since_review=since_review, host=host
        )
        patch = None if stat else shown(found.patch)
        added, removed = result_text.totals(found.files)
        as_json = {"files": found.files, "added": added, "removed": removed, "patch": patch}
        cli.result(as_json, result_text.stat(found.files))
        return
    held = b""
    stream = cli.fleet.diff_in_parts(
        job, other, stat=False, paths=chosen, since_review=since_review, host=host
    )
    async with contextlib.aclosing(stream) as parts:
        async for part in parts:
            if os.isatty(1):
                lines, end, held = (held + part.patch).rpartition(b"\n")
                console.write(result_text.patch_for_terminal(lines + end))
            else:
                console.write(part.patch)


async def _given(texts: list[str]) -> list[ReviewComment]:
    comments = []
    for text in texts:
        if not (parts := _COMMENT.fullmatch(text)):
            raise FleetError(Code.BAD_INPUT, f"{text[:60]!r} is not a comment", "Write it as FILE:LINE:TEXT.")
        (path,) = await _from_the_top([parts[1]])
        comments.append(ReviewComment(path=path, line=int(parts[2]), text=parts[3]))
    return comments


async def _editor() -> str:
    from orca_machine.git.run import Git

    chosen = os.environ.get("VISUAL") or os.environ.get("EDITOR")
    chosen = chosen or await Git(Path.cwd()).optional("config", "core.editor")
    if not chosen and not (sys.stdin and sys.stdin.isatty()):
        raise FleetError(
            Code.BAD_INPUT, "there is no terminal for an editor", "Set EDITOR, or use --comment."
        )
    return chosen or "vi"


async def _edit(cli: Invocation, editor: str, file: Path) -> None:
    import asyncio
    import signal
    import subprocess

    # As under git, Ctrl-C is the editor's. A handler, unlike an ignored signal, is not inherited.
    before = signal.signal(signal.SIGINT, lambda *_: None)
    try:
        argv = ["sh", "-c", f'{editor} "$@"', editor, str(file)]
        done = await asyncio.to_thread(subprocess.run, argv, stdout=2 if cli.json else None)
    finally:
        signal.signal(signal.SIGINT, before)
    if done.returncode:
        raise FleetError(Code.FAILED, f"{editor} exited with status {done.returncode}, so nothing was sent")


@command("review", cls=_TakesPaths)
async def _review(
    cli: Invocation,
    job: str = JOB,
    comment: list[str] | None = option("FILE:LINE:TEXT", "Send this, and open no editor. Repeatable."),
    whole: bool = switch("--all", "All of its work, and not only what has changed since your last review."),
    wait: bool = switch("--wait", "Wait for the agent's turn, and show what it has changed."),
    timeout: str | None = TIMEOUT,
    paths: list[str] | None = PATHS,
    request_id: str | None = REQUEST_ID,
) -> int:
    """Open a job's diff in your editor. What you type under its lines goes to the agent."""
    seconds = options.wait_seconds(timeout, wait)
    if comment:
        agent, sent = await cli.fleet.review(job, await _given(comment), request_id=request_id), len(comment)
    else:
        agent, sent = await _in_editor(cli, job, await _from_the_top(paths), whole, request_id)
    if sent and wait:
        status = await waiting.for_turns(cli, [agent], seconds)
        if not cli.json:
            cli.result(
                None, result_text.stat((await cli.fleet.diff(job, stat=True, since_review=True)).files)
            )
        return status
    cli.note_deliveries([agent])
    text = (
        f"{count(sent, 'comment')} for {agent.name}; `orca-fleet review {job}` then shows what it has changed"
    )
    cli.result(await cli.about([agent]) | {"comments": sent}, text if sent else "no comments")
    return 0


async def _in_editor(
    cli: Invocation, job: str, paths: list[str], whole: bool, request_id: str | None
) -> tuple[Job, int]:
    import shutil
    import tempfile

    from orca_fleet.client import review_file, user_files

    editor, work = await _editor(), await cli.fleet.begin_review(job, paths, whole=whole)
    since = " since your last review" if work.is_since_review else ""
    if not work.patch:
        cli.note(f"{job} has changed nothing{since}" + ("; --all shows all of its work" if since else ""))
        return work.agent, 0
    original = _HEADING.format(name=work.agent.name, since=since) + work.patch.replace("\0", "")
    file = Path(tempfile.mkdtemp(prefix="orca-fleet-review-")) / f"{work.agent.name}.diff"
    file.write_bytes(original.encode())
    written = file.stat().st_mtime_ns - 10**9  # so that even a save at once shows
    os.utime(file, ns=(written, written))

    def is_saved() -> bool:
        return file.exists() and file.stat().st_mtime_ns != written

    agent, remarks = work.agent, []
    try:
        await _edit(cli, editor, file)
        if is_saved():
            edited = user_files.text(file, 2 * len(original.encode()) + (1 << 20))
            remarks = review_file.comments(original, edited)
            agent = await cli.fleet.send_review(work, remarks, request_id)
    except FleetError as error:
        if is_saved():
            error.hint = f"{error.hint} What you typed is in {file}.".strip()
        else:
            shutil.rmtree(file.parent)
        raise
    shutil.rmtree(file.parent)
    return agent, len(remarks)
