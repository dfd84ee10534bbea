"""Commands that run in a sandbox, with its network. Everything here blocks."""

import marshal
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from orca_machine.daemon import lifecycle
from orca_proto import destinations
from orca_proto.errors import Code, FleetError
from orca_relay.holder.protocol import JOB_VARIABLE
from orca_relay.holder.sandbox import init, proxy
from orca_relay.holder.sandbox.start import Confinement
from orca_relay.sandbox import bubblewrap, variables
from orca_relay.sandbox.folder import Sandbox, joined
from orca_relay.sandbox.mounts import Mounts, Place

# Imported, it runs from its cached bytecode, which saves each sandbox the time and the memory of compiling.
_RUN_INIT = "import sys; sys.path.insert(0, sys.argv[1]); import init; init.main(sys.argv[2])"


@dataclass(frozen=True)
class Commands:
    sandbox: Sandbox
    place: Place
    login: Mapping[str, str]
    # The variables that the caller gave.
    given: Mapping[str, str]

    def trusted_env(self) -> dict[str, str]:
        """The variables that may decide where it connects to. A sandboxed job's choice does not count."""
        if self.sandbox.policy().given_by:
            return dict(self.login)
        replaced = {name.lower() for name in self.given if name.lower().endswith("_proxy")}
        return {name: value for name, value in self.login.items() if name.lower() not in replaced} | {
            **self.given
        }

    def folder_for(self, cwd: Path) -> Path:
        """The job's folder as the sandbox sees it, which has none of the links that lead there."""
        folder = Path(os.path.normpath(cwd))
        if not (
            folder.is_relative_to(self.place.top) or (folder := cwd.resolve()).is_relative_to(self.place.top)
        ):
            raise FleetError(Code.BAD_INPUT, f"the job's folder is not inside {self.place.top}")
        return folder

    def base_env(self, secrets: Sequence[str] = ()) -> dict[str, str]:
        policy = self.sandbox.policy()
        return variables.with_install_folder(variables.from_login(self.login, policy, secrets), policy)

    def mounts(self) -> Mounts:
        return Mounts(self.sandbox, self.place, self.login)

    def confinement(
        self, mounts: Mounts, door: Path | None = None, expected: Sequence[str] = ()
    ) -> Confinement:
        sandbox, policy, env = self.sandbox, self.sandbox.policy(), self.trusted_env()
        allowed = map(destinations.parse, joined(policy.hosts, policy.services))
        settings = proxy.Settings(
            port=variables.PROXY_PORT,
            loopback={each.port: each.name for each in allowed if each.is_forwarded},
            allowed=str(sandbox.allowed_file),
            refused=str(sandbox.refused_file),
            expected=list(expected),
            upstream=variables.host_proxies(env),
            direct=variables.no_proxy(env),
        )
        folder = os.path.dirname(init.__file__)
        mounts.show([folder])
        argv = [*bubblewrap.command(sandbox.paths, self.login), *mounts.arguments(), "--as-pid-1"]
        argv += [sys.executable, "-IS", "-c", _RUN_INIT, folder]
        return Confinement(argv, settings._asdict(), str(door or ""))

    def popen(
        self, argv: Sequence[str], cwd: Path, env: Mapping[str, str], output: IO[bytes], errors: IO[bytes]
    ) -> "subprocess.Popen[bytes]":
        """Killing its process group ends everything in the sandbox."""
        with tempfile.TemporaryFile() as file:
            command: Any = (
                tuple(self.confinement(self.mounts())),
                list(argv),
                str(cwd),
                variables.with_proxy(env),
            )
            marshal.dump(command, file)
            file.seek(0)
            return subprocess.Popen(
                lifecycle.python_command("orca_relay.holder.sandbox", str(file.fileno())),
                cwd=os.sep,
                env={JOB_VARIABLE: env.get(JOB_VARIABLE, "")},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=errors,
                pass_fds=[file.fileno()],
                start_new_session=True,
            )
