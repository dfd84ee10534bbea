"""Why a job is in its phase, or how it ended, from what the host has seen of the job's own process.

An orderly shutdown sends SIGTERM to every process, and only the next boot shows that it was one. So an exit
is blamed on a reboot if the boot has changed, the exit has the signs of a shutdown, and no relay saw the
host go on after it.
"""

import signal

from orca_machine.processes import Finding
from orca_proto.v1 import model_pb2 as model
from orca_proto.v1.model_pb2 import EndedBy
from orca_relay.holder.files import Exit

_SHUTDOWN_SIGNALS = (signal.SIGTERM, signal.SIGHUP)
# A shell, like many programs, exits with these codes after such a signal.
_SHUTDOWN_CODES = tuple(128 + number for number in _SHUTDOWN_SIGNALS)
# A process that dies of one of these has crashed, even while we were stopping it.
_FAULTS = (signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE, signal.SIGABRT, signal.SIGTRAP)
_OUR_STOPS = {
    model.ENDED_BY_STOP: "it was stopped",
    model.ENDED_BY_TASK: "it was stopped, as its attempt at the task was over",
    model.ENDED_BY_HIBERNATION: "it was stopped to hibernate",
}


def has_signs_of_shutdown(exit: Exit | None) -> bool:
    """An exit with no record counts, since its holder must have been killed too."""
    if exit is None or exit.holder_signalled:
        return True
    return exit.signal in _SHUTDOWN_SIGNALS or exit.code in _SHUTDOWN_CODES


def cause(exit: Exit | None, stop: EndedBy.ValueType, *, rebooted: bool) -> EndedBy.ValueType:
    """`stop` is why we stopped it, if we did. `rebooted` means that the host did not go on after its end."""
    if exit and exit.signal in _FAULTS:
        return model.ENDED_BY_SIGNAL
    if stop:
        return stop
    if exit and (exit.starved or (exit.exceeded and exit.code != 0)):
        return model.ENDED_BY_MEMORY
    if rebooted and has_signs_of_shutdown(exit):
        return model.ENDED_BY_REBOOT
    if exit is None:
        return model.ENDED_BY_UNKNOWN
    return model.ENDED_BY_SIGNAL if exit.signal else model.ENDED_BY_ITSELF


def is_provisional(exit: Exit | None, ended_by: EndedBy.ValueType) -> bool:
    """A slow shutdown may leave a relay running for a while after it has ended a job."""
    if not exit or not exit.holder_signalled or exit.signal in _FAULTS:
        return False
    return ended_by in (model.ENDED_BY_ITSELF, model.ENDED_BY_SIGNAL)


def before_exit(child: Finding, holder: Finding) -> tuple[model.Phase.ValueType, str]:
    if child is not Finding.RUNNING:
        return model.PHASE_UNKNOWN, child.value
    if holder.proves_exit:
        return (
            model.PHASE_RUNNING,
            f"{child.value}, but its holder is gone: output is lost and input is refused",
        )
    return model.PHASE_RUNNING, child.value


def of_ending(exit: Exit | None, child: Finding, ended_by: EndedBy.ValueType) -> str:
    if ended_by in _OUR_STOPS:
        was_killed = exit and exit.signal == signal.SIGKILL
        return f"{_OUR_STOPS[ended_by]}, which took SIGKILL" if was_killed else _OUR_STOPS[ended_by]
    if ended_by == model.ENDED_BY_REBOOT:
        return f"it was ended by a reboot: {Finding.REBOOTED.value}"
    if exit is None:
        return f"{child.value}, and no exit code was recorded"
    if ended_by == model.ENDED_BY_MEMORY and exit.exceeded:
        return f"it was killed for passing its memory cap of {exit.exceeded / (1 << 20):.0f} MiB"
    if ended_by == model.ENDED_BY_MEMORY:
        return "it was killed, probably for memory: the host ran out of it while the job ran"
    if exit.signal:
        names = {each.value: each.name for each in signal.Signals}
        return f"it was ended by {names.get(exit.signal, f'signal {exit.signal}')}"
    if exit.holder_signalled:
        return f"it exited with code {exit.code}, after a SIGTERM like a shutdown's"
    return f"it exited with code {exit.code}"
