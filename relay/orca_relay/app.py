"""Puts the relay together, and takes it apart within its deadline."""

import asyncio
import os
from collections.abc import Sequence
from functools import partial

from orca_machine.daemon import inheritance, lifecycle, machines, service
from orca_machine.daemon.service import Step, Tasks
from orca_proto import PROTOCOL, VERSION, rpc
from orca_proto.v1.job_calls_pb2_grpc import add_RelayServicer_to_server
from orca_proto.v1.relay_pb2 import Welcome
from orca_relay.admin import recovery, vitals
from orca_relay.agents.status.statuses import Statuses
from orca_relay.alerts.alerts import Alerts
from orca_relay.api import admin as admin_servicer
from orca_relay.api import agents as agents_servicer
from orca_relay.api import alerts as alerts_servicer
from orca_relay.api import attach_channel
from orca_relay.api import tasks as tasks_servicer
from orca_relay.api import worktrees as worktrees_servicer
from orca_relay.api.jobs import RelayServicer
from orca_relay.jobs import space
from orca_relay.jobs.environment import LoginEnvironment
from orca_relay.jobs.holders import Zygote
from orca_relay.jobs.table import Jobs
from orca_relay.launch.launcher import Launcher
from orca_relay.launch.starting import Starter
from orca_relay.link.feed import Feed
from orca_relay.link.links import Links
from orca_relay.parts import Parts
from orca_relay.paths import RelayPaths
from orca_relay.store.requests import Requests
from orca_relay.store.store import Store, doubt
from orca_relay.terminal.model import new_model
from orca_relay.worktrees.worktrees import Worktrees

_TIDY_SECONDS = 300.0
# A controller that is waiting for this relay connects well within this time.
_FIRST_LINK_SECONDS = 1.0
# Long enough for a Retire to be answered. Streams would never end by themselves.
_LAST_CALLS_SECONDS = 0.1
_FIRST_PICTURE_SECONDS = 10.0


async def _tidy(store: Store, jobs: Jobs, statuses: Statuses, links: Links) -> None:
    await links.answered.wait()
    while True:
        await asyncio.to_thread(space.cap_logs, jobs.finished_files())
        await store.tidy()
        await statuses.tidy(jobs)
        await asyncio.sleep(_TIDY_SECONDS)
        await store.erase_removed()


async def _check_database(paths: RelayPaths, store: Store, links: Links) -> None:
    """The store's later reads and writes wait for it, and so does every call that needs one."""
    await links.answered.wait()
    await store.check(partial(recovery.damage, paths))


async def _load_screens(links: Links) -> None:
    """A process's first picture takes a fifth of a second. It is made once the relay's own start is over."""
    await links.answered.wait()
    await asyncio.to_thread(new_model)
    await asyncio.sleep(_FIRST_PICTURE_SECONDS)
    await asyncio.to_thread(lambda: new_model().picture(80, 24, 0))


async def _start(paths: RelayPaths, tasks: Tasks, stopping: asyncio.Event) -> Sequence[Step]:
    is_checked = recovery.before_start(paths)
    feed, store, zygote = Feed(), Store(paths.database), Zygote()
    login = LoginEnvironment(paths.runtime)
    tasks.optional("reading the login environment", login.get())
    worktrees = Worktrees(paths, store, login)
    jobs = Jobs(paths, store, feed, worktrees, tasks)
    await worktrees.repair()
    statuses = Statuses(paths, store, tasks)
    launcher = Launcher(paths, tasks, login, statuses)
    await statuses.open()
    jobs.added, jobs.store_rest = statuses.track, launcher.store_rest
    await jobs.adopt(launcher.adopt)
    requests = Requests(store, tasks)
    starter = Starter(paths, store, requests, jobs, worktrees, login, zygote, launcher)
    welcome = Welcome(
        protocol=PROTOCOL,
        relay_id=store.relay_id,
        version=VERSION,
        pid=os.getpid(),
        lane_socket=str(paths.lane_socket),
    )
    links = Links(welcome, feed, partial(vitals.read, paths.state, tasks))
    if not is_checked:
        tasks.retry("checking the database", partial(_check_database, paths, store, links))
    lane_server = await attach_channel.listen(paths.lane_socket, links, jobs, tasks)
    server = rpc.server(paths.socket)
    parts = Parts(paths, tasks, store, links, requests, login, jobs, worktrees, stopping)
    rpc.mount(add_RelayServicer_to_server, RelayServicer(tasks, links, requests, jobs, starter), server)
    agents_servicer.mount(server, parts, launcher, statuses)
    admin_servicer.mount(server, parts)
    worktrees_servicer.mount(server, parts)
    alerts = Alerts(parts, statuses)
    await alerts.open(feed)
    alerts_servicer.mount(server, parts, alerts)
    await tasks_servicer.mount(server, parts, feed, starter, launcher, alerts)
    await server.start()
    asyncio.get_running_loop().call_later(_FIRST_LINK_SECONDS, links.answered.set)
    tasks.start("watching jobs", jobs.watch())
    tasks.retry("tidying", partial(_tidy, store, jobs, statuses, links))
    tasks.optional("loading the screen model", _load_screens(links))

    async def close_sockets() -> None:
        lane_server.close()
        await server.stop(_LAST_CALLS_SECONDS)

    return [
        ("closing the sockets", close_sockets),
        ("saving screens", lambda: asyncio.gather(*(job.terminal.checkpoint() for job in jobs.loaded()))),
        ("saving statuses", statuses.close),
        ("ending tasks", tasks.close),
        ("ending the zygote", zygote.close),
        ("closing the store", store.close),
    ]


async def _start_or_doubt(paths: RelayPaths, tasks: Tasks, stopping: asyncio.Event) -> Sequence[Step]:
    try:
        return await _start(paths, tasks, stopping)
    except Exception:
        doubt(paths.database)  # a damaged row may be the cause
        raise


def run(paths: RelayPaths) -> None:
    inheritance.reset()
    paths.make()
    if lifecycle.take_lock(paths.serving_lock):
        lifecycle.keep_from_cleaners(paths.runtime)
        lifecycle.claim(paths.state / "relay.lock")
        machines.keep(paths.state)
        service.start_log(paths.log)
        service.run("relay", partial(_start_or_doubt, paths), (paths.serving_lock, paths.socket))
