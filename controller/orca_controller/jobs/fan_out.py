"""Turning a fan-out into one request for each of its jobs."""

import copy

from orca_proto import names
from orca_proto.errors import Code, FleetError
from orca_proto.v1.run_pb2 import RunRequest

# They all start at once, each with a checkout of its own. A larger number is probably a typo.
MOST_JOBS = 200


def check_size(jobs: int) -> None:
    if not 0 < jobs <= MOST_JOBS:
        raise FleetError(
            Code.BAD_INPUT, f"a fan-out has 1 to {MOST_JOBS} jobs, and this has {jobs}", "Change --count."
        )


def size(request: RunRequest) -> int:
    """The number of jobs. With `each_host`, that is the number for each host."""
    return (len(request.fan_out.agents) or 1) * request.fan_out.count


def member(request: RunRequest, group: str, number: int) -> RunRequest:
    """The request for one job, counted from 1.

    The copies of an agent are adjacent, so assigning jobs in order spreads each agent over the hosts.
    """
    one = copy.deepcopy(request)
    one.ClearField("fan_out")
    one.name = names.check_name(f"{group}-{number}", "job")
    if agents := request.fan_out.agents:
        one.intent.agent.CopyFrom(agents[(number - 1) % size(request) // request.fan_out.count])
    if one.intent.new_worktree.branch:
        one.intent.new_worktree.branch += f"-{number}"
    return one
