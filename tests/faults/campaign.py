"""Users at work while faults strike. A seed fixes each one's choices, though not how they interleave."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from tests.faults.faults import WEIGHTS, Faults
from tests.faults.history import Fault, History
from tests.faults.operations import User

_USERS = 3
# Between faults, and between a user's operations.
_PAUSE = (0.1, 0.8)
# The longest outlasts every time-out, and the 10 s for which `live` may outlast its evidence.
_LENGTHS = {0.2: 30, 1.0: 15, 3.0: 4, 12.0: 1}


def _strike(history, faults, dice, count):
    """The first few are one of each kind, so that the shortest run has them all."""
    owed, lasting = list(WEIGHTS), {}
    dice.shuffle(owed)
    try:
        while len(history.faults) < count or lasting:
            time.sleep(dice.uniform(*_PAUSE))
            for key, (until, fault, mend, holds) in list(lasting.items()):
                if time.monotonic() > until:
                    fault.ended, fault.held = time.monotonic(), not holds or holds()
                    mend.__exit__(None, None, None)
                    del lasting[key]
            kind = dice.choice(owed) if owed else dice.choices(list(WEIGHTS), list(WEIGHTS.values()))[0]
            target = faults.target(kind)
            # One restore mends both of these.
            key = "link" if kind in ("cut", "black_hole") else kind, target
            if len(history.faults) < count and target is not False and key not in lasting:
                holds = (mend := getattr(faults, kind)(target)).__enter__()
                history.faults.append(fault := Fault(kind, target))
                lasting[key] = (
                    time.monotonic() + dice.choices(list(_LENGTHS), list(_LENGTHS.values()))[0],
                    fault,
                    mend,
                    holds,
                )
                owed = [each for each in owed if each != kind]
    finally:
        for _, _, mend, _ in lasting.values():
            mend.__exit__(None, None, None)
        for upgrade in faults.upgrades:
            upgrade.join()


def run(rig, seed, count):
    """Returns the history of `count` faults. The last of the rig's hosts has to have a small disk."""
    over = threading.Event()

    def work(number):
        user = User(history, random.Random(f"{seed} {number}"))
        user.agent(busy=True) if number == 0 else user.start(lines=100_000)
        while not over.wait(user.dice.uniform(*_PAUSE)):
            user.act()

    with History(rig) as history, ThreadPoolExecutor(_USERS) as pool:
        users = [pool.submit(work, number) for number in range(_USERS)]
        try:
            dice = random.Random(seed)
            _strike(history, Faults(rig, dice), dice, count)
        finally:
            over.set()
        for user in users:
            user.result()
    return history
