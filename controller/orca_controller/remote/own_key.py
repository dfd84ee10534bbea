"""A server's own SSH key: making it there, and letting it into a host from the user's machine."""

import asyncio
import shlex
from pathlib import Path

from orca_controller.hosts.errors import about_host
from orca_controller.hosts.host import Host
from orca_controller.links import ssh_config
from orca_controller.links.login import Login
from orca_deploy import shell
from orca_machine.files import atomic
from orca_proto.errors import Code, FleetError
from orca_proto.v1.hosts_pb2 import HostSettings

# The file may lack its last line break. Without restorecon, SELinux keeps sshd from a new folder.
_ADD = """
umask 077; mkdir -p ~/.ssh && cd ~/.ssh && touch authorized_keys || exit
grep -qxF -e {line} authorized_keys && exit
[ -z "$(tail -c 1 authorized_keys)" ] || echo >>authorized_keys
printf '%s\\n' {line} >>authorized_keys || exit
restorecon . authorized_keys 2>/dev/null; true
"""
# The file keeps its mode, and stays a link if it is one.
_REMOVE = """
cd ~/.ssh && kept=$(grep -vxF -e {line} authorized_keys; [ $? -lt 2 ]) || exit
printf '%s\\n' "$kept" >authorized_keys
"""


def public_key(path: Path) -> str:
    """Makes the key if there is none. It blocks."""
    import asyncssh

    if not path.exists():
        private = asyncssh.generate_private_key("ssh-ed25519").export_private_key()
        atomic.write(path, private, mode=0o600, flush=True)
    return asyncssh.read_private_key(path).export_public_key().decode().strip()


def authorized_line(key: str, server: str) -> str:
    """`key` comes from the server, so only a well-formed one is passed on, with no options of its choice."""
    import asyncssh

    try:
        parsed = asyncssh.import_public_key(key)
    except ValueError as error:
        raise FleetError(Code.FAILED, f"its key cannot be read: {error}") from None
    parsed.set_comment(f"orca-fleet@{server}")
    return parsed.export_public_key().decode().strip()


async def trusted_fingerprints(settings: HostSettings, ssh_agent: str) -> list[str]:
    """Of the host's keys in the user's known_hosts."""
    from orca_controller.links.host_keys import HostKeys

    known = await asyncio.to_thread(HostKeys, await ssh_config.resolve(settings, ssh_agent), Login())
    return [key.get_fingerprint() for key in known.trusted if key not in known.revoked]


async def authorize(host: Host, line: str, *, allowed: bool) -> None:
    script = (_ADD if allowed else _REMOVE).format(line=shlex.quote(line))
    session = await host.reach()
    with about_host(host.name):
        if (finished := await shell.run(session.link, script)).status:
            raise FleetError(Code.FAILED, f"~/.ssh/authorized_keys cannot be changed: {finished.complaint}")
