"""How busy this machine is."""

import os
from pathlib import Path

import psutil

from orca_machine.daemon.service import Tasks
from orca_machine.sqlite import db_repair
from orca_proto.v1.hosts_pb2 import Vitals


def read(state: Path, tasks: Tasks) -> Vitals:
    memory = psutil.virtual_memory()
    return Vitals(
        load=os.getloadavg()[0],
        cores=os.cpu_count() or 1,
        memory_total=memory.total,
        memory_available=memory.available,
        notes=[*db_repair.notes(state), *tasks.troubles()],
    )
