"""The checks that take too long for CI, or need more than one machine."""

import argparse
import os
import subprocess
import sys
from pathlib import Path

from tests.lab import pythons

_SUPPORTED = ("3.11", "3.12", "3.13", "3.14")


def _module(name, arguments):
    return subprocess.run([sys.executable, "-m", name, *arguments]).returncode


def faults(arguments):
    """the long runs of faults, crashes and disk errors, and the soak"""
    return _module("tests.faults", arguments)


def differential(arguments):
    """10,000 generated repositories, jobs and plans, compared with plain git"""
    return _module("tests.differential", arguments)


def other_pythons(arguments):
    """all of tests/run on each other supported version of Python"""
    statuses = []
    for version in _SUPPORTED:
        if version != pythons.OWN:
            print(f"-- Python {version}", flush=True)
            env = {
                "PYTHON": str(pythons.installed(version) / "bin/python3"),
                "ORCA_FLEET_TEST_VENV": str(Path(sys.prefix, f"venv-{version}")),
            }
            statuses.append(subprocess.run(["tests/run", *arguments], env=os.environ | env).returncode)
    return any(statuses)


def benchmarks(arguments):
    """the benchmarks at their full sizes. Their figures need an idle machine"""
    return _module("benchmarks", arguments)


def marked(arguments):
    """the tests marked `extended`: those that take much CPU, or need another Python or a VM"""
    return _module("pytest", ["--extended", "-n", "auto", *arguments])


PARTS = {
    "marked": marked,
    "faults": faults,
    "differential": differential,
    "pythons": other_pythons,
    "benchmarks": benchmarks,
}


def main():
    parser = argparse.ArgumentParser(
        usage="tests/run --extended [PART]... [-- ARGUMENTS OF THE ONE PART]",
        description=__doc__,
        epilog="parts:\n" + "\n".join(f"  {name:14}{part.__doc__}" for name, part in PARTS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help="by default all, which takes hours")
    ours, arguments = sys.argv[1:], []
    if "--" in ours:
        ours, arguments = ours[: ours.index("--")], ours[ours.index("--") + 1 :]
    names = parser.parse_args(ours).parts or list(PARTS)
    for name in names:
        if name not in PARTS:
            parser.error(f"there is no part {name}: choose from {', '.join(PARTS)}")
    if arguments and len(names) != 1:
        parser.error("name the one part that the arguments are for")
    failed = []
    for name in names:
        print(f"== {name}", flush=True)
        if PARTS[name](arguments):
            failed.append(name)
    if failed:
        sys.exit(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
