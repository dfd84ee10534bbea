"""The progress of a long command, and the questions of a login."""

import contextlib
import os
import sys
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from orca_fleet.client.models.hosts import Host
from orca_fleet.commands.invocation import Invocation
from orca_fleet.terminal import console
from orca_proto.errors import Code, FleetError

if TYPE_CHECKING:
    import rich.progress


class Progress:
    """A bar on a terminal, and otherwise one line for each step."""

    def __init__(self, cli: Invocation) -> None:
        self._cli = cli
        self._seen: set[str] = set()
        self._bar: rich.progress.Progress | None = None

    def __call__(self, step: str, done: int, total: int) -> None:
        if sys.stderr.isatty():
            bar = self._bar = self._bar or _new_bar()
            sent = f"{done / 1e6:.1f} of {total / 1e6:.1f} MB" if total else ""
            bar.update(bar.task_ids[0], description=step, completed=done, total=total or None, sent=sent)
            bar.start()
        elif step not in self._seen and not self._cli.json:
            self._seen.add(step)
            self._cli.note(step[:1].lower() + step[1:])

    def close(self) -> None:
        if self._bar:
            self._bar.stop()
        self._bar = None

    async def ask(self, question: str, echo: bool) -> str | None:
        self.close()
        return await console.ask(question, echo)


def _new_bar() -> "rich.progress.Progress":
    from rich import progress
    from rich.console import Console

    bar = progress.Progress(
        progress.SpinnerColumn(),
        progress.TextColumn("{task.description}"),
        progress.BarColumn(),
        progress.TextColumn("{task.fields[sent]}"),
        console=Console(stderr=True),
        transient=True,
    )
    bar.add_task("", total=None, sent="")
    return bar


async def logging_in(
    cli: Invocation, change: Callable[..., Awaitable[Host]], accept_new_key: bool = False
) -> Host:
    """Runs a call that connects to a host. If there is a terminal, its questions go to the user."""
    present = os.isatty(0) and os.isatty(2)
    with contextlib.closing(Progress(cli)) as progress:
        ask = progress.ask if present else None
        try:
            return await change(accept_new_host_key=accept_new_key, progress=progress, ask=ask)
        except FleetError as error:
            if error.code != Code.HOST_KEY_UNKNOWN or not error.fingerprint or not present:
                raise
            answer = await progress.ask(f"{error.message}\nTrust it and add it to known_hosts? [y/N] ", True)
            if (answer or "").strip().lower() not in ("y", "yes", error.fingerprint.lower()):
                raise
            fingerprint = error.fingerprint
        return await change(accept_new_host_key=fingerprint, progress=progress, ask=ask)
