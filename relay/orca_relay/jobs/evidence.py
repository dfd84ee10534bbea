"""What the host may say of a job, from what it has seen of the job's own process."""

import signal

from orca_machine.processes import Finding
from orca_proto.v1.model_pb2 import PHASE_EXITED, PHASE_RUNNING, PHASE_UNKNOWN, Phase
from orca_relay.holder.files import Exit


def assess(exit: Exit | None, child: Finding, holder: Finding) -> tuple[Phase.ValueType, str]:
    if exit and exit.exceeded and exit.code != 0:
        return (
            PHASE_EXITED,
            f"it was killed for passing its memory cap of {exit.exceeded / (1 << 20):.0f} MiB",
        )
    if exit and exit.starved:
        return PHASE_EXITED, "it was killed, probably for memory: the host ran out of it while the job ran"
    if exit and exit.signal:
        names = {each.value: each.name for each in signal.Signals}
        return PHASE_EXITED, f"it was ended by {names.get(exit.signal, f'signal {exit.signal}')}"
    if exit:
        return PHASE_EXITED, f"it exited with code {exit.code}"
    if child.proves_exit:
        return PHASE_EXITED, f"{child.value}, and no exit code was recorded"
    if child is not Finding.RUNNING:
        return PHASE_UNKNOWN, child.value
    if holder.proves_exit:
        return PHASE_RUNNING, f"{child.value}, but its holder is gone: output is lost and input is refused"
    return PHASE_RUNNING, child.value
