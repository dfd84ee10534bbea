"""The controller's entry point: `HOME`, the folder that holds its files. Clients start it."""

import sys
from pathlib import Path

from orca_machine import daemon
from orca_machine.paths import controller_paths
from orca_proto.errors import FleetError


def main() -> None:
    home = Path(sys.argv[1])
    paths = controller_paths(home)
    try:
        paths.make()
        if daemon.take_lock(paths.lock):  # before the imports, which those who lose the race can skip
            daemon.keep_from_cleaners(paths.runtime)
            from orca_controller import server

            server.run(home, paths)
    except FleetError as error:
        sys.exit(f"{error.message}. {error.hint}")


if __name__ == "__main__":
    main()
