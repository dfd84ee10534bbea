"""Many cases in one lab."""

import os
import shlex
import shutil
import traceback
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

from orca_fleet import Fleet
from tests.differential.cases import generate
from tests.differential.trial import Trial

# Enough that no task waits for another case's.
_SLOTS = 50


def _prefer_git(lab, program):
    folder = lab.laptop / "bin"
    folder.mkdir()
    lab.env["PATH"] = f"{folder}:{lab.env['PATH']}"
    (lab.laptop / ".profile").write_text(f"PATH={shlex.quote(lab.env['PATH'])}\n")
    for each in (folder, *(host.bin for host in lab.hosts)):
        (each / "git").symlink_to(program)


def _run_case(lab, seed):
    case, folder = generate(seed), lab.folder / "cases" / str(seed)
    hosts = [host.name for host in lab.hosts] or ["local"]
    relays = [lab.relay_paths(host).state for host in lab.hosts or [None]]
    try:
        trial = Trial(case, folder, hosts, relays)
        with Fleet(lab.home, on_notice=trial.messages.append) as fleet:
            problems = trial.run(fleet)
    except Exception:  # the other cases go on, and the report names this one's seed
        problems = [traceback.format_exc()]
    if not problems:
        shutil.rmtree(folder)
        return None
    lines = [*problems, "The case:", *str(case).splitlines()]
    return f"seed {seed}, kept in {folder}" + "".join(f"\n  {line}" for line in lines)


def run(lab, seeds, *, hosts=0, threads=3, git=None):
    """Yields a report of each case that has a problem. With no hosts, jobs run on `local`."""
    for number in range(hosts):
        lab.sshd(f"host{number}")
    if git:
        _prefer_git(lab, git)
    with mock.patch.dict(os.environ, lab.env, clear=True):
        for host in lab.hosts:
            lab.add(host.name)
        with Fleet(lab.home) as fleet:
            for name in [host.name for host in lab.hosts] or ["local"]:
                fleet.set_host(name, slots=_SLOTS)
        pool = ThreadPoolExecutor(threads)
        try:
            yield from filter(None, pool.map(lambda seed: _run_case(lab, seed), seeds))
        finally:
            pool.shutdown(cancel_futures=True)
