"""The relay's entry points: `VERB ROOT`, where ROOT is the folder that the relay is installed in.

Each verb imports only what it needs, as `start` runs on every reconnect.
"""

import json
import sys
from pathlib import Path

from orca_proto.errors import FleetError
from orca_relay.paths import RelayPaths


def main() -> None:
    verb, root = sys.argv[1:3]
    paths = RelayPaths(Path(root))
    try:
        if verb == "start":
            from orca_relay import supervisor

            supervisor.ensure(paths)
            print(json.dumps({"socket": str(paths.socket)}))
        elif verb == "stop":
            from orca_machine import daemon

            daemon.stop(paths.lock)
            daemon.stop(paths.serving_lock)
        elif verb == "check":
            from orca_relay import login_session, server  # a library that cannot load fails here
            from orca_relay.terminal import ghostty  # noqa: F401

            print(json.dumps({"warnings": login_session.warnings()}))
        elif verb == "bridge":
            from orca_relay import bridge

            bridge.run(paths.socket)
        elif verb == "supervise":
            from orca_relay import supervisor

            supervisor.run(paths)
        elif verb == "serve":
            from orca_relay import server
            from orca_relay.admin import job_cli

            job_cli.write(paths)
            server.run(paths)
        else:
            sys.exit(f"unknown verb {verb!r}: use start or stop")
    except FleetError as error:
        sys.exit(f"{error.message}. {error.hint}")


if __name__ == "__main__":
    main()
