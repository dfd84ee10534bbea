"""Passing our stdin on to jobs."""

from collections.abc import Awaitable, Sequence
from typing import TypeVar

from orca_fleet.client.models.jobs import Job
from orca_fleet.commands import options
from orca_fleet.commands.invocation import Invocation
from orca_fleet.terminal import console
from orca_proto.errors import Code, FleetError

_Result = TypeVar("_Result")


def check(*, wait: bool, restart: bool, request_id: str | None) -> None:
    """For a command's --stdin."""
    if not wait:
        raise FleetError(Code.BAD_INPUT, "--stdin goes with --wait", "Add --wait, or leave it out.")
    if restart or request_id:
        raise FleetError(
            Code.BAD_INPUT,
            "--stdin cannot go with --restart or --request-id, as its input can be read only once",
            "Copy the input to the host with `orca-fleet cp`, and have the command read that file.",
        )


def after_prompt(prompt: str | None, file: str | None) -> str | None:
    """For an agent's --stdin: the prompt, and then the input."""
    given = None if "-" in (prompt, file) else options.prompt_text(prompt, file)
    return "\n\n".join(filter(None, [given, options.prompt_text("-", None)]))


async def _pass_on(cli: Invocation, jobs: Sequence[Job]) -> None:
    import asyncio

    piece = None
    while piece != b"":
        try:
            piece = await console.read_input()
        except OSError as error:
            names = " ".join(job.name for job in jobs)
            hint = f"{names} still waits for input; `orca-fleet stop {names}` stops it."
            raise FleetError(Code.FAILED, f"stdin cannot be read: {error.strerror}", hint) from None
        await asyncio.gather(*(cli.fleet.feed(job.id, piece) for job in jobs))


async def while_passing_stdin(cli: Invocation, jobs: Sequence[Job], waiting: Awaitable[_Result]) -> _Result:
    """Each job gets all of the input, and then its end. A job may exit without reading it."""
    import asyncio

    if not jobs:
        return await waiting
    passing, result = asyncio.create_task(_pass_on(cli, jobs)), asyncio.ensure_future(waiting)
    try:
        await asyncio.wait([passing, result], return_when=asyncio.FIRST_COMPLETED)
        if passing.done():
            passing.result()
        return await result
    finally:
        passing.cancel()
        result.cancel()
