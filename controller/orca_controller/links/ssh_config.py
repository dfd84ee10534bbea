"""What the user's ssh would do for a target. `ssh -G` reads the config, so we read it as ssh does."""

import base64
import contextlib
import os
import pwd
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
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
# Settings that only OpenSSH's own client can honour.
_BEYOND_ASYNCSSH = (
    "ControlPath",
    "PKCS11Provider",
    "HostbasedAuthentication",
    "KnownHostsCommand",
    "RevokedHostKeys",
    "VerifyHostKeyDNS",
    "NoHostAuthenticationForLocalhost",
    "ProxyUseFdpass",
    "BindAddress",
    "BindInterface",
)
_OFF = ("none", "no", "false")
_METHODS = {
    "publickey": "pubkeyauthentication",
    "keyboard-interactive": "kbdinteractiveauthentication",
    "password": "passwordauthentication",
}


@dataclass(frozen=True)
class Target:
    user: str | None
    host: str
    port: int | None


@dataclass(frozen=True)
class Destination:
    """A host, as the arguments of OpenSSH's own client name it."""

    options: tuple[str, ...]
    host: str
    # The jump hosts that were named before it.
    after: str = ""


@dataclass(frozen=True)
class SshConfig:
    destination: Destination
    # For ssh and for proxy commands.
    env: dict[str, str]
    host: str
    port: int
    user: str
    identities: list[Path]
    certificates: list[Path]
    identities_only: bool
    methods: list[str]
    password_prompts: int
    agent: str
    adds_keys_to_agent: bool
    forwarded_agent: str
    set_env: dict[str, str]
    # The name that known_hosts files have for it, and the port, where that is part of the name.
    key_name: str
    key_port: int | None
    user_known_hosts: list[Path]
    global_known_hosts: list[Path]
    strict_host_keys: str
    hash_known_hosts: bool
    proxy_command: str
    jump: Destination | None
    family: str
    gssapi: bool
    has_remote_command: bool
    # Why asyncssh cannot do what it asks; empty if it can.
    beyond_asyncssh: str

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
            "Give [user@]host[:port], an alias from your ssh config, wsl:DISTRO or exec:COMMAND.",
        )
    return Target(match["user"], match["bracketed"] or match["ipv6"] or match["host"], port)


async def resolve(settings: HostSettings, agent: str) -> SshConfig:
    """`agent` is the user's SSH_AUTH_SOCK."""
    target = parse_target(settings.target)
    options = (
        *_config_file(settings),
        *(["-l", target.user] if target.user else []),
        *(["-p", str(target.port)] if target.port else []),
        *(["-i", settings.identity, "-oIdentitiesOnly=yes"] if settings.identity else []),
    )
    env = {**os.environ, "SSH_AUTH_SOCK": agent}
    try:
        finished = await programs.run(["ssh", "-G", "-T", *options, "--", target.host], env=env)
    except FileNotFoundError:
        raise FleetError(Code.FAILED, "ssh is not installed here", "Install OpenSSH's client.") from None
    if finished.status:
        raise FleetError(
            Code.BAD_INPUT, f"ssh cannot read its config: {finished.complaint}", "Fix that file."
        )
    found: defaultdict[str, list[str]] = defaultdict(list)
    for line in os.fsdecode(finished.output).splitlines():
        key, _, value = line.partition(" ")
        found[key].append(value)
    return _interpret(found, Destination(options, target.host), settings, env)


async def has_keychain() -> bool:
    """Whether ssh is Apple's. `ssh -G` does not print UseKeychain, so we cannot know whether that is on."""
    return not (await programs.run(["ssh", "-G", "-F", os.devnull, "-oUseKeychain=yes", "--", "host"])).status


def _config_file(settings: HostSettings) -> tuple[str, ...]:
    return ("-F", settings.ssh_config) if settings.ssh_config else ()


