"""The words of the alert for a plan's end, which a host or the controller raises."""

from orca_proto.plurals import count
from orca_proto.v1.plans_pb2 import PlanTally


def left(tally: PlanTally) -> int:
    """How many tasks the tally does not account for."""
    return tally.size - tally.completed - tally.failed - tally.blocked


def describe(name: str, tally: PlanTally) -> tuple[str, str]:
    """The title and the text."""
    counts = {"completed": tally.completed, "failed": tally.failed, "did not run": tally.blocked}
    text = ", ".join(f"{count(number, 'task')} {word}" for word, number in counts.items() if number)
    report = f"`orca-fleet report {name}` has the details."
    if left(tally):
        rest = "The rest are on other hosts, or wait for a gate or the controller."
        return f"{name} has done all that it can on this host", f"{text}. {rest} {report}"
    return f"{name} has {'completed' if tally.completed == tally.size else 'stopped'}", f"{text}. {report}"
