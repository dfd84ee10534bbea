"""What is asked of a forge, and the rules that hold for every forge's answers."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from orca_proto.errors import Code, FleetError
from orca_proto.v1 import pull_requests_pb2 as api
from orca_proto.v1.pull_requests_pb2 import Checks, PullRequest, Remark, Review

GITHUB, GITEA = "github", "gitea"
# For one request. GitHub itself gives up on a query after 10 s.
REQUEST_SECONDS = 30.0
# For reading a log to its end, which is where the failure is.
LOG_SECONDS = 120.0
# How much of a log's end is searched for the failure.
LOG_BYTES = 1 << 20
# Far more than any answer that we ask for, and little enough to hold in memory.
ANSWER_BYTES = 64 << 20
# Of any one list. A server that has more is taken to be broken.
MOST_PAGES = 200
# GitHub's docs ask for at least this, where an answer names no time.
DEFAULT_WAIT_SECONDS = 60.0
# In characters, a little under GitHub's limit for a body and a comment.
TEXT_LIMIT = 60_000
# The first of these that any check has is the state of them all.
_GRAVEST_FIRST = (api.CHECKS_FAILED, api.CHECKS_PENDING, api.CHECKS_CANCELLED, api.CHECKS_PASSED)


class Limited(FleetError):
    def __init__(self, server: str, seconds: float) -> None:
        message = f"{server} limits our requests for another {seconds:.0f} s"
        super().__init__(Code.UNREACHABLE, message, "Try again then.")
        self.seconds = seconds


class Pull(NamedTuple):
    # OWNER/NAME.
    repository: str
    number: int


@dataclass(frozen=True)
class Check:
    """The latest run of one check."""

    name: str
    state: Checks.ValueType
    description: str = ""
    url: str = ""
    # The forge's own way to its log.
    source: str = ""


@dataclass(frozen=True)
class Look:
    """A pull request as it is now."""

    view: PullRequest
    checks: list[Check]
    base: str
    base_commit: str
    # Forges also say this while they have yet to find out, so git has the last word.
    may_conflict: bool
    # Changes whenever a remark has been added.
    activity: str


@dataclass(frozen=True)
class Issue:
    number: int
    url: str
    title: str
    author: str
    body: str
    is_open: bool
    comments: list[Remark] = field(default_factory=list)


@dataclass(frozen=True)
class Proposal:
    """What a pull request says. An edit leaves what is None as it is."""

    base: str | None = None
    title: str | None = None
    body: str | None = None

    def overridden(self, given: "Proposal") -> "Proposal":
        return replace(self, **{name: value for name, value in vars(given).items() if value is not None})


def _explaining(method: Callable[..., Awaitable[object]]) -> Callable[..., Awaitable[object]]:
    """An answer of the wrong shape is the forge's failure, and must not end whoever polls several forges."""

    @functools.wraps(method)
    async def explained(*arguments: object, **options: object) -> object:
        try:
            return await method(*arguments, **options)
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            message = f"the forge's answer is not as its API describes: {type(error).__name__}: {error}"
            raise FleetError(Code.FAILED, message[:300]) from error

    return explained


class Forge(ABC):
    """One that is down or limits us raises `unreachable`, and one that refuses the login `auth_failed`."""

    def __init_subclass__(cls) -> None:
        for name in Forge.__abstractmethods__:
            setattr(cls, name, _explaining(getattr(cls, name)))

    @abstractmethod
    async def check_access(self, repository: str) -> None:
        """Raises unless the user is signed in, and can see the repository."""

    @abstractmethod
    async def issue(self, repository: str, number: int) -> Issue: ...

    @abstractmethod
    async def find(self, repository: str, head_repository: str, branch: str) -> int | None:
        """The number of the open pull request from that branch."""

    @abstractmethod
    async def create(
        self, repository: str, head_repository: str, branch: str, proposal: Proposal, *, draft: bool
    ) -> int: ...

    @abstractmethod
    async def edit(self, pull: Pull, proposal: Proposal) -> None: ...

    @abstractmethod
    async def look(self, pulls: Sequence[Pull]) -> list[Look | None]:
        """None for one that is not there."""

    @abstractmethod
    async def remarks(self, pull: Pull) -> list[Remark]:
        """Without those of reviews that have not been submitted."""

    @abstractmethod
    async def log(self, pull: Pull, commit: str, check: Check) -> str:
        """The end of a check's output, or nothing if the forge does not have it."""

    @abstractmethod
    async def comment(self, pull: Pull, text: str) -> None: ...


def overall(checks: Iterable[Check]) -> Checks.ValueType:
    states = {check.state for check in checks}
    return next((state for state in _GRAVEST_FIRST if state in states), api.CHECKS_NONE)


def verdict(reviews: Iterable[Review.ValueType]) -> Review.ValueType:
    """From the latest review of each reviewer."""
    return max(reviews, default=api.REVIEW_NONE)


def last_line(hunk: str) -> str:
    """The code that a comment is about ends the part of the diff that comes with it."""
    lines = [line for line in hunk.removesuffix("\n").split("\n") if not line.startswith(("\\", "@@"))]
    return lines[-1][1:] if lines else ""
