"""Choosing and opening the link for a host."""

import asyncio
import importlib
import os
from pathlib import Path

from orca_controller.links import ssh_config
from orca_controller.links.local import LocalLink
from orca_deploy import relay
from orca_deploy.link import Link
from orca_proto.names import LOCAL
from orca_proto.v1.hosts_pb2 import HostSettings


class Dialer:
    def __init__(self, home: Path, runtime: Path, controller_id: str) -> None:
        self.runtime = runtime
        self.controller_id = controller_id
        self.ssh_agent = os.environ.get("SSH_AUTH_SOCK", "")
        self._home = home

    def launcher(self, name: str, root: str) -> relay.Launcher:
        return relay.from_this_python(self._home / LOCAL) if name == LOCAL else relay.installed_at(root)

    async def dial(
        self, name: str, settings: HostSettings, *, any_new_key: bool = False, fingerprint: str = ""
    ) -> Link:
        if name == LOCAL:
            return LocalLink()
        config = await ssh_config.resolve(settings, self.ssh_agent)
        # A third of a second to import: not on the loop, and not at all while there is only `local`.
        await asyncio.to_thread(importlib.import_module, "orca_controller.links.ssh")
        from orca_controller.links import host_keys, ssh

        return await ssh.connect(config, host_keys.Consent(any_new_key, fingerprint))
