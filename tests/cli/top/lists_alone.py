"""The dashboard with no way into a job's terminal. It says which job it would have opened."""

import asyncio
import sys
from pathlib import Path

import orca_fleet.top
from orca_fleet.client.fleet import AsyncFleet
from orca_fleet.top.app import Top


class Lists(Top):
    CSS_PATH = Path(orca_fleet.top.__file__).with_name("top.tcss")

    async def open_job(self, job_id):
        self.choose_job(job_id)
        self.notify(f"opened {self.chosen_job.name}")


async def main():
    fleet = AsyncFleet()
    app = Lists(fleet, "ctrl-\\")
    await app.run_async()
    await fleet.close()
    return app.return_code


sys.exit(asyncio.run(main()))
