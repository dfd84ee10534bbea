"""The process that takes the steps. It prints a line of JSON for each: the cause of its failure, or null."""

import asyncio
import json
import os
import sys
from pathlib import Path

from orca_fleet.self_test import STEPS


async def _take_steps(scratch: Path) -> None:
    from orca_fleet.self_test.steps import Steps, cause_of

    steps = Steps(scratch)
    for name in STEPS:
        try:
            await getattr(steps, name)()
        except Exception as error:
            print(json.dumps(cause_of(error)), flush=True)
            break
        print(json.dumps(None), flush=True)
    os._exit(0)  # what is left is for our parent to end


def main() -> None:
    asyncio.run(_take_steps(Path(sys.argv[1])))
