"""What a launcher gets of the user's checkouts. The controller is sent it all now, as they will be away."""

from collections.abc import Callable, Sequence
from functools import partial

from orca_fleet.client import checkouts, job_spec, repositories, sources
from orca_fleet.client.connection import Connection
from orca_fleet.client.routes import Routes
from orca_machine.git.checkout import Checkout
from orca_machine.git.run import readable
from orca_proto.errors import Code, FleetError
from orca_proto.names import check_name
from orca_proto.v1.launching_pb2 import LaunchGrant, LaunchRepository
from orca_proto.v1.pull_requests_pb2 import Route


async def make(connection: Connection, repos: Sequence[str], hosts: Sequence[str]) -> LaunchGrant:
    """With no `repos`, it has the current folder's."""
    grant = LaunchGrant(
        hosts=[check_name(host, "host") for host in dict.fromkeys(hosts)], rows=connection.agents_file.rows()
    )
    named = [await _checkout(repo) for repo in repos] or [await _checkout(None)]
    found = {each.project.id: each for each in named}
    names = [each.top.name for each in found.values()]
    for checkout in found.values():
        top = checkout.top
        name = f"{top.parent.name}/{top.name}" if names.count(top.name) > 1 else top.name
        grant.repositories.append(await _repository(connection, checkout, readable(name)))
    return grant


async def _checkout(repo: str | None) -> Checkout:
    if repositories.on_a_host(repo):
        hint = "Name a checkout on this machine."
        raise FleetError(Code.BAD_INPUT, f"a device cannot start from a clone on a host, as {repo} is", hint)
    hint = "Name the launcher's repositories with --repo PATH."
    try:
        checkout = await checkouts.find(repo)
    except FleetError as error:
        raise FleetError(error.code, error.message, hint if repo else error.hint) from None
    if not checkout:
        raise checkouts.outside_a_repository(hint)
    return checkout


async def _repository(connection: Connection, checkout: Checkout, name: str) -> LaunchRepository:
    def notice(text: str) -> None:
        connection.notice(f"{name}: {text}")

    source = await sources.read(connection, checkout.top, None, None, dirty=False, new_worktree=True)
    code = source.worktree
    assert code
    if not code.base_branch:
        raise FleetError(Code.BAD_INPUT, f"{checkout.top} is on no branch", "Check one out first.")
    intent = job_spec.command((), source.env, tty=True)
    intent.new_worktree.CopyFrom(code)
    repository = LaunchRepository(
        name=name,
        intent=intent,
        sandbox=source.sandbox,
        always_sandboxed=source.sandbox_by_default,
        host=source.default_host,
        route=await _route(checkout, code.base_branch, notice),
        branches={code.base_branch: code.commit},
    )
    check = partial(connection.launching.CheckRepository, repository)
    for text in (await sources.call_with_code(connection, check, source.checkout, [code])).notices:
        notice(text)
    return repository


async def _route(checkout: Checkout, branch: str, notice: Callable[[str], None]) -> Route:
    """As much of one as the checkout has: none, only remotes, or a forge too. It names no branch."""
    routes, route = await Routes.of(checkout), Route(git_folder=bytes(checkout.common_folder))
    try:
        head = await routes.place(routes.push_remote(branch))
        base = await routes.place(routes.base_remote(branch) or head.to_fetch.address)
        route.MergeFrom(Route(remote=head.remote, base_remote=base.remote))
        route, _ = await routes.route(head, "", base, branch, verify=True)
    except FleetError as error:
        notice(f"it can have no issues and no pull requests, as {error.message}")
    return route
