"""orca-fleet worktrees list, create, remove and prune."""

from orca_fleet.client.models.results import WorktreeListing, WorktreeStatus
from orca_fleet.commands import completion, confirming, options
from orca_fleet.commands.invocation import Invocation
from orca_fleet.commands.options import ONLY_HOST, REQUEST_ID, WORKTREE_HOST
from orca_fleet.commands.registry import argument, command, either, group, option, switch
from orca_fleet.render import layout
from orca_proto.names import printable
from orca_proto.sizes import amount

group("worktrees", "List, create and remove worktrees on hosts.")

NAME = argument("NAME", "The worktree's name.")


def _row(each: WorktreeStatus) -> tuple[object, ...]:
    job = f"{each.running[0]} (running)" if each.running else each.job
    unsaved = each.error or ", ".join(f"{loss.kind}: {loss.count}" for loss in each.unsaved)
    work = each.work or ("unknown" if each.state == "ready" else each.state)
    return each.name, each.host, job, amount(each.size), work, unsaved


def _table(found: WorktreeListing) -> str:
    rows = [_row(each) for each in found.worktrees]
    rows += [(each.name, each.host, None, amount(each.size), "trash", each.path) for each in found.trash]
    return layout.table(("NAME", "HOST", "JOB", "SIZE", "WORK", "NOWHERE ELSE"), rows, coloured=5)


def _report(cli: Invocation, found: WorktreeListing, text: str, **more: object) -> None:
    cli.result({**vars(found), "uncovered": list(found.uncovered), **more}, text)
    cli.note_uncovered(found.uncovered)


@command("worktrees list")
async def _list(cli: Invocation, host: str | None = ONLY_HOST) -> None:
    """List worktrees, with their jobs, their sizes, and whether their work is saved elsewhere."""
    found = await cli.fleet.worktrees(host=host)
    _report(cli, found, _table(found))


@command("worktrees create")
async def _create(
    cli: Invocation,
    name: str = NAME,
    host: str | None = options.host_option("By default one is chosen."),
    label: list[str] | None = options.LABELS,
    repo: str | None = options.REPO,
    base: str | None = options.BASE,
    branch: str | None = options.BRANCH,
    dirty: bool = options.DIRTY,
    sandbox: bool | None = either("--sandbox", "Confine its setup, and every job that runs in it."),
    request_id: str | None = REQUEST_ID,
) -> None:
    """Create a worktree with no job; `run --worktree NAME` starts one in it."""
    made = await cli.fleet.create_worktree(
        name,
        host=host,
        labels=options.labels(label),
        repo=repo,
        base=base,
        branch=branch,
        dirty=dirty,
        sandbox=sandbox,
        request_id=request_id,
    )
    cli.result(made, printable(f"{made.name} is at {made.host}:{made.path}, on {made.branch}"))


@command("worktrees remove")
async def _remove(
    cli: Invocation,
    name: str = argument("NAME", "The worktree's name.", completion.worktrees),
    force: bool = switch("--force", "Discard what is not committed."),
    host: str | None = WORKTREE_HOST,
    request_id: str | None = REQUEST_ID,
) -> None:
    """Remove a worktree, unless a job runs there or work would be lost."""
    await cli.fleet.remove_worktree(name, host=host, force=force, request_id=request_id)
    cli.result({"removed": [name]}, f"removed {name}")


def _plan(found: WorktreeListing, verb: str) -> str:
    lines = []
    for each in found.worktrees:
        lines.append(f"{verb} {each.name} on {each.host} ({each.work or each.state}, {amount(each.size)})")
        for loss in each.unsaved:
            lines += [
                f"  ignored: {name} ({amount(size)})"
                for name, size in zip(loss.names, loss.sizes, strict=False)
            ]
            if loss.count > len(loss.names):
                lines.append(f"  and {loss.count - len(loss.names)} more")
    lines += [
        f"{verb} {each.name} from the trash of {each.host} ({amount(each.size)})" for each in found.trash
    ]
    return printable("\n".join(lines)) or "there is nothing to prune"


@command("worktrees prune")
async def _prune(
    cli: Invocation,
    host: str | None = ONLY_HOST,
    older_than: str | None = option("DURATION", "Only those unchanged for this long, such as 14d."),
    dry_run: bool = switch("--dry-run", "Only list what would be removed."),
    yes: bool = switch("--yes", "Do not ask.", "-y"),
    request_id: str | None = REQUEST_ID,
) -> None:
    """Remove idle worktrees whose work is merged or pulled, and empty the trash."""

    def confirm(plan: WorktreeListing) -> bool:
        if dry_run:
            _report(cli, plan, _plan(plan, "would remove"), dry_run=True)
            return False
        if yes or not (plan.worktrees or plan.trash):
            return True
        confirming.removal(_plan(plan, "would remove"))
        return True

    seconds = options.duration(older_than) or 0
    removed = await cli.fleet.prune(
        host=host, older_than=seconds, confirm=confirm, request_id=None if dry_run else request_id
    )
    if not dry_run:
        _report(cli, removed, _plan(removed, "removed"), dry_run=False)
