"""orca-fleet ps."""

import contextlib
import shutil
import sys
from collections.abc import Callable, Sequence

from orca_fleet.client.models.hosts import Host
from orca_fleet.client.models.jobs import Job
from orca_fleet.commands.invocation import Invocation
from orca_fleet.commands.options import ONLY_HOST, ONLY_REPO
from orca_fleet.commands.registry import command, switch
from orca_fleet.render import job_table, layout

# Ages tick, and a change of tool makes no event.
_REDRAW_SECONDS = 1.0
# A burst of events makes one redraw.
_GATHER_SECONDS = 0.05
# The alternate screen, with no cursor and no wrapping.
_ENTER_SCREEN, _LEAVE_SCREEN = "\x1b[?1049h\x1b[?25l\x1b[?7l", "\x1b[?7h\x1b[?25h\x1b[?1049l"


def _urgency(job: Job) -> int:
    """For the order of the JSON. The table has its own."""
    if job.pull_request and job.pull_request.waiting:
        return 0
    if job.verdict == "exited":
        return 4
    return {"waiting": 0, "blocked": 1, "done": 2}.get(job.state or "", 3)


def _as_json(jobs: Sequence[Job], hosts: Sequence[Host]) -> dict[str, object]:
    uncovered = [host.name for host in hosts if host.contact != "connected"]
    return {"jobs": jobs, "hosts": hosts, "uncovered": uncovered}


def _uncovered(hosts: Sequence[Host]) -> list[str]:
    return [
        f"{host.name} is not covered ({host.contact}): {host.reason or 'no answer yet'}"
        + (f"\n  {host.hint}" if host.contact == "refused" else "")
        for host in hosts
        if host.contact != "connected"
    ]


def _draw(table: str, hosts: Sequence[Host]) -> None:
    notes = layout.printable_lines(_uncovered(hosts))
    lines = table.splitlines()
    room = max(2, shutil.get_terminal_size().lines - len(notes))
    if len(lines) > room:
        lines[room - 1 :] = [f"and {len(lines) - room + 1} more"]
    sys.stdout.write("\x1b[H" + "\x1b[K\n".join(lines + notes) + "\x1b[J")
    sys.stdout.flush()


async def _watch(
    cli: Invocation, everything: bool, host: str | None, is_wanted: Callable[[Job], bool]
) -> None:
    """On a terminal it redraws. Otherwise it prints the list again whenever a job or a host changes."""
    import asyncio

    news = asyncio.Event()

    async def listen() -> None:
        async for _ in cli.fleet.events(follow=True, new=True):
            news.set()

    redraws = sys.stdout.isatty() and not cli.json
    printed = None
    await cli.fleet.overview(all=everything, host=host)  # so that an error is not lost with the screen
    listening = asyncio.create_task(listen())
    if redraws:
        sys.stdout.write(_ENTER_SCREEN)
    try:
        while True:
            news.clear()
            jobs, hosts = await cli.fleet.overview(all=everything, host=host)
            jobs = sorted(filter(is_wanted, jobs), key=_urgency)
            table = job_table.listing(jobs, every_job=everything)
            states = [
                (job.id, job.verdict, job.state, job.question, job.delivery, job.pull_request, job.conflict)
                for job in jobs
            ]
            notes = _uncovered(hosts)
            if redraws:
                _draw(table, hosts)
            elif (states, notes) != printed:
                cli.result(
                    _as_json(jobs, hosts),
                    "\n".join([table, *layout.printable_lines(notes), ""]),
                )
            printed = states, notes
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(news.wait(), _REDRAW_SECONDS)
            await asyncio.sleep(_GATHER_SECONDS)
    finally:
        listening.cancel()
        if redraws:
            sys.stdout.write(_LEAVE_SCREEN)


@command("ps")
async def _ps(
    cli: Invocation,
    everything: bool = switch(
        "--all", "Include jobs that exited over a day ago, and each job of a plan.", "-a"
    ),
    host: str | None = ONLY_HOST,
    repo: str | None = ONLY_REPO,
    watch: bool = switch("--watch", "Keep the list up to date, until Ctrl-C.", "-w"),
) -> None:
    """List jobs as live, unverifiable or exited. Those that need you come first, and then the living."""
    from orca_fleet.client import repositories

    is_wanted = await repositories.matcher(repo)
    if watch:
        return await _watch(cli, everything, host, is_wanted)
    jobs, hosts = await cli.fleet.overview(all=everything, host=host)
    jobs = sorted(filter(is_wanted, jobs), key=lambda job: min(_urgency(job), 2))
    cli.result(_as_json(jobs, hosts), "" if cli.json else job_table.listing(jobs, every_job=everything))
    for note in _uncovered(hosts):
        cli.note_unless_json(note)
    return None
