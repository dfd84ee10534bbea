"""How VS Code and its forks name a folder on another machine."""

from urllib.parse import quote

from orca_proto.errors import Code, FleetError
from orca_proto.names import LOCAL


def folder_uri(target: str, path: str) -> str:
    path = quote("/" + path.lstrip("/"))
    if target == LOCAL:
        return f"file://{path}"
    if target.startswith("exec:"):
        raise FleetError(
            Code.BAD_INPUT,
            "an editor cannot reach a host that is behind a command",
            "`orca-fleet pull JOB` brings the work here, and `orca-fleet shell JOB` opens a shell there.",
        )
    remote = f"wsl+{target.removeprefix('wsl:')}" if target.startswith("wsl:") else f"ssh-remote+{target}"
    return f"vscode-remote://{quote(remote, safe='+@:')}{path}"
