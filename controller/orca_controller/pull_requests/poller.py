"""Asking each forge about all of its open pull requests at once, at a steady interval."""

import asyncio
import os
from collections import defaultdict
from dataclasses import dataclass, field

from orca_controller.pull_requests.forges import Forges, login_of
from orca_controller.pull_requests.publications import Key, Publications, is_watched, key_of
from orca_machine import clock
from orca_machine.daemon.service import Changes
from orca_machine.forges import opening
from orca_machine.forges.base import Limited, Look, Pull
from orca_proto.errors import Code, FleetError
from orca_proto.v1.pull_requests_pb2 import Publication

# At this rate 50 pull requests take a twentieth of GitHub's hourly allowance.
POLL_SECONDS = 30.0
POLL_VARIABLE = "ORCA_FLEET_POLL_SECONDS"
# After a push, time for the forge to take it in.
_SOON_SECONDS = 3.0


def pull_of(publication: Publication) -> Pull:
    return Pull(publication.route.repository.name, publication.pull_request.number)


def interval() -> float:
    chosen = os.environ.get(POLL_VARIABLE, "")
    return max(1.0, float(chosen)) if chosen.isdecimal() else POLL_SECONDS


@dataclass(frozen=True, eq=False)
class Answer:
    pull: Pull
    # When it was asked for.
    at: float
    outcome: Look | FleetError


@dataclass
class Poller:
    publications: Publications
    forges: Forges
    changes: Changes
    answers: dict[Key, Answer] = field(default_factory=dict)
    _due: float = 0.0
    _hurried: Changes = field(default_factory=Changes)
    # When each was last changed by us or by a client. An answer from before then is out of date.
    _changed_at: dict[Key, float] = field(default_factory=dict)

    def outdate(self, publication: Publication) -> None:
        self.answers.pop(key_of(publication), None)
        self._changed_at[key_of(publication)] = clock.now()
        self._due = min(self._due, clock.now() + _SOON_SECONDS)
        self._hurried.announce()

    def since_change(self, publication: Publication) -> float:
        return clock.now() - self._changed_at.get(key_of(publication), float("-inf"))

    async def run(self) -> None:
        """A forge that hangs delays no other."""
        asking: dict[tuple[str, bytes], asyncio.Task[None]] = {}
        async with asyncio.TaskGroup() as group:
            while True:
                self._due = clock.now() + interval()
                await self.publications.tidy()
                by_login = defaultdict(list)
                for each in self.publications:
                    if is_watched(each) and each.pull_request.number:
                        by_login[login_of(each.route)].append(each)
                for login, members in by_login.items():
                    if login not in asking or asking[login].done():
                        asking[login] = group.create_task(self._ask(members))
                while (left := self._due - clock.now()) > 0:
                    await self._hurried.until(self._hurried.since_now(), left)

    async def _ask(self, members: list[Publication]) -> None:
        route, pulls, at = members[0].route, list(map(pull_of, members)), clock.now()
        outcomes: list[Look | FleetError]
        try:
            looks = await (await self.forges.forge(members[0])).look(pulls)
            outcomes = [look or opening.gone(pull) for pull, look in zip(pulls, looks, strict=True)]
            self.forges.answered(route)
        except FleetError as error:
            if isinstance(error, Limited):
                self.forges.limited(route, error)
            elif error.code == Code.AUTH_FAILED:
                self.forges.forget(route)
            outcomes = [error] * len(members)
        for each, pull, outcome in zip(members, pulls, outcomes, strict=True):
            if self._changed_at.get(key_of(each), 0) <= at:
                self.answers[key_of(each)] = Answer(pull, at, outcome)
        self.changes.announce()
