"""`Fleet`: the client for programs that do not use asyncio. Any thread may call it."""

import asyncio
import functools
import os
import threading
from collections.abc import AsyncGenerator, Callable, Coroutine, Iterator
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from orca_fleet.client.fleet import AsyncFleet
from orca_fleet.client.merge.undoable import wait_through_ctrl_c

_Arguments = ParamSpec("_Arguments")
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


def _call(
    method: Callable[Concatenate[AsyncFleet, _Arguments], Coroutine[Any, Any, _Result]],
    wait: Callable[[Coroutine[Any, Any, _Result]], _Result] = _wait_for,
) -> Callable[Concatenate["Fleet", _Arguments], _Result]:
    @functools.wraps(method)
    def call(self: "Fleet", /, *arguments: _Arguments.args, **options: _Arguments.kwargs) -> _Result:
        return wait(method(self._client, *arguments, **options))

    return call


def _stream(
    method: Callable[Concatenate[AsyncFleet, _Arguments], AsyncGenerator[_Result, None]],
) -> Callable[Concatenate["Fleet", _Arguments], Iterator[_Result]]:
    @functools.wraps(method)
    def stream(
        self: "Fleet", /, *arguments: _Arguments.args, **options: _Arguments.kwargs
    ) -> Iterator[_Result]:
        items = method(self._client, *arguments, **options)

        async def advance() -> _Result | None:
            return await anext(items, None)

        # If the caller leaves early, the loop closes the generator once it has been dropped.
        while (item := _wait_for(advance())) is not None:
            yield item

    return stream


class Fleet:
    """Your hosts and their jobs. It starts the controller when it needs one. Failures are FleetErrors.

    `home` takes the place of ORCA_FLEET_HOME. `on_notice` hears what the command line prints as notes.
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

    add_host = _call(AsyncFleet.add_host)
    set_host = _call(AsyncFleet.set_host)
    remove_host = _call(AsyncFleet.remove_host)
    hosts = _call(AsyncFleet.hosts)
    host = _call(AsyncFleet.host)
    host_log = _call(AsyncFleet.host_log)
    log_in = _call(AsyncFleet.log_in)
    upgrade_host = _call(AsyncFleet.upgrade_host)
    doctor = _call(AsyncFleet.doctor)
    self_test = _call(AsyncFleet.self_test, _wait_for_clean_up)
    ports = _call(AsyncFleet.ports)
    copy = _call(AsyncFleet.copy)
    forward = _stream(AsyncFleet.forward)

    add_alert_rule = _call(AsyncFleet.add_alert_rule)
    remove_alert_rule = _call(AsyncFleet.remove_alert_rule)
    test_alert_rule = _call(AsyncFleet.test_alert_rule)
    alert_rules = _call(AsyncFleet.alert_rules)

    run = _call(AsyncFleet.run)
    jobs = _call(AsyncFleet.jobs)
    job = _call(AsyncFleet.job)
    send = _call(AsyncFleet.send)
    signal = _call(AsyncFleet.signal)
    screen = _call(AsyncFleet.screen)
    wait = _call(AsyncFleet.wait)
    stop = _call(AsyncFleet.stop)
    remove = _call(AsyncFleet.remove)
    logs = _stream(AsyncFleet.logs)
    events = _stream(AsyncFleet.events)

    agents = _call(AsyncFleet.agents)
    prompt = _call(AsyncFleet.prompt)
    prompts = _call(AsyncFleet.prompts)
    cancel_prompt = _call(AsyncFleet.cancel_prompt)
    retry_prompt = _call(AsyncFleet.retry_prompt)
    answer = _call(AsyncFleet.answer)
    interrupt = _call(AsyncFleet.interrupt)

    fan_out = _call(AsyncFleet.fan_out)
    diff = _call(AsyncFleet.diff)
    compare = _call(AsyncFleet.compare)
    pull = _call(AsyncFleet.pull)
    merge = _call(AsyncFleet.merge, _wait_for_clean_up)
    sync = _call(AsyncFleet.sync)
    worktrees = _call(AsyncFleet.worktrees)
    create_worktree = _call(AsyncFleet.create_worktree)
    remove_worktree = _call(AsyncFleet.remove_worktree)
    prune = _call(AsyncFleet.prune)

    history = _call(AsyncFleet.history)
    usage = _call(AsyncFleet.usage)
    resume = _call(AsyncFleet.resume)
    move = _call(AsyncFleet.move)
    accounts = _call(AsyncFleet.accounts)
    add_account = _call(AsyncFleet.add_account)
    use_account = _call(AsyncFleet.use_account)
    remove_account = _call(AsyncFleet.remove_account)
    transcript = _stream(AsyncFleet.transcript)
    dispatch = _call(AsyncFleet.dispatch)
    add_task = _call(AsyncFleet.add_task)
    tasks = _call(AsyncFleet.tasks)
    task = _call(AsyncFleet.task)
    wait_for_plan = _call(AsyncFleet.wait_for_plan)
    approve = _call(AsyncFleet.approve)
    reject = _call(AsyncFleet.reject)
    retry = _call(AsyncFleet.retry)
    cancel = _call(AsyncFleet.cancel)
    abandon = _call(AsyncFleet.abandon)
    remove_plan = _call(AsyncFleet.remove_plan)
    inbox = _call(AsyncFleet.inbox)
    acknowledge = _call(AsyncFleet.acknowledge)
    reply = _call(AsyncFleet.reply)
