"""Preparing a job for an issue, and for a pull request. All that could be refused is refused now."""

from collections.abc import Callable, Sequence

from orca_fleet.client import checkouts, receipts
from orca_fleet.client.connection import Connection
from orca_fleet.client.issues import IssueReader
from orca_fleet.client.routes import Routes, hooks_notice
from orca_fleet.client.sources import Source
from orca_machine.forges import finding, issues, opening
from orca_machine.git import work_trees
from orca_machine.git.run import some
from orca_proto import follow_ups
from orca_proto.errors import Code, FleetError
from orca_proto.prompts import check_prompt
from orca_proto.v1.agents_pb2 import AgentIntent
from orca_proto.v1.pull_requests_pb2 import Publication, PullRequest
from orca_proto.v1.run_pb2 import RunRequest


async def add_issue(
    connection: Connection,
    request: RunRequest,
    source: Source,
    agents: Sequence[AgentIntent],
    issue: str | int,
) -> None:
    """It becomes the prompt and, unless one was given, the name."""
    reader = IssueReader(source.checkout or await checkouts.find(None), connection.notice)
    link, prompt = await reader.read(issue, agents[0].prompt)
    for agent in agents:
        agent.prompt = check_prompt(prompt)
    if not request.name and not agents[0].terminal:
        request.name = issues.job_name(link)
        if request.replace:
            await receipts.send_for_names(connection, [request.name])
    if source.worktree and not connection.in_job:
        request.publication.issues.append(link)


async def prepare(
    request: RunRequest, source: Source, rounds: int, notice: Callable[[str], None], *, verify: bool
) -> None:
    tree, agent = source.worktree, request.intent.agent
    if not source.checkout or not tree:
        raise FleetError(
            Code.BAD_INPUT,
            "--pr is for a job with a new worktree of a repository here",
            "Leave it out, and use `orca-fleet pr JOB --follow` afterwards.",
        )
    routes = await Routes.of(source.checkout)
    head = await routes.place(routes.push_remote(tree.base_branch))
    base = await routes.place(routes.base_remote(tree.base_branch) or head.to_fetch.address)
    base_branch, base_commit = await routes.base(base, None, tree.base_branch)
    route, _ = await finding.patiently(
        lambda: routes.route(head, tree.branch, base, base_branch, verify=verify), notice
    )
    await routes.note_extra(
        tree.head or tree.commit, [base_commit], f"{base.remote.name}/{base_branch}", notice
    )
    if tree.head:
        paths = await work_trees.changed(source.checkout.git, tree.head, tree.commit)
        notice(f"the pull request will also publish your uncommitted changes to {some(paths)}")
    if tree.branch and tree.branch in (await head.to_push.heads(tree.branch)).commits:
        notice(f"{head.remote.name} has a branch {tree.branch} already, so the job's gets a suffix there")
    if route.rules.hooks:
        notice(hooks_notice(route))
    request.publication.MergeFrom(
        Publication(route=route, pull_request=PullRequest(following=True, rounds=rounds))
    )
    if agent.prompt:
        agent.prompt = check_prompt(f"{agent.prompt}\n\n{opening.HOW_IT_ENDS}")
    if not agent.hibernate_after:
        agent.hibernate_after, agent.hibernate_if_able = follow_ups.HIBERNATE_SECONDS, True
