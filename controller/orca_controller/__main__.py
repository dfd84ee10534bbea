"""The controller's entry point: `HOME`, the folder that holds its files. Clients start it."""

import sys
from pathlib import Path

from orca_machine import daemon, inheritance
from orca_machine.seats import Seat
from orca_proto.errors import FleetError


def main() -> None:
    inheritance.shed()
    inheritance.shed_shell_settings()
    seat = Seat(Path(sys.argv[1]))
    paths = seat.paths
    try:
        paths.make()
        if daemon.take_lock(paths.lock):  # before the imports, which those who lose the race can skip
            daemon.keep_from_cleaners(paths.runtime)
            with daemon.importing():
                if seat.server.exists():
                    from orca_controller.seat.passage import run
                else:
                    from orca_controller.server import run
            run(seat)
    except FleetError as error:
        sys.exit(f"{error.message}. {error.hint}")
    except OSError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
