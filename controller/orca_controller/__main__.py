"""The controller's entry point: `HOME`, the folder that holds its files. Clients start it."""

import sys
from pathlib import Path

from orca_machine.daemon import inheritance, lifecycle
from orca_machine.daemon.controller_location import ControllerLocation
from orca_proto.errors import FleetError


def main() -> None:
    inheritance.reset()
    inheritance.reset_shell_settings()
    location = ControllerLocation(Path(sys.argv[1]))
    paths = location.paths
    try:
        paths.make()
        if lifecycle.take_lock(paths.lock):  # before the imports, which those who lose the race can skip
            lifecycle.keep_from_cleaners(paths.runtime)
            for stale in paths.runtime.glob("link-*.sock"):
                stale.unlink()
            with lifecycle.importing():
                if location.server.exists():
                    from orca_controller.proxy_app import run
                else:
                    from orca_controller.app import run
            run(location)
    except FleetError as error:
        sys.exit(f"{error.message}. {error.hint}")
    except OSError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
