"""orca-fleet worktrees list, create, remove and prune."""

import sys
from typing import Annotated

import typer

from orca_fleet.client.models.results import WorktreeListing, WorktreeStatus
from orca_fleet.commands import options
from orca_fleet.commands.invocation import Invocation, command
from orca_fleet.commands.options import RequestId
from orca_fleet.render import job_text
from orca_fleet.terminal import console
from orca_proto.errors import Code, FleetError
from orca_proto.names import printable
from orca_proto.sizes import amount

app = typer.Typer(help="List, make and remove worktrees on hosts.", no_args_is_help=True)

WHERE = "Where it runs"
Name = Annotated[str, typer.Argument(metavar="NAME", help="The worktree's name.")]
WhichHost = Annotated[
    str | None,
    typer.Option(
        metavar="H",
        help="Where several hosts have a worktree of this name.",
        autocompletion=options.complete_hosts,
    ),
]
OnlyHost = Annotated[
    str | None, typer.Option(metavar="H", help="Only on this host.", autocompletion=options.complete_hosts)
]
Labels = Annotated[
    list[str] | None,
    typer.Option(metavar="K=V", help="Only on a host with this label.", rich_help_panel=WHERE),
]
Repo = Annotated[
    str | None,
    typer.Option(
        metavar="[HOST:]PATH", help="Another repository, or a clone on a host.", rich_help_panel=WHERE
    ),
]
Base = Annotated[
    str | None,
    typer.Option(metavar="REF", help="Start the worktree here in place of HEAD.", rich_help_panel=WHERE),
]
Branch = Annotated[
    str | None, typer.Option(metavar="NAME", help="Its branch, in place of orca/NAME.", rich_help_panel=WHERE)
]
Dirty = Annotated[
    bool, typer.Option("--dirty", help="Take uncommitted changes along.", rich_help_panel=WHERE)
]


def _row(each: WorktreeStatus) -> tuple[object, ...]:
    job = f"{each.running[0]} (running)" if each.running else each.job
    unsaved = each.error or ", ".join(f"{loss.kind}: {loss.count}" for loss in each.unsaved)
    work = each.work or ("unknown" if each.state == "ready" else each.state)
    return each.name, each.host, job, amount(each.size), work, unsaved


def _table(found: WorktreeListing) -> str:
    rows = [*map(_row, found.worktrees)]
    rows += [(each.name, each.host, None, amount(each.size), "trash", each.path) for each in found.trash]
    return job_text.table(("NAME", "HOST", "JOB", "SIZE", "WORK", "NOWHERE ELSE"), rows, coloured=5)


def _report(cli: Invocation, found: WorktreeListing, text: str, **more: object) -> None:
    cli.result({**vars(found), "uncovered": list(found.uncovered), **more}, text)
    for name, reason in found.uncovered.items() if not cli.json else ():
        cli.note(f"{name} is not covered: {reason}")


@command(app, "list")
async def _list(cli: Invocation, host: OnlyHost = None) -> None:
    """List worktrees, with each one's job, its disk use and whether its work exists elsewhere."""
    found = await cli.fleet.worktrees(host=host)
    _report(cli, found, _table(found))


@command(app, "create")
async def _create(
    cli: Invocation,
    name: Name,
    host: Annotated[
        str | None,
        typer.Option(
            metavar="H", help="The host; otherwise one is chosen.", autocompletion=options.complete_hosts
        ),
    ] = None,
    label: Labels = None,
    repo: Repo = None,
    base: Base = None,
    branch: Branch = None,
    dirty: Dirty = False,
    request_id: RequestId = None,
) -> None:
    """Make a worktree with no job; `run --worktree NAME` starts one in it."""
    made = await cli.fleet.create_worktree(
        name,
        host=host,
        labels=options.labels(label),
        repo=repo,
        base=base,
        branch=branch,
        dirty=dirty,
        request_id=request_id,
    )
    cli.result(made, printable(f"{made.name} is at {made.host}:{made.path}, on {made.branch}"))


@command(app, "remove")
async def _remove(
    cli: Invocation,
    name: Name,
    force: Annotated[bool, typer.Option("--force", help="Discard what is not committed.")] = False,
    host: WhichHost = None,
    request_id: RequestId = None,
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
            lines += [f"  and {loss.count - len(loss.names)} more"] * (loss.count > len(loss.names))
    lines += [
        f"{verb} {each.name} from the trash of {each.host} ({amount(each.size)})" for each in found.trash
    ]
    return printable("\n".join(lines)) or "there is nothing to prune"


@command(app, "prune")
async def _prune(
    cli: Invocation,
    host: OnlyHost = None,
    older_than: Annotated[
        str | None, typer.Option(metavar="T", help="Only what has not changed for this long, such as 14d.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list what would go.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    request_id: RequestId = None,
) -> None:
    """Remove idle worktrees whose work is merged or pulled, and empty the trash."""

    def confirm(plan: WorktreeListing) -> bool:
        if dry_run:
            _report(cli, plan, _plan(plan, "would remove"), dry_run=True)
            return False
        if yes or not (plan.worktrees or plan.trash):
            return True
        print(_plan(plan, "would remove"), file=sys.stderr)
        if not console.is_present():
            raise FleetError(
                Code.BAD_INPUT, "there is no terminal to ask on, so nothing was removed", "Add --yes."
            )
        print("Remove these for good? [y/N] ", end="", file=sys.stderr, flush=True)
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise FleetError(Code.FAILED, "nothing was removed")
        return True

    seconds = options.duration(older_than) or 0
    went = await cli.fleet.prune(
        host=host, older_than=seconds, confirm=confirm, request_id=None if dry_run else request_id
    )
    if not dry_run:
        _report(cli, went, _plan(went, "removed"), dry_run=False)
