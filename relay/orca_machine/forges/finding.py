"""From a remote's URL, or an issue's, to the forge and the repository there."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from typing import NamedTuple, TypeVar
from urllib.parse import urlsplit

from orca_machine import programs
from orca_machine.forges import gh
from orca_machine.forges.base import GITEA, GITHUB, Forge, Limited
from orca_machine.forges.gitea import Gitea
from orca_machine.forges.gitea_api import GiteaApi
from orca_machine.forges.github import GitHub
from orca_machine.git.run import Git
from orca_proto.errors import Code, FleetError
from orca_proto.v1.pull_requests_pb2 import ForgeRepository

_Answer = TypeVar("_Answer")

# In git's config: the forge's web address, where a remote's URL does not give it.
SERVER_SETTING = "orca-fleet.forge"
# A command waits out a rate limit that is no longer than this.
_PATIENCE_SECONDS = 65.0
_REPOSITORY = re.compile(
    r"(?P<before>.*?)/?(?P<name>(?!\.\.?/)[\w.-]+/(?!\.\.?$)[\w.-]+?)(?:\.git)?/*", re.ASCII
)
_LIKE_SCP = re.compile(r"(?:[^/@]+@)?(?P<host>\[[^]/]+\]|[^/:]+):(?!//|:)(?P<path>.+)")


class Address(NamedTuple):
    # The web address, which for SSH is a guess.
    server: str
    # OWNER/NAME.
    name: str
    ssh_host: str = ""


def address(url: str) -> Address | None:
    """None for a folder, and for whatever else cannot be a repository on a forge."""
    try:
        parts, like_scp = urlsplit(url), _LIKE_SCP.fullmatch(url)
    except ValueError:
        return None
    if not (named := _REPOSITORY.fullmatch(like_scp["path"] if like_scp else parts.path)):
        return None
    if parts.scheme in ("http", "https") and parts.hostname:
        server = parts.netloc.rpartition("@")[2].lower()
        return Address(f"{parts.scheme}://{server}{named['before']}", named["name"])
    host = like_scp["host"] if like_scp else parts.hostname if "ssh" in parts.scheme else None
    return Address(f"https://{host.lower()}", named["name"], host) if host and host[0] != "-" else None


async def _real_host(alias: str) -> str:
    finished = await programs.query(["ssh", "-G", "--", alias], None)
    found = re.search(rb"(?m)^hostname (\S+)", finished.output) if finished else None
    return found[1].decode() if found else alias


async def identify(git: Git, found: Address) -> ForgeRepository:
    server = found.server
    if found.ssh_host:
        chosen = await git.optional("config", SERVER_SETTING)
        server = chosen.rstrip("/") if chosen else f"https://{await _real_host(found.ssh_host)}"
        if not re.fullmatch(r"https?://[^/@\s]+(/\S*)?", server):
            hint = "Write it as https://HOST, with no login in it."
            raise FleetError(Code.BAD_INPUT, f"git's setting {SERVER_SETTING} is not a web address", hint)
    host = re.sub(r"^(ssh|www)\.(?=github\.com$)", "", urlsplit(server).netloc)
    if host == "github.com" or host.endswith(".ghe.com") or await gh.knows(host):
        return ForgeRepository(kind=GITHUB, server=f"https://{host}", name=found.name)
    hint = f"For GitHub Enterprise, run `gh auth login --hostname {host}`."
    if found.ssh_host:
        hint += f" If the forge has another web address, run `git config {SERVER_SETTING} URL`."
    try:
        if await GiteaApi(server, git, "").is_gitea():
            return ForgeRepository(kind=GITEA, server=server, name=found.name)
    except FleetError as error:
        raise FleetError(error.code, error.message, f"{error.hint} {hint}") from None
    raise FleetError(
        Code.BAD_INPUT,
        f"{server} is neither a Gitea, a Forgejo nor a GitHub that gh is signed in to",
        f"{hint} `orca-fleet push` works with any remote.",
    )


def connect(repository: ForgeRepository, git: Git, remote_url: str) -> Forge:
    """`git` has the user's logins, and `remote_url` may hold one."""
    if repository.kind == GITHUB:
        return GitHub(urlsplit(repository.server).netloc)
    return Gitea(GiteaApi(repository.server, git, remote_url))


async def patiently(work: Callable[[], Awaitable[_Answer]], notice: Callable[[str], None]) -> _Answer:
    """For a command, whose work has to be safe to repeat."""
    try:
        return await work()
    except Limited as error:
        if error.seconds > _PATIENCE_SECONDS:
            raise
        notice(f"{error.message}; waiting")
        await asyncio.sleep(error.seconds)
    return await work()
