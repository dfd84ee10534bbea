"""Where work is pushed and proposed: choosing among a checkout's remotes, and reading its rules."""

import contextlib
import os
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass

from orca_fleet.client.merge.hooks import Hooks
from orca_machine.forges import finding
from orca_machine.forges.base import Forge
from orca_machine.forges.finding import Address
from orca_machine.git import repository_settings
from orca_machine.git.checkout import Checkout, without_credentials
from orca_machine.git.remotes import RemoteRepository
from orca_machine.git.run import readable
from orca_proto import plurals
from orca_proto.errors import Code, FleetError, unknown
from orca_proto.v1.pull_requests_pb2 import ForgeRepository, PushRules, Route
from orca_proto.v1.workspace_pb2 import Remote

# All that `git lfs install` puts in a pre-push hook is a check for the program, and this.
_ONLY_LFS = re.compile(rb'#!/bin/sh\ncommand -v git-lfs [^\n]*\ngit lfs pre-push "\$@"\n')


def hooks_notice(route: Route) -> str:
    return (
        f"the controller does not run your hooks ({', '.join(route.rules.hooks)}), so each push "
        "will wait for you; --no-verify lets it push without them"
    )


@dataclass(frozen=True)
class Place:
    """One remote."""

    # Without any login.
    remote: Remote
    to_fetch: RemoteRepository
    to_push: RemoteRepository
    # Its URL after git's `insteadOf` rules, and as it is written. These may hold a login.
    urls: list[str]

    def address(self) -> Address:
        if found := next(filter(None, map(finding.address, self.urls)), None):
            return found
        raise FleetError(
            Code.BAD_INPUT,
            f"the remote {self.remote.name} is not on a forge: it is {self.remote.url}",
            "`orca-fleet push` works with any remote.",
        )


