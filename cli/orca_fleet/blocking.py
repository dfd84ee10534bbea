"""`Fleet`: the client for programs that do not use asyncio. Any thread may call it."""

import asyncio
import functools
import inspect
import os
import threading
from collections.abc import AsyncGenerator, Callable, Coroutine, Iterator
from typing import Any, Self, TypeVar

from orca_fleet.client.fleet import AsyncFleet
from orca_fleet.client.merge.undoable import wait_through_ctrl_c
from orca_fleet.client.methods import BlockingMethods
from orca_fleet.client.models.hosts import SelfTest
from orca_fleet.client.part import INTERNAL, Part
from orca_fleet.client.pull_merge import PullMergeCalls

_Result = TypeVar("_Result")


@functools.cache
def _loop() -> asyncio.AbstractEventLoop:
    """One for the whole process, as grpc.aio expects."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="orca-fleet", daemon=True).start()
    return loop


def _wait_for(work: Coroutine[Any, Any, _Result]) -> _Result:
    future = asyncio.run_coroutine_threadsafe(work, _loop())
    try:
        return future.result()
    finally:
        future.cancel()  # after a Ctrl-C


def _wait_for_clean_up(work: Coroutine[Any, Any, _Result]) -> _Result:
    """After a Ctrl-C it raises only once the work has cleaned up, however many more come."""
    idle = threading.Event()
    idle.set()

    async def run() -> _Result:
        idle.clear()
        try:
            return await work
        finally:
            idle.set()

    try:
        return _wait_for(run())
    finally:
        wait_through_ctrl_c(idle)


def _iterate(items: AsyncGenerator[_Result, None]) -> Iterator[_Result]:
    async def advance() -> _Result | None:
        return await anext(items, None)

    # If the caller leaves early, the loop closes the generator once it has been dropped.
    while (item := _wait_for(advance())) is not None:
        yield item


def _blocking(method: Callable[..., Any]) -> Callable[..., Any]:
    wait: Callable[[Any], Any] = _wait_for
    if inspect.isasyncgenfunction(method):
        wait = _iterate
    elif method is PullMergeCalls.merge:  # it has the user's checkout to put back
        wait = _wait_for_clean_up

    @functools.wraps(method)
    def call(self: "Fleet", /, *arguments: object, **options: object) -> object:
        return wait(getattr(self._client, method.__name__)(*arguments, **options))

    return call


class Fleet(BlockingMethods):
    """Your hosts and their jobs. It starts the controller when it needs one. Failures are FleetErrors.

    `home` takes the place of ORCA_FLEET_HOME. `on_notice` is given what the command line prints as notes.
    """

    def __init__(
        self, home: str | os.PathLike[str] | None = None, *, on_notice: Callable[[str], None] | None = None
    ) -> None:
        _loop()
        self._client = AsyncFleet(home, on_notice=on_notice)

    def close(self) -> None:
        """Closes the connection. The controller and the jobs go on."""
        _wait_for(self._client.close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def self_test(self) -> SelfTest:
        """Takes a job through its life in a scratch fleet on this machine. Your own fleet is not used."""
        from orca_fleet.self_test import runner

        return _wait_for_clean_up(runner.run(self._client.connection.notice))


for _part in Part.__subclasses__():
    for _method in set(_part.methods()) - INTERNAL:
        setattr(Fleet, _method.__name__, _blocking(_method))
