"""Which agent resolves a conflict between a task's needs."""

from collections.abc import Iterable

from orca_proto.v1.model_pb2 import Intent
from orca_proto.v1.plans_pb2 import TaskSpec


def choose(task: TaskSpec, needs: Iterable[TaskSpec]) -> Intent | None:
    """The agent that its keys name; or else its own, or that of the first of its needs that has one."""
    intents = [task.resolver, task.intent, *(need.intent for need in needs)]
    if not (found := next((each for each in intents if each.agent.agent), None)):
        return None
    resolver = Intent(agent=found.agent, argv=found.argv, env=found.env, tty=True)
    resolver.agent.prompt = ""
    if not task.unconfined and (
        confined := next((each for each in intents if each.HasField("sandbox")), None)
    ):
        resolver.sandbox.CopyFrom(confined.sandbox)
    return resolver
