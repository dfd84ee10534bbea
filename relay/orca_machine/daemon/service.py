"""The inside of a daemon: its log, its tasks, and a stop that keeps its deadline."""

import asyncio
import contextlib
import logging
import logging.handlers
import os
import resource
import signal
import time
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import uvloop

from orca_machine.daemon.lifecycle import STOP_SECONDS, inode
from orca_proto.errors import FleetError

log = logging.getLogger(__name__)

_Result = TypeVar("_Result")
Step = tuple[str, Callable[[], Awaitable[object]]]
Failed = Callable[[Exception], object]

# Three files of 2 MiB hold weeks of ordinary use.
LOG_BYTES = 2 << 20
OLD_LOGS = 2
# Each job and each link takes a descriptor or two, and the usual soft limit is 1024.
_DESCRIPTORS = 10240
# Each check is a stat of two files.
_GUARD_SECONDS = 1.0
# Cleaners of /tmp take what has not been touched for days.
_TOUCH_SECONDS = 3600.0
# The pause before failed work is tried again doubles: a passing fault costs little time, and a lasting one
# little CPU.
_FIRST_PAUSE_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 10.0
# A loop that has run this long since its last failure has recovered.
_RECOVERED_SECONDS = 5.0
# This many failures take a second and a half, after which a person should be told.
_LASTING_FAILURES = 5
# A failing disk fails for every job, and `ps` has room for a few lines.
_TROUBLES_NAMED = 3
INHERITED_DESCRIPTOR_LIMIT = resource.getrlimit(resource.RLIMIT_NOFILE)[0]


def start_log(path: Path) -> None:
    handler = logging.handlers.RotatingFileHandler(
        path, maxBytes=LOG_BYTES, backupCount=OLD_LOGS, encoding="utf-8", errors="backslashreplace"
    )
    formatter = logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%dT%H:%M:%SZ")
    formatter.converter = time.gmtime
    handler.setFormatter(formatter)
    logging.raiseExceptions = False  # a full disk loses log lines, nothing more
    logging.basicConfig(level=logging.INFO, handlers=[handler])
    for library in ("asyncssh", "alembic", "grpc"):
        logging.getLogger(library).setLevel(logging.WARNING)


def describe(error: BaseException) -> str:
    text = str(error) if isinstance(error, OSError | FleetError) else f"{type(error).__name__}: {error}"
    return text.encode(errors="backslashreplace").decode()


def _log_failure(name: str, outcome: str, error: BaseException) -> None:
    """A disk's or a peer's failure needs no traceback. Any other is a bug."""
    is_bug = not isinstance(error, OSError | FleetError)
    log.error("%s failed, %s: %s", name, outcome, describe(error), exc_info=error if is_bug else None)


def _ignore_failure(task: asyncio.Task[Any]) -> None:
    """Keeps asyncio from logging that nobody retrieved its exception."""
    if not task.cancelled():
        task.exception()


@dataclass(eq=False)
class _Failures:
    """The consecutive failures of one piece of work."""

    name: str
    count: int = 0
    cause: str = ""
    next_try: float = 0.0

    @property
    def is_over(self) -> bool:
        return time.monotonic() > self.next_try + _RECOVERED_SECONDS

    def add(self, error: Exception) -> float:
        """Returns the pause before the next try."""
        if self.is_over:
            self.count, self.cause = 0, ""
        if describe(error) != self.cause:
            _log_failure(self.name, "and is tried again", error)
        pause = min(_FIRST_PAUSE_SECONDS * 2.0 ** min(self.count, 20), _LONGEST_PAUSE_SECONDS)
        self.count += 1
        self.cause, self.next_try = describe(error), time.monotonic() + pause
        return pause


class Tasks:
    """Owns the work that outlives the call that began it. How work is started says what its failure does.

    start       ends the daemon, which restarts from what is on disk. Never for one job's work, whose
                failure would come again
    retry       is tried again after a pause, and listed by `troubles` while it goes on failing.
                `keep_trying` does the same in the caller's own task, and `call` for a plain function
    shared      is raised to those who await it
    optional    is logged: nothing depends on the work, or something else starts it again
    """

    def __init__(self) -> None:
        # Work that the daemon cannot do without has failed.
        self.broken = asyncio.Event()
        self._running: set[asyncio.Task[Any]] = set()
        self._failures: set[_Failures] = set()
        self._calling_again: set[Callable[[], object]] = set()

    def start(self, name: str, work: Coroutine[Any, Any, _Result]) -> asyncio.Task[_Result]:
        def ended(task: asyncio.Task[_Result]) -> None:
            if not task.cancelled() and (error := task.exception()):
                _log_failure(name, "so the daemon ends", error)
                self.broken.set()

        task = self.shared(name, work)
        task.add_done_callback(ended)
        return task

    def retry(
        self, name: str, work: Callable[[], Awaitable[_Result]], failed: Failed | None = None
    ) -> asyncio.Task[_Result]:
        return self.start(name, self.keep_trying(name, work, failed))

    async def keep_trying(
        self, name: str, work: Callable[[], Awaitable[_Result]], failed: Failed | None = None
    ) -> _Result:
        """Runs `work` from the top until it returns. `failed` is called with each error, and may raise it."""
        failures = _Failures(name)
        try:
            while True:
                try:
                    return await work()
                except Exception as error:
                    if failed:
                        failed(error)
                    self._failures.add(failures)
                    pause = failures.add(error)
                await asyncio.sleep(pause)
        finally:
            self._failures.discard(failures)

    def call(self, name: str, function: Callable[[], object], failed: Failed | None = None) -> None:
        """Calls it now, unless it has failed and is waiting for its next try."""

        async def again() -> None:
            function()
            self._calling_again.remove(function)

        if function in self._calling_again:
            return
        try:
            function()
        except Exception as error:
            _log_failure(name, "and is tried again", error)
            self._calling_again.add(function)
            self.retry(name, again, failed)

    def shared(self, name: str, work: Coroutine[Any, Any, _Result]) -> asyncio.Task[_Result]:
        task = asyncio.create_task(work, name=name)
        self._running.add(task)
        task.add_done_callback(self._forget)
        return task

    def optional(self, name: str, work: Coroutine[Any, Any, _Result]) -> asyncio.Task[_Result]:
        def ended(task: asyncio.Task[_Result]) -> None:
            if not task.cancelled() and (error := task.exception()):
                _log_failure(name, "and is left", error)

        task = self.shared(name, work)
        task.add_done_callback(ended)
        return task

    def troubles(self) -> list[str]:
        """For a person: the work that keeps failing."""
        lasting = [each for each in self._failures if each.count >= _LASTING_FAILURES and not each.is_over]
        said = sorted(f"{each.name} keeps failing, and is tried again: {each.cause}" for each in lasting)
        if len(said) > _TROUBLES_NAMED:
            return [*said[:_TROUBLES_NAMED], f"{len(said) - _TROUBLES_NAMED:,} more things keep failing"]
        return said

    async def close(self) -> None:
        for task in self._running:
            task.cancel()
        try:
            if self._running:
                await asyncio.wait(self._running)
        finally:
            for task in self._running:
                log.error("the task %r did not stop", task.get_name())

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._running.discard(task)
        _ignore_failure(task)


