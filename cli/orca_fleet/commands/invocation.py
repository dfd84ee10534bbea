"""What every command shares: its client, --json and --verbose, and how it ends."""

import contextlib
import dataclasses
import inspect
import json
import signal
import sys
from collections.abc import Awaitable, Callable, Iterator
from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from orca_fleet.client.models.jobs import TIMEOUT_GRACE_SECONDS, Job, PartialFailure
from orca_fleet.terminal import console
from orca_proto.errors import NO_ANSWER, Code, FleetError
from orca_proto.names import printable

if TYPE_CHECKING:
    from orca_fleet.client.fleet import AsyncFleet

_Answer = TypeVar("_Answer")

Json = Annotated[bool, typer.Option("--json", help="Print JSON on stdout, and nothing else.")]
Verbose = Annotated[bool, typer.Option("--verbose", help="Trace to stderr.")]

_BAD_INPUT = (Code.BAD_INPUT, Code.NOT_FOUND, Code.NAME_TAKEN, Code.REQUEST_CONFLICT)
_STATUSES: dict[str, int] = {**dict.fromkeys(_BAD_INPUT, 2), **dict.fromkeys(NO_ANSWER, 3), Code.TIMEOUT: 4}
NEEDS_A_PERSON, TIMED_OUT, OUR_FAILURE, INTERRUPTED = 5, 124, 125, 130
# For each step of an overdue command's end, as that may be held up by the same thing.
_OVERDUE_SECONDS = 1.0
# Three years. The system's timer takes little more.
_LONGEST_ALARM_SECONDS = 1e8


class Overdue(SystemExit):
    """A command is well past its --timeout. asyncio lets a SystemExit through from wherever it is raised."""

    def __init__(self, status: int) -> None:
        self.status = status


def _jsonable(value: Any) -> Any:
    if isinstance(value, datetime):
        return value.isoformat(timespec="milliseconds").replace("+00:00", "Z")
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}


def _print(line: str) -> None:
    """Past Python's buffer, which would keep what has failed and fail again with each later write."""
    sys.stdout.flush()
    console.write(f"{line}\n".encode(sys.stdout.encoding, "backslashreplace"))


class Invocation:
    def __init__(self) -> None:
        self.json = False
        self.verbose = False
        # The exit status will be a job's own, so our failures need statuses that jobs rarely use.
        self.passes_status_on = False
        # What has succeeded so far, to print beside an error.
        self.partial: dict[str, object] = {}
        self.if_interrupted: FleetError | None = None
        self._fleet: AsyncFleet | None = None

    @property
    def fleet(self) -> "AsyncFleet":
        if self._fleet is None:
            from orca_fleet.client.fleet import AsyncFleet

            self._fleet = AsyncFleet(on_notice=self.note)
        return self._fleet

    def note(self, text: str) -> None:
        print(f"orca-fleet: {printable(text)}", file=sys.stderr, flush=True)

    def result(self, as_json: object, as_text: str) -> None:
        if self.json:
            _print(json.dumps(as_json, default=_jsonable))
        elif as_text:
            _print(as_text)

    async def about(self, jobs: list[Job]) -> dict[str, object]:
        """The JSON of a command about these jobs."""
        hosts = await self.fleet.hosts() if self.json else []
        return {"jobs": jobs, "hosts": [host for host in hosts if any(job.host == host.name for job in jobs)]}

    async def once(
        self,
        request_id: str | None,
        request: object,
        kind: type[_Answer],
        work: Callable[[], Awaitable[_Answer]],
    ) -> _Answer:
        """For a change whose request id the controller does not keep."""
        from orca_fleet.client import idempotency

        return await idempotency.once(self.fleet.connection.paths.state, request_id, request, kind, work)

    def fail(self, error: FleetError) -> int:
        described = {"code": error.code, "message": error.message, "hint": error.hint or None}
        try:
            self.result({**self.partial, "error": described}, "")
        except OSError as cause:
            if not isinstance(cause, BrokenPipeError):
                self.fail_to_print(cause)
        if not self.json:
            self.note(error.message + (f"\n  {error.hint}" if error.hint else ""))
        if self.passes_status_on:
            return TIMED_OUT if error.code == Code.TIMEOUT else OUR_FAILURE
        return _STATUSES.get(error.code, 1)

    def fail_to_print(self, cause: OSError) -> int:
        """It is said on stderr, even with --json."""
        self.json = False
        hint = "Whatever the command has changed stays changed."
        return self.fail(FleetError(Code.FAILED, f"its output could not be written: {cause.strerror}", hint))

    @contextlib.contextmanager
    def within(self, seconds: float | None) -> Iterator[None]:
        """Backs up a time-out, for when the loop is blocked, as by a reader of our output that has stopped,
        or the controller does not answer what we ask after it. After an error, it holds until we exit."""

        def on_alarm(*_: object) -> None:
            raise Overdue(TIMED_OUT if self.passes_status_on else _STATUSES[Code.TIMEOUT])

        if seconds is not None:
            signal.signal(signal.SIGALRM, on_alarm)
            due = min(seconds + TIMEOUT_GRACE_SECONDS, _LONGEST_ALARM_SECONDS)
            signal.setitimer(signal.ITIMER_REAL, due, _OVERDUE_SECONDS)
        yield
        signal.setitimer(signal.ITIMER_REAL, 0)

    def finish_cleanly(self) -> None:
        """The first signal cancels the command, and no later one cuts its clean-up short."""
        import asyncio

        task = asyncio.current_task()
        assert task

        def on_signal() -> None:
            if task.cancelling():
                self.note("it is cleaning up, and ends in a moment")
            else:
                task.cancel()

        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN:
                task.get_loop().add_signal_handler(number, on_signal)

    async def perform(self, work: Awaitable[int | None]) -> int:
        try:
            return await work or 0
        except PartialFailure as error:
            self.partial = await self.about(error.jobs)
            raise
        finally:
            if self._fleet:
                await self._fleet.close()


def command(
    app: typer.Typer, name: str, **settings: Any
) -> Callable[[Callable[..., Awaitable[int | None]]], None]:
    """Registers `async def f(cli: Invocation, ...)`, adding the options that all commands have."""

    def register(function: Callable[..., Awaitable[int | None]]) -> None:
        def run(
            context: typer.Context, as_json: Json = False, verbose: Verbose = False, **arguments: object
        ) -> int:
            import asyncio
            import logging

            cli: Invocation = context.obj
            cli.json, cli.verbose = cli.json or as_json, cli.verbose or verbose
            trace = logging.StreamHandler() if cli.verbose else logging.NullHandler()
            logging.basicConfig(
                level=logging.DEBUG, format="%(relativeCreated)6d ms %(message)s", handlers=[trace]
            )
            try:
                return asyncio.run(cli.perform(function(cli, **arguments)))
            except Overdue:
                hint = "Its output is not being read, or the controller does not answer. Nothing was stopped."
                return cli.fail(FleetError(Code.TIMEOUT, "it timed out", hint))
            except (KeyboardInterrupt, asyncio.CancelledError):
                if cli.if_interrupted:
                    cli.fail(cli.if_interrupted)
                return INTERRUPTED
            except BrokenPipeError:  # as under `| head`
                return 128 + signal.SIGPIPE

        context, *common, _ = inspect.signature(run).parameters.values()
        own = list(inspect.signature(function).parameters.values())[1:]
        parameters = [each.replace(kind=inspect.Parameter.KEYWORD_ONLY) for each in (context, *own, *common)]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {each.name: each.annotation for each in parameters}
        app.command(name, help=inspect.getdoc(function), **settings)(run)

    return register
