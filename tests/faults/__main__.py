"""python -m tests.faults [campaign] [crashes] [soak]     The long runs. Exits 1 on any violation."""

import argparse
import contextlib
import shutil
import sys
import tempfile
from collections import Counter
from pathlib import Path

from orca_fleet import Fleet
from tests.faults import campaign, checker, crashes, soak
from tests.faults.history import History
from tests.faults.rig import Rig
from tests.lab.lab import Lab


@contextlib.contextmanager
def fresh_lab(folder, name):
    """What a run with violations has left stays, for a look at its logs."""
    (folder / "bundles").mkdir(exist_ok=True)
    lab, found = Lab(folder / name, folder / "bundles"), []
    try:
        yield lab, found
    finally:
        try:
            lab.close()
        except AssertionError as error:
            found.append(f"at teardown: {str(error)[-3000:]}")
    print(*(f"  {each}\n" for each in found), sep="", end="", flush=True)
    VIOLATIONS.extend(found)
    if not found:
        shutil.rmtree(lab.folder)


def run_campaign(folder, options):
    faults, outcomes, errors = Counter(), Counter(), Counter()
    for seed in range(options.first, options.first + options.seeds):
        with fresh_lab(folder, f"seed{seed}") as (lab, found), Rig(lab) as rig:
            for name, disk in (("a", None), ("b", None), ("small", "200m")):
                rig.host(name, disk)
            history = campaign.run(rig, seed, options.faults)
            found.extend(checker.check(history))
            faults.update(fault.kind for fault in history.faults)
            errors.update(
                f"{each.kind} {each.error.code}" for each in history.operations if each.outcome != "ok"
            )
            outcomes += checker.outcomes(history)
            print(f"seed {seed}: {dict(checker.outcomes(history))}, {len(found)} violations")
    print(f"{faults.total()} faults: {dict(faults)}\n{outcomes.total()} operations: {dict(outcomes)}")
    print(f"errors: {dict(errors.most_common())}")


def run_crashes(folder, options):
    for scene in options.scene or crashes.ROLES:
        for role in crashes.ROLES[scene]:
            with fresh_lab(folder, f"{scene}-{role}") as (lab, found), Rig(lab) as rig:
                rig.host("a"), rig.host("b")
                count = 0
                with History(rig) as history:
                    for step, violations in crashes.run(history, scene, role):
                        count += 1
                        if violations:
                            found.extend([f"step {count}, {step}", *violations])
                            break
                print(f"{scene}: the {role} crashed at each of {count} steps", flush=True)


def run_soak(folder, _):
    with fresh_lab(folder, "soak") as (lab, found), Fleet(lab.home) as fleet:
        first, last, grown = soak.run(lab, fleet, lab.host("big"), 1000, 2000)
        print(f"after the first tenth: {first}\nat the end: {last}")
        found.extend(grown)


VIOLATIONS = []
RUNS = {"campaign": run_campaign, "crashes": run_crashes, "soak": run_soak}
parser = argparse.ArgumentParser(usage=__doc__)
parser.add_argument("runs", nargs="*", metavar="RUN", help="by default all three")
parser.add_argument("--seeds", type=int, default=20)
parser.add_argument("--first", type=int, default=1, help="the first seed")
parser.add_argument("--faults", type=int, default=100, help="for each seed")
parser.add_argument("--scene", action="append", choices=crashes.ROLES, help="crash only in this operation")
options = parser.parse_args()
if unknown := set(options.runs) - RUNS.keys():
    parser.error(f"there is no run {unknown.pop()}")
top = Path(tempfile.mkdtemp(prefix="faults-"))
for run in options.runs or RUNS:
    RUNS[run](top, options)
if VIOLATIONS:
    sys.exit(f"{len(VIOLATIONS)} violations; the logs are in {top}")
shutil.rmtree(top)
print("no violation")
