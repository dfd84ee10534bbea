"""python -m benchmarks [--quick] [--json] [MEASURE]...   Run it on a machine that is otherwise idle."""

import argparse
import json
import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks import agents, conversations, hosts, measures, plans, watching, worktrees
from tests.lab.lab import Lab, missing_programs


def row(work, unit, samples, reach=None, met=None):
    return {
        "work": work,
        "unit": unit,
        "median": statistics.median(samples),
        "least": min(samples),
        "most": max(samples),
        "samples": len(samples),
        "reach": reach,
        "met": met,
    }


def echo_rows(lab, quick):
    samples = measures.echo(lab, "direct", 20 if quick else 1000)
    yield from (row(f"key echo, {way}", "ms", each) for way, each in samples.items())
    extra = statistics.median(samples["orca-fleet"]) - statistics.median(samples["ssh -tt"])
    yield row("key echo, above ssh -tt", "ms", [extra], "at most 2", extra <= 2)


def bulk_rows(lab, quick):
    megabytes, rounds = (2, 1) if quick else (100, 3)
    for kind, line in (("plain", measures.PLAIN), ("coloured", measures.COLOURED)):
        speeds, shares = measures.bulk(lab, "direct", line, megabytes, rounds)
        work = f"{megabytes} MB {kind}"
        yield from (row(f"{work}, {way}", "MB/s", each) for way, each in speeds.items())
        yield from (
            row(f"{work}, shown by {way}", "%", shares[way]) for way in ("orca-fleet", "ssh with tmux")
        )
        ratios = [
            ours / theirs for ours, theirs in zip(speeds["orca-fleet"], speeds["ssh with tmux"], strict=True)
        ]
        yield row(
            f"{work}, against ssh with tmux", "times", ratios, "at least 3", statistics.median(ratios) >= 3
        )


def attach_rows(lab, quick):
    megabytes, rounds = (10, 1) if quick else (1000, 3)
    samples = measures.attach_after(lab, lab.hosts[0], megabytes, rounds)
    work = f"attach after {megabytes} MB"
    yield row(
        f"{work}, request to repaint", "ms", samples["request"], "at most 100", max(samples["request"]) <= 100
    )
    yield row(f"{work}, the whole command", "ms", samples["command"])


def outage_rows(lab, quick):
    samples = measures.outage(lab, lab.hosts[1], 1 if quick else 8)
    for work, verdict, most in (("black hole", "unverifiable", 10), ("link back", "live", 5)):
        yield row(
            f"{work} until {verdict}", "s", samples[verdict], f"at most {most}", max(samples[verdict]) <= most
        )


def memory_rows(lab, quick):
    jobs = 5 if quick else 50
    sizes = measures.holder_memory(lab, lab.hosts[0], jobs)
    yield row(f"a holder, among {jobs}", "MB", sizes, "at most 2", max(sizes) <= 2)


def hook_rows(lab, quick):
    samples = agents.hooks(lab, lab.hosts[0], 3 if quick else 101)
    for work, name, most in (("a hook's start to its event", "event", 50), ("a hook's cost", "hook", 30)):
        yield row(work, "ms", samples[name], f"at most {most}", statistics.median(samples[name]) <= most)
    yield row("the cost of `true` as a hook", "ms", samples["true"])


def worktree_rows(lab, quick):
    files, rounds = (200, 1) if quick else (20_000, 7)
    top = worktrees.generate(lab, files)
    echoes = worktrees.echo_meanwhile(lab, lab.hosts[0], top)
    yield from (row(f"key echo, {when}", "ms", each) for when, each in echoes.items())
    seconds = worktrees.second_start(lab, lab.hosts[0], top, rounds)
    work = f"a second worktree of {files} files"
    yield from (row(f"{work}, {way}", "s", each) for way, each in seconds.items())
    ratios = [
        ours / git for ours, git in zip(seconds["orca-fleet run"], seconds["git worktree add"], strict=True)
    ]
    yield row(f"{work}, against git", "times", ratios, "at most 1.2", statistics.median(ratios) <= 1.2)
    sizes = worktrees.after_a_commit(lab, lab.hosts[1], top, rounds)
    yield row("over the link, for a start after a one-line commit", "KB", sizes, "under 50", max(sizes) < 50)


MEASURES = {
    "echo": echo_rows,
    "bulk": bulk_rows,
    "attach": attach_rows,
    "outage": outage_rows,
    "memory": memory_rows,
    "plans": lambda lab, quick: plans.rows(lab, quick, row),
    "conversations": lambda lab, quick: conversations.rows(lab, quick, row),
    "watching": lambda lab, quick: watching.rows(lab, quick, row),
    "hooks": hook_rows,
    "worktrees": worktree_rows,
    "hosts": lambda lab, quick: hosts.rows(lab, quick, row),  # last, as it adds hosts and restarts relays
}


def as_markdown(each):
    spread = f"{each['least']:.3g} to {each['most']:.3g}" if each["samples"] > 1 else ""
    reach = f"{each['reach']}: {'met' if each['met'] else 'MISSED'}" if each["reach"] else ""
    return f"| {each['work']} | {each['median']:.3g} {each['unit']} | {spread} | {reach} |"


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("measures", nargs="*", metavar="MEASURE", help=", ".join(MEASURES))
    parser.add_argument(
        "--quick", action="store_true", help="small sizes, to see that it runs; the figures mean little"
    )
    parser.add_argument("--json", action="store_true", help="one object a row")
    arguments = parser.parse_args()
    if unknown := set(arguments.measures) - MEASURES.keys():
        parser.error(f"there is no measure {unknown.pop()}")
    if message := missing_programs("tmux"):
        sys.exit(message)
    with tempfile.TemporaryDirectory() as folder:
        lab = Lab(Path(folder))
        try:
            lab.host("direct", proxied=False)
            lab.host("faulty")
            if not arguments.json:
                print("| work | median | range | goal |\n| --- | --- | --- | --- |")
            for name in arguments.measures or MEASURES:
                for each in MEASURES[name](lab, arguments.quick):
                    print(json.dumps(each) if arguments.json else as_markdown(each), flush=True)
        finally:
            lab.close()


main()
