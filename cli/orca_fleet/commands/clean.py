"""orca-fleet clean."""

from dataclasses import replace

from orca_fleet.client.models.cleanup import Cleanup
from orca_fleet.commands import confirming, options
from orca_fleet.commands.invocation import Invocation
from orca_fleet.commands.options import ONLY_HOST, ONLY_REPO, REQUEST_ID
from orca_fleet.commands.registry import command, option, switch
from orca_fleet.render import cleanup_text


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
    already_shown = []

    def confirm(planned: Cleanup) -> bool:
        if planned.removed and not yes:
            confirming.removal(cleanup_text.summary(planned))
            already_shown.extend(planned.kept)
        return True

    seconds = options.duration(older_than) or 0
    done = await cli.fleet.clean(
        host=host, repo=repo, older_than=seconds, dry_run=dry_run, confirm=confirm, request_id=request_id
    )
    news = replace(done, kept=[each for each in done.kept if each not in already_shown])
    cli.result({**vars(done), "uncovered": list(done.uncovered)}, cleanup_text.summary(news))
    cli.note_uncovered(done.uncovered)
