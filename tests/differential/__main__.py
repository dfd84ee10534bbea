"""Runs generated cases through the product and through plain git. Exits 1 on a difference or a loss."""

import argparse
import contextlib
import shutil
import sys
import tempfile
import time
from pathlib import Path

from tests.differential import runner
from tests.lab.lab import Lab

# Each case leaves a repository on the controller and on its hosts. A new lab keeps those from adding up.
_CASES_PER_LAB = 200


def run_in_new_lab(top, seeds, options):
    """Returns how many cases had a problem. The lab stays if any did, for a look at its logs."""
    lab, failed = Lab(top / f"from{seeds[0]}", top / "bundles"), 0
    git = options.git and options.git.resolve() / "git"
    with contextlib.closing(lab), contextlib.chdir(lab.cwd):
        for report in runner.run(lab, seeds, hosts=options.hosts, threads=options.threads, git=git):
            print(report, flush=True)
            failed += 1
    if not failed:
        shutil.rmtree(lab.folder)
    return failed


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.differential", description=__doc__)
    parser.add_argument("--first", type=int, default=1, help="the first seed")
    parser.add_argument("--cases", type=int, default=10_000)
    parser.add_argument("--hosts", type=int, default=0, help="sshd hosts; with none, jobs run on `local`")
    parser.add_argument("--threads", type=int, default=3, help="how many cases run at once")
    parser.add_argument("--git", type=Path, metavar="BINDIR", help="the folder of another git to use")
    options = parser.parse_args()
    if options.git and not (options.git / "git").exists():
        parser.error(f"there is no git in {options.git}")
    top = Path(tempfile.mkdtemp(prefix="differential-"))
    (top / "bundles").mkdir()
    seeds, failed = range(options.first, options.first + options.cases), 0
    for start in range(0, len(seeds), _CASES_PER_LAB):
        batch, began = seeds[start : start + _CASES_PER_LAB], time.monotonic()
        failed += run_in_new_lab(top, batch, options)
        pace = (time.monotonic() - began) / len(batch)
        print(f"seeds {batch[0]} to {batch[-1]}: {pace:.2f} s a case, {failed} failed so far", flush=True)
    if failed:
        sys.exit(f"{failed} of {len(seeds)} cases failed; their folders are in {top}")
    shutil.rmtree(top)
    print(f"{len(seeds)} cases, no difference and no loss")


main()