class Changes:
    """Wakes whoever waits for some condition on state that its owner changes."""

    def __init__(self) -> None:
        self._event = asyncio.Event()

    def announce(self) -> None:
        self._event.set()
        self._event = asyncio.Event()

    def since_now(self) -> Callable[[], bool]:
        """A condition that holds once anything more has been announced."""
        return self._event.is_set

    async def until(self, condition: Callable[[], object], seconds: float | None = None) -> bool:
        try:
            async with asyncio.timeout(seconds):
                while not condition():
                    await self._event.wait()
        except TimeoutError:
            return False
        return True


async def race(*works: Coroutine[Any, Any, object]) -> None:
    """Runs them until one ends, cancels the others, and raises what the first raised."""
    tasks = [asyncio.create_task(work) for work in works]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in tasks:
            if task in done:
                task.result()
    finally:
        for task in tasks:
            task.cancel()
            task.add_done_callback(_ignore_failure)  # it may fail instead


async def shut_down(steps: Sequence[Step], seconds: float = STOP_SECONDS) -> list[str]:
    """Runs every step, each within its share of the time left. Returns those that did not finish."""

    async def take(step: Callable[[], Awaitable[object]]) -> None:
        await step()  # in a task: a bare `gather` that is cancelled would log a traceback

    deadline = time.monotonic() + seconds
    unfinished = []
    for done, (name, step) in enumerate(steps):
        task = asyncio.create_task(take(step))
        await asyncio.wait([task], timeout=(deadline - time.monotonic()) / (len(steps) - done))
        if not task.done():
            task.cancel()
            log.error("stopping: %s timed out", name)
        elif error := task.exception():
            log.error("stopping: %s failed", name, exc_info=error)
        else:
            continue
        unfinished.append(name)
    return unfinished


async def _guard(files: Sequence[Path]) -> None:
    """Returns once one of them has been removed or replaced."""
    known = {path: inode(path) for path in files}
    touch_at = time.time() + _TOUCH_SECONDS
    while all(was and inode(path) == was for path, was in known.items()):
        await asyncio.sleep(_GUARD_SECONDS)
        if time.time() > touch_at:
            touch_at = time.time() + _TOUCH_SECONDS
            for folder in {file.parent for file in files}:
                for path in folder.glob("*"):
                    with contextlib.suppress(OSError):
                        os.utime(path, follow_symlinks=False)
    log.warning("its lock or its socket has been removed from %s", files[0].parent)


def run(
    name: str,
    start: Callable[[Tasks, asyncio.Event], Awaitable[Sequence[Step]]],
    found_by: Sequence[Path] = (),
    restart: Callable[[], object] | None = None,
) -> NoReturn:
    """Runs a daemon until it is signalled or stops itself. `start` returns the steps of its shutdown.

    It also stops if it loses a file that it is `found_by`: nobody could reach it, and a second would start.
    And it stops if its tasks are broken. `restart` is then called last, for a daemon with no supervisor.
    """

    async def live() -> None:
        tasks, stopping = Tasks(), asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stopping.set)
        steps = await start(tasks, stopping)
        log.info("the %s started as pid %d", name, os.getpid())
        await race(stopping.wait(), tasks.broken.wait(), _guard(found_by))
        status = 0 if stopping.is_set() else 1  # so that a supervisor starts it again
        unfinished = await shut_down(steps)
        detail = f" without finishing: {', '.join(unfinished)}" if unfinished else ""
        log.info("the %s stopped%s", name, detail)
        logging.shutdown()
        if restart and tasks.broken.is_set() and not stopping.is_set():
            restart()
        os._exit(status)  # a thread stuck on a disk must not outlast the deadline

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _DESCRIPTORS if hard == resource.RLIM_INFINITY else min(hard, _DESCRIPTORS)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
    uvloop.run(live())
    raise AssertionError("the daemon returned")
