"""orca-fleet handoff."""

import contextlib
import shlex
from collections.abc import Iterator

from orca_fleet.client.models.jobs import Preference
from orca_fleet.commands import options, waiting
from orca_fleet.commands.invocation import Invocation
from orca_fleet.commands.options import AGENT, REQUEST_ID
from orca_fleet.commands.registry import argument, command, either, option, switch
from orca_machine.files import atomic
from orca_proto.errors import Code, FleetError
from orca_proto.names import as_bytes


@contextlib.contextmanager
def _keeping(cli: Invocation, prompt: str | None) -> Iterator[None]:
    """A failure names a file that has the prompt, as one from stdin is in no shell's history."""
    try:
        yield
    except FleetError as error:
        if prompt:
            with contextlib.suppress(OSError, FleetError):
                paths = cli.fleet.connection.paths
                paths.make()
                atomic.write(file := paths.state / "handoff-prompt", as_bytes(prompt), mode=0o600)
                error.hint = (
                    f"{error.hint} Your prompt is kept: `--prompt - <{shlex.quote(str(file))}`.".strip()
                )
        raise


@command("handoff")
async def _handoff(
    cli: Invocation,
    host: str = argument("HOST", "The host to continue on.", options.complete_hosts),
    words: str | None = argument("[PROMPT]", "The same as --prompt.", default=None),
    agent: str | None = option("AGENT", "Take this agent's newest conversation.", panel=AGENT),
    name: str | None = option("NAME", "Name the job and its worktree."),
    prompt: str | None = option("TEXT", "What to do next; - reads stdin.", panel=AGENT),
    model: str | None = option("MODEL", "The agent's model, as it names it.", panel=AGENT),
    yolo: bool = switch("--yolo", "Let the agent act without asking.", panel=AGENT),
    prefer: Preference | None = options.PREFER,
    account: str | None = option("NAME", "The account to use there.", panel=AGENT),
    sandbox: bool | None = either("--sandbox", "Confine it, as `run --sandbox` does."),
    env: list[str] | None = option("NAME[=VALUE]", "Set a variable; NAME alone copies it from here."),
    request_id: str | None = REQUEST_ID,
) -> int:
    """Continue this folder's newest conversation on a host, with your uncommitted work."""
    if None not in (words, prompt):
        raise FleetError(Code.BAD_INPUT, "two prompts were given", "Put the prompt in quotes, as one word.")
    text = options.prompt_text(prompt if words is None else words, None)
    cli.if_interrupted("the handoff may go on", "`orca-fleet ps` shows whether its job has started.")
    with _keeping(cli, text):
        job = await cli.fleet.handoff(
            host,
            agent=agent,
            name=name,
            prompt=text,
            model=model,
            yolo=yolo,
            prefer=prefer,
            account=account,
            sandbox=sandbox,
            env=options.environment(env, None),
            request_id=request_id,
        )
    cli.note_start([job])
    if text is None:
        cli.note(f"{job.name} waits for you: `orca-fleet prompt {job.name} TEXT` has it go on")
    await cli.show_jobs([job])
    return waiting.status_after_start([job])
