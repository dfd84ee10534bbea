"""The relay's entry points: `VERB ROOT`, where ROOT is the folder that the relay is installed in.

Each verb imports only what it needs, as `start` runs on every reconnect.
"""

import json
import os
import sys
from pathlib import Path

from orca_machine import bundles
from orca_machine.daemon import lifecycle
from orca_proto.errors import FleetError
from orca_relay import login_session
from orca_relay.admin import handover
from orca_relay.paths import RelayPaths
from orca_relay.supervisor import RelaySupervisor


def _say(**fields: object) -> None:
    print(json.dumps(fields), flush=True)


def _say_started(paths: RelayPaths, **more: object) -> None:
    _say(socket=str(paths.socket), ssh_agent=os.environ.get("SSH_AUTH_SOCK", ""), **more)


def _check() -> None:
    with lifecycle.importing():
        from orca_relay import app  # noqa: F401  # a library that cannot load fails here
        from orca_relay.terminal.model import new_model
        from orca_relay.worktrees import libgit2  # noqa: F401

        new_model()
    risk = login_session.risk()
    _say(warnings=[". ".join(risk)] if risk else [])


def _serve(paths: RelayPaths) -> None:
    with lifecycle.importing():
        from orca_relay import app
        from orca_relay.admin import job_cli

    job_cli.write(paths)
    app.run(paths)


def main() -> None:
    verb, root = sys.argv[1:3]
    paths = RelayPaths(Path(root))
    supervisor = RelaySupervisor(paths)
    bundles.hold()
    if verb in ("bridge", "take-over", "restart"):
        os.environ[login_session.BY_LINK_VARIABLE] = "1"
    try:
        if verb in ("start", "bridge"):
            handover.start(supervisor)
            _say_started(paths)
            if verb == "bridge":
                from orca_relay.link import bridge

                bridge.run(paths)
        elif verb == "boot":
            from orca_relay.admin import autostart

            if autostart.of_relay(paths).prepare_boot():
                handover.start(supervisor)
        elif verb in ("take-over", "restart"):
            force = verb == "restart"
            replaced = handover.take_over(
                supervisor, lambda: handover.relay_needs_restart(paths, force=force)
            )
            _say_started(paths, replaced=replaced)
        elif verb == "stop":
            supervisor.stop()
        elif verb == "check":
            _check()
        elif verb == "prune":
            bundles.prune(root, leftovers=True)
        elif verb == "supervise":
            supervisor.run()
        elif verb == "serve":
            _serve(paths)
        elif verb == "stay":
            from orca_relay.admin import offline

            offline.stay(paths)
        elif verb == "uninstall":
            from orca_relay.admin import offline

            _say(warnings=offline.uninstall(paths))
        else:
            sys.exit(f"unknown verb {verb!r}: use start or stop")
    except FleetError as error:
        sys.exit(f"{error.message}. {error.hint}" if error.hint else error.message)
    except OSError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
