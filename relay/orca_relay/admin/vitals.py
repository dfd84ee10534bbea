"""How busy this machine is."""

import os
from pathlib import Path

import psutil

from orca_machine import salvage
from orca_machine.service import Tasks
from orca_proto.v1.hosts_pb2 import Vitals


def read(state: Path, tasks: Tasks) -> Vitals:
    memory = psutil.virtual_memory()
    return Vitals(
        load=os.getloadavg()[0],
        cores=os.cpu_count() or 1,
        memory_total=memory.total,
        memory_available=memory.available,
        notes=[*salvage.notes(state), *tasks.troubles()],
    )
