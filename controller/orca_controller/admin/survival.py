"""Whether the relay of an `exec:` host, and so its jobs, would end with the link."""

from orca_controller.hosts.session import Session
from orca_controller.links.base import Transport
from orca_deploy import shell
from orca_machine.bundles import is_newer
from orca_machine.checks import failed, warning
from orca_proto import VERSION
from orca_proto.v1.host_admin_pb2 import Check, Origin
from orca_proto.v1.model_pb2 import Empty

# The relay answers from memory, so this is for a link that has gone silent.
_ASK_SECONDS = 45.0


async def risk(session: Session) -> Check | None:
    if session.link.transport is not Transport.EXEC:
        return None
    origin = await _origin(session)
    if not origin.by_link:
        return None
    if origin.in_slurm_step:
        return failed(
            "survival",
            "the relay is in the link's Slurm step, and Slurm ends a step's processes with it, "
            "so jobs will not outlive the link",
            "Stop the relay, and start it from the batch script: `~/.orca-fleet/current/relay start`.",
        )
    if await _processes_outlive_link(session):
        return None
    return warning(
        "survival",
        "a process that the command starts ends with it, as will a relay that the link started",
        "Have whatever lasts there, such as a batch script, run `~/.orca-fleet/current/relay start`.",
    )


async def _origin(session: Session) -> Origin:
    if is_newer(VERSION, session.welcome.version):  # it may be too old to say
        return Origin(by_link=True)
    return await session.admin.ReadOrigin(Empty(), timeout=_ASK_SECONDS)


async def _processes_outlive_link(session: Session) -> bool:
    """Found by experiment, as an arbitrary command may do anything to the processes that it leaves."""
    leave = "$(command -v setsid) sleep 20 </dev/null >/dev/null 2>&1 & echo $!"
    pid = (await shell.run(session.link, leave)).output.strip()
    if not pid.isdigit():
        return False
    command = f"ps -o args= -p {int(pid)} 2>/dev/null || cat /proc/{int(pid)}/cmdline"
    find = f"case $({command}) in *sleep*20*) kill {int(pid)};; *) exit 1;; esac"
    return not (await shell.run(session.link, find)).status
