"""The base class of the client's parts. Each part has the calls about one subject."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from orca_fleet.client import convert
from orca_fleet.client.connection import Connection
from orca_fleet.client.models.jobs import Job, PartialFailure
from orca_proto import rpc
from orca_proto.v1.controller_pb2 import Listing

_Method = TypeVar("_Method", bound=Callable[..., Any])

INTERNAL: set[Callable[..., Any]] = set()


def internal(method: _Method) -> _Method:
    """Marks a method that is only for our own commands, and that the public `Fleet` does not get."""
    INTERNAL.add(method)
    return method


@dataclass
class Part:
    """Each method without a leading underscore becomes a method of `AsyncFleet` and of `Fleet`."""

    connection: Connection

    @classmethod
    def methods(cls) -> list[Callable[..., Any]]:
        return [each for name, each in vars(cls).items() if not name.startswith("_")]

    def _notice(self, text: str) -> None:
        self.connection.notice(text)

    def _jobs_in(self, listing: Listing) -> list[Job]:
        """The answer to a change of jobs. Passes its notices on, and raises if it failed for any job."""
        self.connection.notices(listing.notices)
        jobs = list(map(convert.job, listing.jobs))
        if listing.HasField("error"):
            raise PartialFailure(rpc.from_wire(listing.error), jobs)
        return jobs
