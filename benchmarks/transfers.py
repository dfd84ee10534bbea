"""Code on its way out and home, beside plain git over the same sshd, and joining a plan's results."""

import itertools
import os
import random
import shlex
import shutil
import subprocess
from collections import defaultdict
from pathlib import Path

from benchmarks.plans import written
from benchmarks.rows import against, each_way, row
from benchmarks.sessions import ssh, timed, warm
from benchmarks.worktrees import generate
from tests.lab.lab import PROGRAM

# A clone to measure in the place of the generated history. It is copied, and not changed.
_CHOSEN = "BENCHMARK_REPOSITORY"
_ASSET_BYTES = 100_000
_names = (f"code{number}" for number in itertools.count())


def history(lab, megabytes):
    """Each commit edits five of 2,000 source files, and replaces one of 50 assets that do not compress."""
    top, chance = lab.folder / next(_names), random.Random(0)
    lab.git("init", "--quiet", "--initial-branch=main", top)
    words = [chance.randbytes(4).hex() for _ in range(2000)]
    sources = defaultdict(str)
    with subprocess.Popen(["git", "fast-import", "--quiet"], cwd=top, stdin=subprocess.PIPE) as importing:
        for number in range(megabytes * 1_000_000 // _ASSET_BYTES):
            files = {f"assets/{number % 50}": chance.randbytes(_ASSET_BYTES)}
            for path in (f"src/{each // 50}/{each}.py" for each in chance.sample(range(2000), 5)):
                sources[path] += "".join(" ".join(chance.choices(words, k=6)) + "\n" for _ in range(10))
                files[path] = sources[path].encode()
            header = f"commit refs/heads/main\ncommitter A <a@example.invalid> {number} +0000\ndata 0\n"
            importing.stdin.write(header.encode())
            for path, data in files.items():
                importing.stdin.write(b"M 100644 inline %b\ndata %d\n%b\n" % (path.encode(), len(data), data))
    lab.git("reset", "--quiet", "--hard", cwd=top)
    lab.git("gc", "--quiet", cwd=top)
    return top


def _git_over_ssh(lab, top):
    return ["git", "-C", top, "-c", f"core.sshCommand={shlex.join(ssh(lab))}"]


def first_run(lab, host, top, rounds):
    """Under another name it is another project, of which neither the controller nor the host has anything."""
    samples = defaultdict(list)
    for _ in range(rounds):
        top, bare = top.rename(top.with_name(next(_names))), host.home / next(_names)
        lab.git("init", "--quiet", "--bare", bare)
        push = ("push", "--quiet", "--tags", f"{host.name}:{bare}", "HEAD:refs/heads/main")
        samples["git push"].append(timed(lab, *_git_over_ssh(lab, top), *push))
        run = ("run", "--host", host.name, "--repo", top, "--name", top.name, "--", "true")
        samples["orca-fleet"].append(timed(lab, PROGRAM, *run))
        lab.cli("rm", "--stop", "--worktree", top.name)
        for folder in (bare, *lab.folder.glob(f"**/repos/{top.name}-*.git")):
            shutil.rmtree(folder)
    return samples


def pull(lab, host, top, rounds):
    """The job has committed a change to every file. Git fetches that into a twin of the repository."""
    samples, twin = defaultdict(list), lab.folder / next(_names)
    lab.git("clone", "--quiet", top, twin)
    script = 'git ls-files -z | xargs -0 sed -i "1i $ORCA_FLEET_JOB_NAME"; git -c gc.auto=0 commit -qam All'
    for _ in range(rounds):
        job = lab.run(name := next(_names), script, "--host", host.name, "--repo", top, "--wait")
        fetch = ("fetch", "--quiet", "--no-auto-gc", f"{host.name}:{job['cwd']}", f"HEAD:refs/heads/{name}")
        samples["git fetch"].append(timed(lab, *_git_over_ssh(lab, twin), *fetch))
        samples["orca-fleet"].append(timed(lab, PROGRAM, "pull", name, "--repo", top))
        assert lab.git("rev-parse", f"orca/{name}", cwd=top) == lab.git("rev-parse", name, cwd=twin)
        lab.cli("rm", "--worktree", name)
    return samples


def joining(lab, top, count):
    """Seconds for a plan of tasks that each add a file, and then for the `pull` that joins their results."""
    plan = written(lab, [{"id": str(n), "command": f"echo {n} > file-{n}"} for n in range(count)])
    running = timed(lab, PROGRAM, "dispatch", plan, "--wait", "--repo", top)
    joined = timed(lab, PROGRAM, "pull", plan.stem, "--repo", top)
    assert len(lab.git("diff", "--name-only", "HEAD", f"orca/{plan.stem}", cwd=top).split()) == count
    timed(lab, PROGRAM, "tasks", "rm", plan.stem)
    return running, joined


def rows(lab, quick):
    megabytes, files, rounds = (1, 100, 1) if quick else (500, 10_000, 3)
    host = lab.host("direct", proxied=False)
    warm(lab)
    if chosen := os.environ.get(_CHOSEN):
        top, work = lab.folder / next(_names), f"a first run on {Path(chosen).name}"
        lab.git("clone", "--quiet", Path(chosen).resolve(), top)
        lab.git("remote", "remove", "origin", cwd=top)
    else:
        top, work = history(lab, megabytes), f"a first run on {megabytes} megabytes of history"
    seconds = first_run(lab, host, top, rounds)
    yield from each_way(work, "s", seconds)
    yield against(work, seconds, "git push", at_most=1.2)
    seconds, work = pull(lab, host, generate(lab, files), rounds), f"pull of {files} changed files"
    yield from each_way(work, "s", seconds)
    yield against(work, seconds, "git fetch", at_most=1.5)


def join_rows(lab, quick):
    lab.host("direct", proxied=False)
    top, (few, many) = generate(lab, 50), (2, 4) if quick else (200, 2000)
    warm(lab)
    (_, little), (running, much) = joining(lab, top, few), joining(lab, top, many)
    yield row(f"joining {few} results", "s", [little])
    yield row(f"joining {many} results", "s", [much])
    yield row(f"joining {many} results, over joining {few}", "times", [much / little], at_most=12)
    yield row(f"joining {many} results, of the plan's time", "%", [100 * much / running], at_most=5)
