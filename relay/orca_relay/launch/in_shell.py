"""Starting an agent in a job's shell. When the agent ends, the job is a shell again."""

import asyncio
import os
import shlex
from pathlib import Path

from orca_machine import processes
from orca_machine.files.atomic import write_if_changed
from orca_proto.errors import Code, FleetError
from orca_proto.v1.agent_calls_pb2 import LaunchRequest
from orca_relay.agents.delivery import foreground
from orca_relay.agents.status.tracker import Tracker
from orca_relay.holder.protocol import Kind
from orca_relay.jobs import environment
from orca_relay.jobs.job import Job
from orca_relay.launch.launcher import Launcher
from orca_relay.launch.sandboxes import Sandboxes

_SHELLS = frozenset({"sh", "ash", "dash", "bash", "ksh", "mksh", "zsh", "csh", "tcsh", "fish", "nu"})
# A shell at its prompt runs a line at once.
_RUN_SECONDS = 15.0


def _shell_folder(job: Job, tracker: Tracker) -> Path:
    """Blocks. Refuses unless a shell sits at an empty prompt."""
    reader = foreground.reader(job.record.pid) if job.record.tty and not job.exited else None
    if reader is None:
        problem = "it has exited, or has no terminal"
    elif reader.name() not in _SHELLS or any(not word.startswith("-") for word in reader.cmdline()[1:]):
        problem = f"{reader.name()} runs in it, and not a shell at its prompt"
    elif tracker.status.screen.typed:
        problem = "something has been typed at its prompt"
    else:
        return Path(reader.cwd())
    raise _refused(job, problem)


def _refused(job: Job, problem: str) -> FleetError:
    message = f"no agent can start in {job.record.name}: {problem}"
    return FleetError(Code.FAILED, message, "Leave --terminal out for a new job.")


async def launch_in(
    job: Job, tracker: Tracker, launcher: Launcher, sandboxes: Sandboxes, request: LaunchRequest
) -> str:
    """Returns a warning, if there is one."""
    if job.record.HasField("sandbox") or request.intent.HasField("sandbox"):
        raise _refused(job, "a sandbox is made as its job starts, and takes in no agent later")
    variables = environment.requested(request.intent.env)
    launch = await launcher.preflight(request.intent, variables)
    cwd = await asyncio.to_thread(_shell_folder, job, tracker)
    if sandboxes.has_folder(cwd):
        raise _refused(
            job, "its shell is in the worktree of a sandbox, where an agent would obey that job's files"
        )
    if tracker.has_agent:
        raise _refused(job, "an agent runs in it")
    script, pid_file = job.folder / "launch", job.folder / "guest"
    try:
        argv, added = await launcher.prepare(job, launch, cwd)
        # Only the script's path is typed, so the prompt and the token stay out of the shell's history.
        lines = ['rm -f "$0"', f"echo $$ >{shlex.quote(str(pid_file))}"]
        lines += [f"unset {shlex.quote(name)}" for name in launch.hidden]
        lines += [f"export {shlex.quote(f'{name}={value}')}" for name, value in (variables | added).items()]
        pid_file.unlink(missing_ok=True)
        write_if_changed(script, os.fsencode("\n".join([*lines, f"exec {shlex.join(argv)}\n"])))
        typed = os.fsencode(f" /bin/sh {shlex.quote(str(script))}\r")
        await job.deliver(Kind.INPUT, request.request_id, typed)
        async with asyncio.timeout(_RUN_SECONDS):
            while not (pid_file.exists() and pid_file.read_text().endswith("\n")):
                await asyncio.sleep(0.02)
        tracker.status.launch.process_in_shell = processes.identify(int(pid_file.read_text()))
    except ProcessLookupError:
        tracker.end()  # `confirm` says how
    except Exception as error:
        script.unlink(missing_ok=True)
        tracker.end()
        if isinstance(error, TimeoutError):
            raise _refused(job, "its shell did not run the command") from None
        raise
    if failure := await launcher.confirm(job, launch):
        raise failure
    return launch.warning
