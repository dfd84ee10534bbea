"""Starting jobs from a large repository. Each measure returns its samples by name."""

import contextlib
import itertools
import random
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

from benchmarks.rows import against, each_way, row
from benchmarks.sessions import orca_fleet, warm
from benchmarks.terminals import KEY
from orca_fleet import Fleet

_names = (f"tree{number}" for number in itertools.count())


def generate(lab, files):
    """A repository of source-like files, of about 2 KB and 50 to a folder."""
    top, chance = lab.folder / next(_names), random.Random(0)
    words = [chance.randbytes(4).hex() for _ in range(2000)]
    for number in range(files):
        path = top / f"package{number // 1000}/module{number // 50}/file{number}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(" ".join(chance.choices(words, k=6)) + "\n" for _ in range(40)))
    lab.git("init", "--quiet", "--initial-branch=main", cwd=top)
    lab.git("add", "--all", cwd=top)
    lab.git("-c", "gc.auto=0", "commit", "--quiet", "--message", "Generated", cwd=top)
    lab.git("gc", "--quiet", cwd=top)
    return top


def _start(lab, host, top):
    name = next(_names)
    lab.cli("run", "--host", host.name, "--name", name, "--", "true", cwd=top)
    return name


def _remove(lab, name):
    lab.cli("rm", "--stop", "--worktree", "--force", name)


def echo_meanwhile(lab, host, top):
    """Milliseconds to a key's echo: on an idle host, and while a first job's code is sent and checked out."""
    samples = defaultdict(list)
    with (
        orca_fleet(lab, host.name, "stty raw -echo; echo READY; exec cat") as session,
        ThreadPoolExecutor() as pool,
    ):

        def press(when):
            session.settle(0.02)
            began = time.perf_counter()
            session.type(KEY)
            session.read_until(KEY)
            samples[when].append(1000 * (time.perf_counter() - began))

        session.read_until(b"READY")
        session.settle()
        for _ in range(50):
            press("idle")
        starting = pool.submit(_start, lab, host, top)
        while not starting.done():
            press("during a first start")
    _remove(lab, starting.result())
    return samples


def second_start(lab, host, top, rounds):
    """Seconds to a running job on a host that has had one, and for git alone in the host's repository."""
    samples = defaultdict(list)

    @contextlib.contextmanager
    def timed(way):
        began = time.perf_counter()
        yield
        samples[way].append(time.perf_counter() - began)

    (bare,) = host.state.glob(f"repos/{top.name}-*.git")
    base = lab.git("rev-parse", "HEAD", cwd=top)
    with Fleet(lab.home) as fleet:
        for _ in range(rounds):
            plain = host.home / next(_names)
            with timed("git worktree add"):
                lab.git("worktree", "add", "--quiet", plain, base, "-b", plain.name, cwd=bare)
            lab.git("worktree", "remove", plain, cwd=bare)
            with timed("Fleet.run"):
                job = fleet.run(["true"], host=host.name, name=next(_names), repo=top)
            _remove(lab, job.name)
            with timed("orca-fleet run"):
                name = _start(lab, host, top)
            _remove(lab, name)
    return samples


def after_a_commit(lab, host, top, rounds):
    """KB that cross the link, both ways and with SSH's own, for a start after a one-line commit."""
    sizes = []
    _remove(lab, _start(lab, host, top))
    for number in range(rounds):
        with (top / "package0/module0/file0.py").open("a") as file:
            file.write(f"line {number}\n")
        lab.git("commit", "--quiet", "--all", "--message", "One line", cwd=top)
        before = sum(host.link.carried.values())
        name = _start(lab, host, top)
        sizes.append((sum(host.link.carried.values()) - before) / 1000)
        _remove(lab, name)
    return sizes


def rows(lab, quick):
    files, rounds = (200, 1) if quick else (20_000, 7)
    direct, counted, top = lab.host("direct", proxied=False), lab.host("counted"), generate(lab, files)
    warm(lab)
    yield from each_way("key echo", "ms", echo_meanwhile(lab, direct, top))
    seconds, work = second_start(lab, direct, top, rounds), f"a second worktree of {files} files"
    yield from each_way(work, "s", seconds)
    seconds["orca-fleet"] = seconds["orca-fleet run"]
    yield against(work, seconds, "git worktree add", at_most=1.2)
    sizes = after_a_commit(lab, counted, top, rounds)
    yield row("over the link, for a start after a one-line commit", "KB", sizes, at_most=50, judged=max)
