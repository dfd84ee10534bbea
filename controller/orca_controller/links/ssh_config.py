"""What the user's ssh would do for a target. `ssh -G` reads the config, so we read it as ssh does."""

import os
import pwd
import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from orca_machine import programs
from orca_proto.errors import Code, FleetError
from orca_proto.v1.hosts_pb2 import HostSettings

_TARGET = re.compile(
    r"(?:ssh://)?(?:(?P<user>[^\s\0]+)@)?"
    r"(?:\[(?P<bracketed>[\w:.%]+)\]|(?P<ipv6>[\da-fA-F]*:[\da-fA-F]*:[\w:.%]*)|(?P<host>\w[\w.+-]*))"
    r"(?::(?P<port>\d{1,5}))?"
)


@dataclass(frozen=True)
class Target:
    user: str | None
    host: str
    port: int | None


@dataclass(frozen=True)
class SshConfig:
    host: str
    port: int
    user: str
    identities: list[Path]
    identities_only: bool
    agent: str
    # The name that known_hosts files have for it, and the port, where that is part of the name.
    key_name: str
    key_port: int | None
    user_known_hosts: list[Path]
    global_known_hosts: list[Path]
    strict_host_keys: str
    hash_known_hosts: bool
    proxy: list[str]
    family: str

    @property
    def address(self) -> str:
        return f"{self.host}:{self.port}"


def parse_target(text: str) -> Target:
    match = _TARGET.fullmatch(text)
    port = int(match["port"]) if match and match["port"] else None
    if not match or text.startswith("-") or (port is not None and not 0 < port < 65536):
        raise FleetError(
            Code.BAD_INPUT,
            f"{text!r} is not an SSH target",
            "Give [user@]host[:port], or an alias from your ssh config.",
        )
    return Target(match["user"], match["bracketed"] or match["ipv6"] or match["host"], port)


async def resolve(settings: HostSettings, agent: str) -> SshConfig:
    """`agent` is the user's SSH_AUTH_SOCK."""
    target = parse_target(settings.target)
    config_file = ["-F", settings.ssh_config] if settings.ssh_config else []
    options = [
        *(["-l", target.user] if target.user else []),
        *(["-p", str(target.port)] if target.port else []),
    ]
    try:
        finished = await programs.run(["ssh", "-G", "-T", *config_file, *options, "--", target.host])
    except FileNotFoundError:
        raise FleetError(Code.FAILED, "ssh is not installed here", "Install OpenSSH's client.") from None
    if finished.status:
        raise FleetError(
            Code.BAD_INPUT, f"ssh cannot read its config: {finished.complaint}", "Mend that file."
        )
    found: defaultdict[str, list[str]] = defaultdict(list)
    for line in os.fsdecode(finished.output).splitlines():
        key, _, value = line.partition(" ")
        found[key].append(value)
    return _interpret(found, target, settings, config_file, agent)


def _interpret(
    found: defaultdict[str, list[str]],
    target: Target,
    settings: HostSettings,
    config_file: list[str],
    agent: str,
) -> SshConfig:
    def one(key: str) -> str:
        return next((value for value in found[key] if value != "none"), "")

    me = pwd.getpwuid(os.getuid())  # ssh takes the home folder from here, not from HOME
    host, port, user, alias = one("hostname"), int(one("port")), one("user"), one("hostkeyalias")
    tokens = {"%": "%", "d": me.pw_dir, "h": host, "i": str(me.pw_uid), "k": alias or target.host}
    tokens |= {"l": os.uname().nodename, "L": os.uname().nodename.partition(".")[0], "n": target.host}
    tokens |= {"p": str(port), "r": user, "u": me.pw_name}

    def expand(text: str) -> str:
        return re.sub("%(.)", lambda match: tokens.get(match[1], match[0]), text)

    def path(text: str) -> Path:
        return Path(re.sub(r"^~(?=/|$)", lambda _: me.pw_dir, expand(os.path.expandvars(text)))).expanduser()

    def paths(key: str) -> list[Path]:
        # They are printed on one line with no quoting, so a space ends a path only before another's start.
        return [path(each) for each in re.split(r" (?=[/~])", one(key)) if each]

    if (chosen := found["identityagent"]) and chosen[0] not in ("SSH_AUTH_SOCK", "$SSH_AUTH_SOCK"):
        agent = "" if chosen[0] == "none" else str(path(chosen[0]))
    proxy = ["/bin/sh", "-c", f"exec {expand(one('proxycommand'))}"] if one("proxycommand") else []
    if jumps := one("proxyjump"):
        before, _, last = jumps.rpartition(",")
        proxy = ["ssh", *config_file, "-oBatchMode=yes", *(["-J", before] if before else [])]
        proxy += ["-W", f"[{host}]:{port}", "--", f"ssh://{last.removeprefix('ssh://')}"]
    identities = [path(each) for each in found["identityfile"] if each != "none"]
    return SshConfig(
        host=host,
        port=port,
        user=user,
        identities=[Path(settings.identity)] if settings.identity else identities,
        identities_only=bool(settings.identity) or one("identitiesonly") == "yes",
        agent=agent,
        key_name=alias or host,
        key_port=None if alias or port == 22 else port,
        user_known_hosts=paths("userknownhostsfile"),
        global_known_hosts=paths("globalknownhostsfile"),
        strict_host_keys=one("stricthostkeychecking"),
        hash_known_hosts=one("hashknownhosts") == "yes",
        proxy=proxy,
        family=one("addressfamily"),
    )
