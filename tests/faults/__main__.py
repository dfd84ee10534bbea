"""python -m tests.faults [campaign] [nights] [crashes] [errors] [soak]

The long runs. Exits 1 on any violation."""

import argparse
import contextlib
import itertools
import shutil
import signal
import sys
import tempfile
from collections import Counter
from pathlib import Path

from orca_fleet import Fleet
from tests.faults import campaign, checker, crashes, errors, nights, soak
from tests.faults.history import History
from tests.lab.lab import Lab
from tests.lab.rig import Rig

# The checker reads all that a lab has ever run, so it slows as that grows.
ERRORS_A_LAB = 15
NIGHTS_A_LAB = 10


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


def chosen(roles, options):
    return [
        (scene, role)
        for scene in roles
        for role in roles[scene]
        if scene in (options.scene or roles) and options.role in (None, role)
    ]


def run_campaign(folder, options):
    faults, outcomes, refusals = Counter(), Counter(), Counter()
    for seed in range(options.first, options.first + options.seeds):
        with fresh_lab(folder, f"seed{seed}") as (lab, found), Rig(lab) as rig:
            for name, disk in (("a", None), ("b", None), ("small", "200m")):
                rig.host(name, disk)
            history = campaign.run(rig, seed, options.faults)
            found.extend(checker.check(history))
            faults.update(fault.kind for fault in history.faults)
            refusals.update(
                f"{each.kind} {each.error.code}" for each in history.operations if each.outcome != "ok"
            )
            outcomes += checker.outcomes(history)
            print(f"seed {seed}: {dict(checker.outcomes(history))}, {len(found)} violations")
    print(f"{faults.total()} faults: {dict(faults)}\n{outcomes.total()} operations: {dict(outcomes)}")
    print(f"errors: {dict(refusals.most_common())}")


def run_nights(folder, options):
    faults, seeds = Counter(), range(options.first, options.first + options.nights)
    for start in range(0, len(seeds), NIGHTS_A_LAB):
        with fresh_lab(folder, f"night{seeds[start]}") as (lab, found), nights.Nights(lab) as run:
            for seed in seeds[start : start + NIGHTS_A_LAB]:
                found.extend(f"night {seed}: {each}" for each in run.night(seed, faults))
                if found:
                    break
        print(f"up to night {seed}: {dict(faults)}", flush=True)


def run_crashes(folder, options):
    for scene, role in chosen(crashes.ROLES, options):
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


def run_errors(folder, options):
    """A place that two scenes share is tried in the first. A violation ends only its own lab."""
    names, tried = itertools.cycle(options.errno or errors.ERRNOS), set()
    for log in options.after:
        lines = (line.partition(" at ") for line in log.read_text().splitlines())
        tried |= {place for name, _, place in lines if name in errors.ERRNOS}
    for scene, role in chosen(errors.ROLES, options):
        before, place = len(tried), True
        while place:
            with fresh_lab(folder, f"{scene}-{role}-{len(tried)}") as (lab, found), Rig(lab) as rig:
                rig.host("a"), rig.host("b")
                with History(rig) as history:
                    for name in itertools.islice(names, ERRORS_A_LAB):
                        place, violations = errors.strike(
                            history, scene, role, name, within=options.within, tried=tried
                        )
                        if place:
                            tried.add(place)
                            print(f"{name} at {place}", flush=True)
                        found.extend(violations)
                        if violations or not place:
                            break
        print(f"{scene}: the {role} met an error at each of {len(tried) - before} new places", flush=True)


def run_soak(folder, _):
    with fresh_lab(folder, "soak") as (lab, found), Fleet(lab.home) as fleet:
        first, last, grown = soak.run(lab, fleet, lab.host("big"), 1000, 2000)
        print(f"after the first tenth: {first}\nat the end: {last}")
        found.extend(grown)


VIOLATIONS = []
RUNS = {
    "campaign": run_campaign,
    "nights": run_nights,
    "crashes": run_crashes,
    "errors": run_errors,
    "soak": run_soak,
}
parser = argparse.ArgumentParser(usage=__doc__)
parser.add_argument("runs", nargs="*", metavar="RUN", help="by default all")
parser.add_argument("--seeds", type=int, default=20)
parser.add_argument("--nights", type=int, default=200)
parser.add_argument("--first", type=int, default=1, help="the first seed")
parser.add_argument("--faults", type=int, default=100, help="for each seed")
parser.add_argument("--scene", action="append", choices=crashes.ROLES | errors.ROLES, help="only this one")
parser.add_argument("--role", choices=("relay", "controller", "installer"), help="only in this process")
parser.add_argument("--errno", action="append", choices=errors.ERRNOS, help="by default each in turn")
parser.add_argument("--after", action="append", type=Path, default=[], help="skip the places in this output")
parser.add_argument("--within", default="", help="errors only at places that match this expression")
options = parser.parse_args()
if unknown := set(options.runs) - RUNS.keys():
    parser.error(f"there is no run {unknown.pop()}")
signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the lab is closed
top = Path(tempfile.mkdtemp(prefix="faults-"))
for run in options.runs or RUNS:
    RUNS[run](top, options)
if VIOLATIONS:
    sys.exit(f"{len(VIOLATIONS)} violations; the logs are in {top}")
shutil.rmtree(top)
print("no violation")