def _is_hardware_key(identity: Path) -> bool:
    """A key in OpenSSH's format starts with its public half, whatever its passphrase is."""
    with contextlib.suppress(OSError, ValueError):
        body = b"".join(identity.read_bytes().splitlines()[1:-1])
        return bool(
            re.search(rb"sk-(?:ssh-ed25519|ecdsa-sha2-nistp256)@openssh\.com", base64.b64decode(body))
        )
    return False


def _beyond_asyncssh(found: Mapping[str, list[str]], identities: Sequence[Path]) -> str:
    for name in _BEYOND_ASYNCSSH:
        if any(value not in _OFF for value in found.get(name.lower(), ())):
            return f"your ssh config sets {'a ControlMaster' if name == 'ControlPath' else name}"
    return next((f"{each} is a hardware key" for each in identities if _is_hardware_key(each)), "")


def _interpret(
    found: defaultdict[str, list[str]], destination: Destination, settings: HostSettings, env: dict[str, str]
) -> SshConfig:
    def one(key: str) -> str:
        return next((value for value in found[key] if value != "none"), "")

    me = pwd.getpwuid(os.getuid())  # ssh takes the home folder from here, not from HOME
    host, port, user, alias = one("hostname"), int(one("port")), one("user"), one("hostkeyalias")
    tokens = {"%": "%", "d": me.pw_dir, "h": host, "i": str(me.pw_uid), "k": alias or destination.host}
    tokens |= {"l": os.uname().nodename, "L": os.uname().nodename.partition(".")[0], "n": destination.host}
    tokens |= {"p": str(port), "r": user, "u": me.pw_name}

    def expand(text: str) -> str:
        return re.sub("%(.)", lambda match: tokens.get(match[1], match[0]), text)

    def path(text: str) -> Path:
        return Path(re.sub(r"^~(?=/|$)", lambda _: me.pw_dir, expand(os.path.expandvars(text)))).expanduser()

    def paths(key: str) -> list[Path]:
        # They are printed on one line with no quoting, so a space ends a path only before another's start.
        return [path(each) for each in re.split(r" (?=[/~])", one(key)) if each]

    def socket(value: str, usual: str) -> str:
        if value in _OFF:
            return ""
        if value in ("", "yes"):
            return usual
        if re.fullmatch(r"SSH_AUTH_SOCK|\$\w+", value):
            return env.get(value.lstrip("$"), "")
        return str(path(value))

    agent = socket("".join(found["identityagent"]), env["SSH_AUTH_SOCK"])
    jump = None
    if jumps := one("proxyjump"):
        before, _, last = jumps.rpartition(",")
        jump = Destination(_config_file(settings), f"ssh://{last.removeprefix('ssh://')}", before)
    identities = [path(each) for each in found["identityfile"] if each != "none"]
    if settings.identity:
        identities = [Path(settings.identity)]
    preferred = one("preferredauthentications").split(",") if one("preferredauthentications") else _METHODS
    return SshConfig(
        destination=destination,
        env=env,
        host=host,
        port=port,
        user=user,
        identities=identities,
        certificates=[path(each) for each in found["certificatefile"]],
        identities_only=one("identitiesonly") == "yes",
        methods=[each for each in preferred if each in _METHODS and one(_METHODS[each]) not in _OFF],
        password_prompts=0 if one("batchmode") == "yes" else int(one("numberofpasswordprompts")),
        agent=agent,
        adds_keys_to_agent=one("addkeystoagent") not in ("", *_OFF),
        forwarded_agent=socket(one("forwardagent"), agent),
        set_env=dict(each.partition("=")[::2] for each in found["setenv"]),
        key_name=alias or host,
        key_port=None if alias or port == 22 else port,
        user_known_hosts=paths("userknownhostsfile"),
        global_known_hosts=paths("globalknownhostsfile"),
        strict_host_keys=one("stricthostkeychecking"),
        hash_known_hosts=one("hashknownhosts") == "yes",
        proxy_command=expand(one("proxycommand")),
        jump=jump,
        family=one("addressfamily"),
        gssapi=one("gssapiauthentication") == "yes",
        has_remote_command=bool(one("remotecommand")),
        beyond_asyncssh=_beyond_asyncssh(found, identities),
    )
