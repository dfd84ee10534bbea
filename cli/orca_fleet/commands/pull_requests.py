"""orca-fleet push and pr."""

from orca_fleet.commands import options
from orca_fleet.commands.invocation import Invocation
from orca_fleet.commands.options import LOCAL_REPO, REQUEST_ID, WORKTREE_HOST
from orca_fleet.commands.registry import command, option, switch
from orca_fleet.render import pull_request_text, result_text
from orca_proto.errors import Code, FleetError

WORK = options.job_argument("[JOB|PLAN]", "A job, a task or a whole plan.")
REMOTE = option("REMOTE", "A remote or a URL; by default the last one, or else origin.")
BRANCH = option("BRANCH", "The branch there; by default orca/NAME.")
MESSAGE = option(
    "MESSAGE", "For uncommitted work or a squash; by default the agent's summary.", "--message", "-m"
)
SQUASH = switch("--squash", "Push what is new as one commit.")
NO_VERIFY = switch("--no-verify", "Skip your hooks.")
PARTIAL = switch("--partial", "Push a plan although some tasks are unfinished.")
DIRTY = switch("--dirty", "Also push the uncommitted changes that the job started from.")
_INTERRUPTED = ("the command was interrupted", "Repeat it to go on: nothing is pushed or opened twice.")


@command("push")
async def _push(
    cli: Invocation,
    job: str = WORK,
    remote: str | None = REMOTE,
    branch: str | None = BRANCH,
    message: str | None = MESSAGE,
    squash: bool = SQUASH,
    no_verify: bool = NO_VERIFY,
    partial: bool = PARTIAL,
    dirty: bool = DIRTY,
    host: str | None = WORKTREE_HOST,
    repo: str | None = LOCAL_REPO,
    request_id: str | None = REQUEST_ID,
) -> None:
    """Push the work of a job or a plan, with your logins. Your git hooks and settings apply."""
    cli.if_interrupted(*_INTERRUPTED)
    pushed = await cli.fleet.push(
        job,
        remote=remote,
        branch=branch,
        message=message,
        squash=squash,
        verify=not no_verify,
        partial=partial,
        dirty=dirty,
        host=host,
        repo=repo,
        request_id=request_id,
    )
    cli.result(pushed, pull_request_text.pushed(pushed))


@command("pr")
async def _pr(
    cli: Invocation,
    job: str = WORK,
    base: str | None = option("[REMOTE/]BRANCH", "What to propose it to; by default the job's base branch."),
    title: str | None = option("TEXT", "By default from its commit, its issue or the agent's summary."),
    body: str | None = option("TEXT", "By default the agent's summary, in your template; - reads stdin."),
    draft: bool = switch("--draft", "Open it as a draft."),
    follow: bool = switch("--follow", "Give failed checks, reviews and conflicts to the agent.", "-f"),
    rounds: int | None = option("N", "How often that may be; 3 by default."),
    unfollow: bool = switch("--unfollow", "Only stop following it."),
    clean: bool = switch("--clean", "Once it is merged: only remove the job and its worktree."),
    remote: str | None = REMOTE,
    branch: str | None = BRANCH,
    message: str | None = MESSAGE,
    squash: bool = SQUASH,
    no_verify: bool = NO_VERIFY,
    partial: bool = PARTIAL,
    dirty: bool = DIRTY,
    host: str | None = WORKTREE_HOST,
    repo: str | None = LOCAL_REPO,
    request_id: str | None = REQUEST_ID,
) -> None:
    """Push, and open a pull request on GitHub, Gitea or Forgejo. A repeat updates it."""
    to_open = (base, title, body, draft, follow, rounds, remote, branch, message, squash)
    if (unfollow and clean) or ((unfollow or clean) and any(to_open)):
        raise FleetError(
            Code.BAD_INPUT, "--unfollow and --clean each stand alone", "Leave the other options out."
        )
    if unfollow:
        left = await cli.fleet.unfollow(job, host=host)
        cli.result({"pull_request": left}, f"{left.url if left else job} is no longer followed")
        return
    cli.if_interrupted(*_INTERRUPTED)
    if clean:
        pulled = await cli.fleet.clean_up(job, host=host, repo=repo)
        cli.result({"cleaned": [pulled]}, result_text.cleaned(pulled))
        return
    opened = await cli.fleet.pr(
        job,
        base=base,
        title=title,
        body=options.prompt_text(body, None),
        draft=draft,
        follow=follow,
        rounds=rounds,
        remote=remote,
        branch=branch,
        message=message,
        squash=squash,
        verify=not no_verify,
        partial=partial,
        dirty=dirty,
        host=host,
        repo=repo,
        request_id=request_id,
    )
    cli.result(vars(opened.push) | {"pull_request": opened.pull_request}, pull_request_text.opened(opened))
