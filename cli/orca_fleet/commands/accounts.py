"""orca-fleet accounts."""

import contextlib

from orca_fleet.commands import options, waiting
from orca_fleet.commands.attach import attach_to
from orca_fleet.commands.invocation import Invocation
from orca_fleet.commands.options import DETACH_KEY, ONLY_AGENT, ONLY_HOST, REQUEST_ID
from orca_fleet.commands.registry import argument, command, group, switch
from orca_fleet.render import layout
from orca_fleet.terminal import console
from orca_proto.errors import FleetError

group("accounts", "Manage several logins of an agent on a host.")

NAME = argument("NAME", "The account; `default` is the host's own login.")
AGENT = options.agent_option("The account's agent.", default=...)
HOST = options.host_option("The account's host.", default=...)


@command("accounts list")
async def _list(cli: Invocation, agent: str | None = ONLY_AGENT, host: str | None = ONLY_HOST) -> None:
    """List the accounts on each host. New jobs use the one with a star."""
    found = await cli.fleet.accounts(agent=agent, host=host)
    rows = [
        (each.host, each.agent, f"{each.name} *" if each.current else each.name, ",".join(each.jobs))
        for each in found.accounts
    ]
    cli.result(found, layout.table(("HOST", "AGENT", "ACCOUNT", "JOBS"), rows, coloured=3))


@command("accounts add")
async def _add(
    cli: Invocation,
    name: str = NAME,
    agent: str = AGENT,
    host: str = HOST,
    detach_key: str = DETACH_KEY,
    request_id: str | None = REQUEST_ID,
) -> int:
    """Create an account and sign in through a terminal on its host. The credentials stay there."""
    console.detach_pattern(detach_key)
    job = await cli.fleet.add_account(
        name, agent=agent, host=host, size=console.size(), request_id=request_id
    )
    if console.is_present():
        job = await attach_to(cli, job, detach_key)
    else:
        cli.note(f"`orca-fleet attach {job.name}` signs it in")
    listed = await cli.fleet.accounts(agent=agent, host=host)
    cli.result({**await cli.about([job]), "accounts": listed.accounts}, "")
    if job.verdict != "exited" or not console.is_present():
        return 0
    with contextlib.suppress(FleetError):  # its log may hold a code or a key
        await cli.fleet.remove_if_alone(job.id)
    return 1 if waiting.exit_status(cli, job) else 0


@command("accounts use")
async def _use(
    cli: Invocation,
    name: str = NAME,
    agent: str = AGENT,
    host: str = HOST,
    request_id: str | None = REQUEST_ID,
) -> None:
    """Use this account for new jobs. Existing jobs keep theirs."""
    await cli.fleet.use_account(name, agent=agent, host=host, request_id=request_id)
    cli.result(await cli.fleet.accounts(agent=agent, host=host), f"new {agent} jobs on {host} use {name}")


@command("accounts remove")
async def _remove(
    cli: Invocation,
    name: str = NAME,
    agent: str = AGENT,
    host: str = HOST,
    force: bool = switch("--force", "Delete its conversations too."),
    request_id: str | None = REQUEST_ID,
) -> None:
    """Delete an account that no job uses, with its credentials."""
    await cli.fleet.remove_account(name, agent=agent, host=host, force=force, request_id=request_id)
    cli.result(await cli.fleet.accounts(agent=agent, host=host), f"removed {name}")
