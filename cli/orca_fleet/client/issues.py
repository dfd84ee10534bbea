"""Reading issues with the logins of the user's checkout."""

from collections.abc import Callable
from dataclasses import dataclass, field

from orca_fleet.client import checkouts
from orca_fleet.client.routes import Routes
from orca_machine.forges import finding, issues
from orca_machine.forges.base import Forge
from orca_machine.git.checkout import Checkout
from orca_machine.git.run import Git
from orca_proto.v1.pull_requests_pb2 import ForgeRepository, IssueLink


@dataclass
class IssueReader:
    checkout: Checkout | None
    notice: Callable[[str], None]
    # By a repository's web address. The checkout's own has an empty one.
    _forges: dict[str, tuple[ForgeRepository, Forge]] = field(default_factory=dict)

    async def read(self, given: str | int, own_words: str | None) -> tuple[IssueLink, str]:
        """`given` is a number in the checkout's repository, or a URL. Returns the prompt too."""
        where, number = issues.parse(given)
        if where not in self._forges:
            self._forges[where] = await self._connect(where)
        repository, forge = self._forges[where]
        return await issues.read(forge, repository, number, own_words, self.notice)

    async def _connect(self, where: str) -> tuple[ForgeRepository, Forge]:
        routes = await Routes.of(self.checkout) if self.checkout else None
        if address := finding.address(where):
            urls = [(await routes.place(name)).urls[0] for name in routes.names] if routes else []
            url = next(
                (each for each in urls if finding.address(each) == address), ""
            )  # it may hold the login
            git = self.checkout.git if self.checkout else Git(checkouts.caller_folder())
            repository = await finding.identify(git, address)
            return repository, finding.connect(repository, git, url)
        if not routes:
            raise checkouts.outside_a_repository("Give the issue's URL.")
        branch = await routes.checkout.git.branch() or ""
        return await routes.forge(
            await routes.place(routes.base_remote(branch) or routes.push_remote(branch))
        )
