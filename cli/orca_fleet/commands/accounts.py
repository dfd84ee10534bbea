"""orca-fleet accounts."""

import contextlib
from typing import Annotated

import typer

from orca_fleet.commands import options, run, waiting
from orca_fleet.commands.conversations import OnlyHost
from orca_fleet.commands.invocation import Invocation, command
from orca_fleet.commands.options import DETACH_KEY, DetachKey, RequestId
from orca_fleet.render import job_text
from orca_fleet.terminal import console
from orca_proto.errors import FleetError

app = typer.Typer(help="Keep several logins of an agent on a host.", no_args_is_help=True)

Name = Annotated[str, typer.Argument(metavar="NAME", help="The account; `default` is the host's own login.")]
Agent = Annotated[str, typer.Option(metavar="A", help="The agent that it is for.")]
Host = Annotated[
    str, typer.Option(metavar="H", help="The host that it is on.", autocompletion=options.complete_hosts)
]


@command(app, "list")
async def _list(
    cli: Invocation,
    agent: Annotated[str | None, typer.Option(metavar="A", help="Only this agent's.")] = None,
    host: OnlyHost = None,
) -> None:
    """List the accounts on each host. New jobs get the one with a star."""
    found = await cli.fleet.accounts(agent=agent, host=host)
    rows = [
        (each.host, each.agent, each.name + " *" * each.current, ",".join(each.jobs))
        for each in found.accounts
    ]
    cli.result(found, job_text.table(("HOST", "AGENT", "ACCOUNT", "JOBS"), rows, coloured=3))


@command(app, "add")
async def _add(
    cli: Invocation,
    name: Name,
    agent: Agent,
    host: Host,
    detach_key: DetachKey = DETACH_KEY,
    request_id: RequestId = None,
) -> int:
    """Make an account, and sign it in through a terminal on its host. Its credentials stay there."""
    console.detach_pattern(detach_key)
    job = await cli.fleet.add_account(
        name, agent=agent, host=host, size=console.size(), request_id=request_id
    )
    if console.is_present():
        job = await run.attach_to(cli, job, detach_key)
    else:
        cli.note(f"`orca-fleet attach {job.name}` signs it in")
    cli.result(
        {**await cli.about([job]), "accounts": (await cli.fleet.accounts(agent=agent, host=host)).accounts},
        "",
    )
    if job.verdict != "exited" or not console.is_present():
        return 0
    with contextlib.suppress(FleetError):  # its log may hold a code or a key
        await cli.fleet.remove_if_alone(job.id)
    return min(1, waiting.exit_status(cli, job))


@command(app, "use")
async def _use(cli: Invocation, name: Name, agent: Agent, host: Host, request_id: RequestId = None) -> None:
    """Give this account to new jobs. Those that exist keep theirs."""
    await cli.fleet.use_account(name, agent=agent, host=host, request_id=request_id)
    cli.result(await cli.fleet.accounts(agent=agent, host=host), f"new {agent} jobs on {host} use {name}")


@command(app, "remove")
async def _remove(
    cli: Invocation,
    name: Name,
    agent: Agent,
    host: Host,
    force: Annotated[bool, typer.Option("--force", help="Delete its conversations too.")] = False,
    request_id: RequestId = None,
) -> None:
    """Delete an account that no job uses, with its credentials."""
    await cli.fleet.remove_account(name, agent=agent, host=host, force=force, request_id=request_id)
    cli.result(await cli.fleet.accounts(agent=agent, host=host), f"removed {name}")
