"""Whether a branch's remote has commits that the branch lacks. Nothing is fetched, and no ref is changed."""

import asyncio
import contextlib

from orca_machine.git.run import Git, readable
from orca_proto.plurals import count

# The question is asked beside the sync, and only for a notice. A remote that takes longer is left unasked.
_ASK_SECONDS = 3.0


async def _tip_on_remote(git: Git, remote: str, ref: str) -> str | None:
    """None if it cannot be asked at once and without a password."""
    quiet = git.using("credential.interactive=never", GIT_ASKPASS="false", SSH_ASKPASS_REQUIRE="never")
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_ASK_SECONDS):
            listed = await quiet.detached().attempt("ls-remote", "--", remote, ref)
        for line in listed.output.decode(errors="replace").splitlines():
            tip, _, name = line.partition("\t")
            if name == ref:
                return tip
    return None


async def notice_if_ahead(git: Git, branch: str) -> str | None:
    """Where the remote does not answer, it goes by the last fetch."""
    ref = f"refs/heads/{branch}"
    shape = "--format=%(upstream:remotename)%00%(upstream:remoteref)%00%(upstream:short)%00%(upstream)"
    remote, remote_ref, short, tracking = (await git("for-each-ref", shape, ref) or "\0\0\0").split("\0")[:4]
    if not remote and "remote.origin.url" in await git.config():  # it was pushed without --set-upstream
        remote, remote_ref, short, tracking = (
            "origin",
            ref,
            f"origin/{branch}",
            f"refs/remotes/origin/{branch}",
        )
    if remote in ("", "."):
        return None
    tip = await _tip_on_remote(git, remote, remote_ref) or await git.commit_of(tracking)
    if not tip:
        return None
    if not await git.present([tip]):
        lacking = "commits that you have not fetched"
    elif ahead := len(await git.walk([tip], [ref])):
        lacking = f"{count(ahead, 'commit')} that {branch} lacks"
    else:
        return None
    return readable(f"{short} is ahead, with {lacking}; update {branch} with `git pull`, and sync again")
