"""orca-fleet clean."""

from dataclasses import replace
from functools import partial

from orca_fleet.commands import confirming, options
from orca_fleet.commands.invocation import Invocation
from orca_fleet.commands.options import ONLY_HOST, ONLY_REPO, REQUEST_ID
from orca_fleet.commands.registry import command, option, switch
from orca_fleet.render import cleanup_text, layout


@command("clean")
async def _clean(
    cli: Invocation,
    host: str | None = ONLY_HOST,
    repo: str | None = ONLY_REPO,
    older_than: str | None = option("DURATION", "Only what has been idle for this long, such as 14d."),
    dry_run: bool = switch("--dry-run", "Only list what would be removed, and what would stay."),
    yes: bool = switch("--yes", "Do not ask.", "-y"),
    request_id: str | None = REQUEST_ID,
) -> None:
    """Remove jobs that are over, with their worktrees and merged branches.

    Work that is not merged always stays, and you are told why.
    """
    clean = partial(cli.fleet.clean, host=host, repo=repo, older_than=options.duration(older_than) or 0)
    already_shown = []
    if yes:
        done = await clean(dry_run=dry_run, request_id=request_id)
    else:
        done = await clean(dry_run=True)
        if done.removed and not dry_run:
            confirming.removal(cleanup_text.summary(done, layout.width()))
            already_shown = done.kept
            # It looks again, as the answer may have taken a while.
            done = await clean(only=done, request_id=request_id)
        done = replace(done, dry_run=dry_run)
    news = replace(done, kept=[each for each in done.kept if each not in already_shown])
    cli.result({**vars(done), "uncovered": list(done.uncovered)}, cleanup_text.summary(news, layout.width()))
    cli.note_uncovered(done.uncovered)
