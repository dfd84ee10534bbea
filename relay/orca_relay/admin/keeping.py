"""Whether anything would be lost with the relay's files."""

from orca_machine.git import Git
from orca_proto.errors import Code, FleetError
from orca_proto.names import shown
from orca_relay.parts import Parts

_SHOWN = 5


async def check_uninstall(parts: Parts) -> None:
    if running := [job.record.name for job in parts.jobs.all() if not job.exited or await job.has_members()]:
        raise FleetError(
            Code.JOB_RUNNING,
            f"{len(running)} job(s) still run there: {', '.join(running[:_SHOWN])}",
            "`orca-fleet stop` stops them.",
        )
    if work := await _only_here(parts):
        raise FleetError(
            Code.UNSAVED_WORK,
            f"some work exists only there: {'; '.join(work[:_SHOWN])}",
            "`orca-fleet pull` brings it home, and `orca-fleet worktrees remove --force` discards it.",
        )
    if len({link.key for link in parts.links if not link.closed}) > 1:
        raise FleetError(Code.FAILED, "another controller is connected to it", "Remove the host there first.")


async def _only_here(parts: Parts) -> list[str]:
    env, found = await parts.login.get(), []
    for tree in sorted(parts.paths.worktrees.glob("*")):
        if await Git(tree, env)("status", "--porcelain", "--ignored", "--untracked-files=normal"):
            found.append(f"{shown(bytes(tree))} has uncommitted or ignored files")
    for folder in sorted(parts.paths.repositories.glob("*.git")):
        own = await Git(folder, env, bare=True)(
            "log", "--all", "--format=%S", "--not", "--remotes", "--glob=refs/orca"
        )
        found += [f"{ref} has commits of its own" for ref in dict.fromkeys(own.split())]
    return found