@dataclass(frozen=True)
class Routes:
    checkout: Checkout
    config: dict[str, str]
    names: list[str]

    @classmethod
    async def of(cls, checkout: Checkout) -> "Routes":
        return cls(checkout, await checkout.git.config(), await checkout.git.lines("remote"))

    async def place(self, name: str) -> Place:
        """`name` may be a URL or a folder too."""
        git = self.checkout.git
        if sys.stdin and sys.stdin.isatty():
            git = git.using(GIT_TERMINAL_PROMPT=os.environ.get("GIT_TERMINAL_PROMPT", "1"))
        same = (
            each
            for each in self.names
            if without_credentials(self.config.get(f"remote.{each}.url", "")) == name
        )
        name = name if name in self.names else next(same, name)
        if name in self.names:
            url = await git("remote", "get-url", "--", name)
            push_url, written = (
                await git("remote", "get-url", "--push", "--", name),
                self.config[f"remote.{name}.url"],
            )
        elif not name.startswith("-") and ("/" in name or ":" in name):
            name = written = os.path.abspath(name) if os.path.isdir(name) else name
            url = push_url = await git("ls-remote", "--get-url", "--", name)
        else:
            raise unknown("remote", name, self.names, "`git remote -v` lists them.")
        remote = Remote(name=readable(without_credentials(name)), url=readable(without_credentials(url)))
        if push_url != url:
            remote.push_url = readable(without_credentials(push_url))
        to_fetch = RemoteRepository(git, name, remote.name)
        to_push = to_fetch if push_url == url else RemoteRepository(git, push_url, remote.name)
        return Place(remote, to_fetch, to_push, [url, written])

    def push_remote(self, base: str) -> str:
        settings = (f"branch.{base}.pushremote", "remote.pushdefault")
        chosen = [*map(self.config.get, settings), "origin", self.config.get(f"branch.{base}.remote")]
        if name := self._first(chosen):
            return name
        if not self.names:
            raise FleetError(
                Code.BAD_INPUT,
                f"{self.checkout.top} has no remote",
                "Add one with `git remote add origin URL`.",
            )
        raise FleetError(
            Code.BAD_INPUT, f"the remotes are {', '.join(self.names)}", "Choose one with --remote."
        )

    def base_remote(self, base: str) -> str | None:
        """The repository that a fork was made from is called `upstream`, by custom."""
        return self._first(["upstream", self.config.get(f"branch.{base}.remote"), "origin"])

    def _first(self, names: list[str | None]) -> str | None:
        only = self.names[0] if len(self.names) == 1 else None
        return next((each for each in names if each in self.names), only)

    def split(self, base: str) -> tuple[str | None, str]:
        """`--base` may be REMOTE/BRANCH."""
        remote, _, branch = base.partition("/")
        return (remote, branch) if branch and remote in self.names else (None, base)

    async def check_branch(self, name: str) -> str:
        if name.startswith(("-", "refs/")) or not await self.checkout.git.succeeds(
            "check-ref-format", f"refs/heads/{name}"
        ):
            raise FleetError(
                Code.BAD_INPUT, f"{name!r} cannot name a branch", "`git help check-ref-format` has the rules."
            )
        return name

    async def base(self, place: Place, named: str | None, usual: str) -> tuple[str, str]:
        """The branch to compare with, and its commit, which is fetched. Both are empty in an empty remote."""
        heads = await place.to_fetch.heads(await self.check_branch(named) if named else usual)
        if named and named not in heads.commits:
            raise FleetError(
                Code.NOT_FOUND, f"{place.remote.name} has no branch {named}", "Name another with --base."
            )
        branch = named or (usual if usual in heads.commits else heads.default)
        if commit := heads.commits.get(branch, ""):
            await place.to_fetch.fetch(branch, commit)
        return branch, commit

    async def note_extra(
        self, start: str, upstream: list[str], where: str, notice: Callable[[str], None]
    ) -> None:
        """Tells of the commits below the job's own that go along. `where` is what `upstream` is called."""
        if extra := await self.checkout.git.walk([start], upstream, "--no-merges") if upstream else []:
            commits = plurals.count(len(extra), "commit")
            notice(f"the job builds on {commits} that {where} lacks, and that a push takes along")

    async def forge(self, place: Place) -> tuple[ForgeRepository, Forge]:
        repository = await finding.identify(self.checkout.git, place.address())
        return repository, finding.connect(repository, self.checkout.git, place.urls[0])

    async def route(
        self, head: Place, branch: str, base: Place, base_branch: str, *, verify: bool
    ) -> tuple[Route, Forge]:
        repository, forge = await self.forge(base)
        head_name = (finding.address(head.to_push.address) or head.address()).name
        if head.remote != base.remote and (await self.forge(head))[0].server != repository.server:
            raise FleetError(
                Code.BAD_INPUT,
                f"{head.remote.name} and {base.remote.name} are on different forges",
                f"Add --base {head.remote.name}/{base_branch}, or another --remote.",
            )
        if not base_branch:
            raise FleetError(Code.BAD_INPUT, f"{base.remote.name} has no branch yet", "Push your own first.")
        if (head_name.lower(), branch) == (repository.name.lower(), base_branch):
            raise FleetError(
                Code.BAD_INPUT, f"{branch} cannot be proposed to itself", "Choose another --branch."
            )
        await forge.check_access(repository.name)
        route = Route(
            remote=head.remote,
            branch=branch,
            base_remote=base.remote,
            base=base_branch,
            repository=repository,
            head_repository=head_name,
            git_folder=bytes(self.checkout.common_folder),
            rules=await self._rules(verify=verify),
        )
        return route, forge

    async def _rules(self, *, verify: bool) -> PushRules:
        git, config = self.checkout.git, self.config
        settings = await repository_settings.read(git, self.checkout.common_folder, config)
        return PushRules(
            hooks=self._hooks() if verify else [],
            filters=sorted(map(readable, repository_settings.clean_filters(config))),
            signs=await git.optional("config", "--type=bool", "commit.gpgsign") == "true",
            ignored=settings.exclude,
            attributes=settings.global_attributes + b"\n" + settings.attributes,
            user_name=readable(config.get("user.name", "")),
            user_email=readable(config.get("user.email", "")),
        )

    def _hooks(self) -> list[str]:
        hooks = Hooks(self.checkout, self.config, lambda _: None, contextlib.AsyncExitStack(), enabled=True)
        names = {file.name for merging in (False, True) for file in hooks.present(merging=merging).values()}
        names |= {
            readable(value)
            for key, value in self.config.items()
            if re.fullmatch(r"hook\..+\.event", key) and re.search("commit|pre-push", value)
        }
        pre_push = hooks.folder / "pre-push"
        if (
            pre_push.is_file()
            and os.access(pre_push, os.X_OK)
            and not _ONLY_LFS.fullmatch(pre_push.read_bytes())
        ):
            names.add("pre-push")
        return sorted(names)
