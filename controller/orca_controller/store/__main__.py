"""Changes the database of the controller in `HOME` to the one named on stdin. Prints a ControllerReport."""

import sys
from pathlib import Path

from orca_controller.store import db_move
from orca_machine.daemon.controller_location import ControllerLocation
from orca_proto import rpc
from orca_proto.errors import FleetError
from orca_proto.v1.remote_pb2 import ControllerReport


def main() -> None:
    try:
        report = ControllerReport(
            notices=db_move.change(ControllerLocation(Path(sys.argv[1])), sys.stdin.read())
        )
    except FleetError as error:
        report = ControllerReport(error=rpc.to_wire(error))
    sys.stdout.buffer.write(report.SerializeToString())
