"""The controller's way to a pull request's forge and remotes. No login is stored."""

import os
import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from orca_controller.repos.repositories import Repositories
from orca_machine import clock
from orca_machine.forges import finding
from orca_machine.forges.base import GITHUB, Forge, Limited
from orca_machine.git.checkout import without_credentials
from orca_machine.git.remotes import RemoteRepository
from orca_machine.git.run import NO_HOOKS, Git
from orca_proto.v1.pull_requests_pb2 import Publication, Route
from orca_proto.v1.workspace_pb2 import Remote

# The settings of the user's repository that say how to log in and how to sign.
_BORROWED = re.compile(
    r"(credential|http|url|gpg|lfs\.https?:.*)\..+|lfs\.url|core\.sshcommand|ssh\.variant|user\.signingkey"
)
# A forge that keeps limiting us is left alone for twice as long each time, up to this.
_LONGEST_PAUSE_SECONDS = 3600.0


def login_of(route: Route) -> tuple[str, bytes]:
    """Routes with one login share requests. gh has one for a server, and git one for a repository."""
    return route.repository.server, b"" if route.repository.kind == GITHUB else route.git_folder


def _quoted(entry: str) -> str:
    """An entry of `git config --list -z`, as git itself passes settings to its children."""
    return "'" + entry.replace("\n", "=", 1).replace("'", "'\\''") + "'"


@dataclass(frozen=True)
class Remotes:
    # The controller's own repository.
    git: Git
    head: RemoteRepository
    base: RemoteRepository


@dataclass
class Forges:
    repositories: Repositories
    is_on_server: bool
    _connected: dict[tuple[str, bytes], Forge] = field(default_factory=dict)
    # By server: until when it limits us, and how often in a row it has.
    _limits: dict[str, tuple[float, int]] = field(default_factory=dict)

    async def remotes(self, publication: Publication) -> Remotes:
        route, git = publication.route, self.repositories.bare(publication.project)
        folder, users = Path(os.fsdecode(route.git_folder)), None
        if not self.is_on_server and (folder / "config").is_file():
            users = Git(folder, bare=True)
            added = Counter(await users.entries("config", "--list")) - Counter(
                await git.entries("config", "--list")
            )
            borrowed = (each for each in added if _BORROWED.fullmatch(each.partition("\n")[0]))
            git = git.using(GIT_CONFIG_PARAMETERS=" ".join(map(_quoted, borrowed)))
        git = git.using(NO_HOOKS)
        head = RemoteRepository(git, await _url(users, route.remote, "--push"), route.remote.name)
        return Remotes(
            git, head, RemoteRepository(git, await _url(users, route.base_remote), route.base_remote.name)
        )

    async def forge(self, publication: Publication) -> Forge:
        """Raises while its server limits us."""
        route = publication.route
        until, _ = self._limits.get(route.repository.server, (0, 0))
        if until > clock.now():
            raise _StillLimited(route.repository.server, until - clock.now())
        if login_of(route) not in self._connected:
            remotes = await self.remotes(publication)
            self._connected[login_of(route)] = finding.connect(
                route.repository, remotes.git, remotes.base.address
            )
        return self._connected[login_of(route)]

    def forget(self, route: Route) -> None:
        """The next request looks its login up again."""
        self._connected.pop(login_of(route), None)

    def limited(self, route: Route, error: Limited) -> None:
        if not isinstance(error, _StillLimited):
            _, times = self._limits.get(route.repository.server, (0, 0))
            pause = max(error.seconds, min(error.seconds * 2**times, _LONGEST_PAUSE_SECONDS))
            self._limits[route.repository.server] = clock.now() + pause, min(times + 1, 20)

    def answered(self, route: Route) -> None:
        if self._limits.get(route.repository.server, (0, 0))[0] <= clock.now():
            self._limits.pop(route.repository.server, None)


class _StillLimited(Limited):
    pass


async def _url(users: Git | None, remote: Remote, *options: str) -> str:
    """The user's own form of the URL may hold a login, which ours lacks."""
    stored = (options and remote.push_url) or remote.url
    if users:
        finished = await users.attempt("remote", "get-url", *options, "--", remote.name)
        if without_credentials(own := os.fsdecode(finished.output).strip()) == stored:
            return own
    return stored
