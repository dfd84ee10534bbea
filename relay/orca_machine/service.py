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
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import uvloop

from orca_machine.daemon import STOP_SECONDS, inode

log = logging.getLogger(__name__)

_Result = TypeVar("_Result")
Step = tuple[str, Callable[[], Awaitable[object]]]

# Three files of 2 MiB hold weeks of ordinary use.
LOG_BYTES = 2 << 20
OLD_LOGS = 2
# Each job and each link takes a descriptor or two, and the usual soft limit is 1024.
_DESCRIPTORS = 10240
# It costs a look at two files.
_GUARD_SECONDS = 1.0
# Cleaners of /tmp take what has not been touched for days.
_TOUCH_SECONDS = 3600.0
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


class Tasks:
    """Owns the work that outlives the call that began it. One task's failure ends no other."""

    def __init__(self) -> None:
        self._running: set[asyncio.Task[Any]] = set()

    def start(self, name: str, work: Coroutine[Any, Any, _Result]) -> asyncio.Task[_Result]:
        """Starts work whose failure is logged."""
        task = self.shared(name, work)
        task.add_done_callback(self._report)
        return task

    def shared(self, name: str, work: Coroutine[Any, Any, _Result]) -> asyncio.Task[_Result]:
        """Starts work whose failure is an answer for its callers, who may have gone."""
        task = asyncio.create_task(work, name=name)
        self._running.add(task)
        task.add_done_callback(self._forget)
        return task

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
        if not task.cancelled():
            task.exception()

    @staticmethod
    def _report(task: asyncio.Task[Any]) -> None:
        if not task.cancelled() and (error := task.exception()):
            log.error("the task %r failed", task.get_name(), exc_info=error)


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
            task.add_done_callback(lambda done: done.cancelled() or done.exception())  # it may fail instead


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
            for path in [each for folder in {file.parent for file in files} for each in folder.glob("*")]:
                with contextlib.suppress(OSError):
                    os.utime(path, follow_symlinks=False)
    log.warning("its lock or its socket has been removed from %s", files[0].parent)


def run(
    name: str, start: Callable[[asyncio.Event], Awaitable[Sequence[Step]]], found_by: Sequence[Path] = ()
) -> NoReturn:
    """Runs a daemon until a signal or its own wish stops it. `start` returns the steps of its stop.

    It also stops if it loses a file that it is `found_by`: nobody could reach it, and a second would start.
    """

    async def live() -> None:
        stopping = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stopping.set)
        steps = await start(stopping)
        log.info("the %s started as pid %d", name, os.getpid())
        await race(stopping.wait(), _guard(found_by))
        status = 0 if stopping.is_set() else 1  # so that a supervisor starts it again
        unfinished = await shut_down(steps)
        log.info(
            "the %s stopped%s", name, f" without finishing: {', '.join(unfinished)}" if unfinished else ""
        )
        logging.shutdown()
        os._exit(status)  # a thread stuck on a disk must not outlast the deadline

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _DESCRIPTORS if hard == resource.RLIM_INFINITY else min(hard, _DESCRIPTORS)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
    uvloop.run(live())
    raise AssertionError("the daemon returned")
