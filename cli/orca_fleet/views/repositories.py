"""Where the repositories of jobs are on this machine."""

import asyncio
import contextlib
import os
from collections.abc import Iterable
from pathlib import Path

from orca_fleet.client import checkouts
from orca_fleet.client.fleet import AsyncFleet
from orca_fleet.client.merge import pulled_work
from orca_machine.git.checkout import Checkout
from orca_proto.errors import FleetError


def short(path: Path) -> str:
    """With ~ for the home."""
    home = Path(os.path.expanduser("~"))
    return str("~" / path.relative_to(home) if path.is_relative_to(home) else path)


async def known(fleet: AsyncFleet, project_ids: Iterable[str]) -> list[str]:
    """The folder in which each of these projects was last used, if that is still there."""

    def look(ids: list[str]) -> list[str]:
        folders = (pulled_work.remembered_folder(fleet.connection.paths.state, each) for each in ids)
        return [short(each) for each in folders if each]

    return await asyncio.to_thread(look, list(project_ids))


async def checkout_of(fleet: AsyncFleet, project_id: str) -> Checkout | None:
    """The current folder's if it is of this project, or else the one in which the project was last used."""
    with contextlib.suppress(FleetError):
        if (here := await checkouts.find(None)) and here.project.id == project_id:
            return here
    return await pulled_work.remembered(fleet.connection.paths.state, project_id)
