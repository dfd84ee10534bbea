"""One run of a command: its client, its output, and how it ends."""

import contextlib
import dataclasses
import json
import signal
import sys
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, TypeVar

from orca_fleet.client.models.jobs import TIMEOUT_GRACE_SECONDS, Job, PartialFailure
from orca_fleet.render import job_table
from orca_fleet.terminal import console
from orca_proto.errors import NO_ANSWER, Code, FleetError
from orca_proto.names import printable

if TYPE_CHECKING:
    from orca_fleet.client.fleet import AsyncFleet

_Answer = TypeVar("_Answer")

_BAD_INPUT = (Code.BAD_INPUT, Code.NOT_FOUND, Code.NAME_TAKEN, Code.REQUEST_CONFLICT)
_STATUSES: dict[str, int] = {**dict.fromkeys(_BAD_INPUT, 2), **dict.fromkeys(NO_ANSWER, 3), Code.TIMEOUT: 4}
NEEDS_A_PERSON, TIMED_OUT, OUR_FAILURE, INTERRUPTED = 5, 124, 125, 130
# The alarm repeats at this interval, because reporting the time-out may block too.
_OVERDUE_SECONDS = 1.0
# Three years. The system's timer takes little more.
_LONGEST_ALARM_SECONDS = 1e8


class Overdue(SystemExit):
    """A command is well past its --timeout. asyncio lets a SystemExit through from wherever it is raised."""

    code: int


def _jsonable(value: Any) -> Any:
    if isinstance(value, datetime):
        return value.isoformat(timespec="milliseconds").replace("+00:00", "Z")
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}


def _print(line: str) -> None:
    """Bypasses Python's buffer, which would keep a failed write and fail again with each later one."""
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
        self._interruption: FleetError | None = None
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

    def partial_result(self, as_json: dict[str, object], as_text: str) -> None:
        """What has succeeded, before a failure. The text is printed at once, and the JSON with the error."""
        self.partial = as_json
        if not self.json:
            self.result(None, as_text)

    def note_unless_json(self, text: str) -> None:
        """For what the JSON result says too."""
        if not self.json:
            self.note(text)

    def note_uncovered(self, reasons: Mapping[str, str]) -> None:
        for host, reason in reasons.items():
            self.note_unless_json(f"{host} is not covered: {reason}")

    def note_start(self, jobs: Sequence[Job]) -> None:
        """Says where new jobs got less than was asked for."""
        for job in jobs:
            for each in job.downgrades:
                instead = f"{each['to']} in place of {each['from']}"
                self.note_unless_json(f"{job.name}: {instead}: {each['reason']}")
        self.note_deliveries(jobs)

    def note_deliveries(self, jobs: Sequence[Job]) -> None:
        for job in jobs:
            if job.delivery_reason:
                stage = "failed" if job.delivery == "failed" else f"is {job.delivery}"
                self.note_unless_json(f"{job.name}: the prompt {stage}: {job.delivery_reason}")

    def if_interrupted(self, message: str, hint: str = "") -> None:
        """Sets what to say after a Ctrl-C."""
        self._interruption = FleetError("interrupted", message, hint)

    async def about(self, jobs: Sequence[Job]) -> dict[str, object]:
        """The JSON of a command about these jobs."""
        hosts = await self.fleet.hosts() if self.json else []
        return {"jobs": jobs, "hosts": [host for host in hosts if any(job.host == host.name for job in jobs)]}

    async def show_jobs(self, jobs: Sequence[Job], text: str | None = None) -> None:
        """Prints the result of a command about these jobs. Without `text`, that is their table."""
        self.result(await self.about(jobs), job_table.table(jobs) if text is None else text)

    async def once(
        self,
        request_id: str | None,
        request: object,
        kind: type[_Answer],
        work: Callable[[], Awaitable[_Answer]],
    ) -> _Answer:
        """Makes a change at most once, where the controller does not keep its request id."""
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
        """Reports that the output could not be written: on stderr, even with --json."""
        self.json = False
        hint = "Whatever the command has changed stays changed."
        return self.fail(FleetError(Code.FAILED, f"its output could not be written: {cause.strerror}", hint))

    @contextlib.contextmanager
    def within(self, seconds: float | None) -> Iterator[None]:
        """Backs up a time-out with an alarm.

        The loop may be blocked, as by a reader of our output that has stopped, or the controller may not
        answer our last questions. After an error, the alarm stays set until we exit.
        """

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

    def run(self, work: Awaitable[int | None]) -> int:
        """Runs a command's function, and returns the exit status."""
        import asyncio
        import logging

        trace = logging.StreamHandler() if self.verbose else logging.NullHandler()
        logging.basicConfig(
            level=logging.DEBUG, format="%(relativeCreated)6d ms %(message)s", handlers=[trace]
        )
        try:
            return asyncio.run(self._run_and_close(work))
        except Overdue:
            hint = "Its output is not being read, or the controller does not answer. Nothing was stopped."
            return self.fail(FleetError(Code.TIMEOUT, "it timed out", hint))
        except (KeyboardInterrupt, asyncio.CancelledError):
            if self._interruption:
                self.fail(self._interruption)
            return INTERRUPTED
        except BrokenPipeError:  # as under `| head`
            return 128 + signal.SIGPIPE

    async def _run_and_close(self, work: Awaitable[int | None]) -> int:
        try:
            return await work or 0
        except PartialFailure as error:
            self.partial = await self.about(error.jobs)
            raise
        finally:
            if self._fleet:
                await self._fleet.close()
