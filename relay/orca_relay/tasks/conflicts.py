"""Resolving a conflict between the needs of a task with `resolve`, before the task itself starts.

An agent works on a commit that has git's markers in its files, so it need not be able to commit. What it
leaves becomes the tree of an ordinary merge, and no marker gets into the history.
"""

import os

from orca_machine.git import merges, work_trees
from orca_machine.git.run import some
from orca_proto.errors import Code, FleetError
from orca_relay.tasks.queued_task import QueuedTask
from orca_relay.tasks.results import TaskResults


async def look_for(queued: QueuedTask, results: TaskResults) -> bool:
    """Returns whether there is one. The attempt is then resolving it."""
    assignment = queued.assignment
    try:
        await results.start_commit(queued)
    except FleetError as error:
        if error.code != Code.CONFLICT:
            raise
        bare, commits = await results.repository(queued), await results.inputs(queued)
        sides = await merges.tips(bare, queued.base, commits)
        assignment.start, paths = await merges.join_despite_conflicts(bare, sides)
        assignment.conflict.paths.extend(map(os.fsencode, paths))
        for commit in sides:
            assignment.conflict.sides.add(task=commits[commit], commit=commit)
        return True
    return False


def describe(queued: QueuedTask) -> str:
    conflict = queued.assignment.conflict
    where = some([os.fsdecode(path) for path in conflict.paths]) or "a folder that was renamed"
    return f"the conflict between {some([side.task for side in conflict.sides])} in {where}"


async def fault(queued: QueuedTask, results: TaskResults) -> str:
    """What is wrong with the result of the agent that resolves it."""
    assignment, conflict = queued.assignment, queued.assignment.conflict
    paths, sides = [os.fsdecode(path) for path in conflict.paths], [side.commit for side in conflict.sides]
    marked = await merges.with_new_markers(
        await results.repository(queued), paths, sides, assignment.result.commit
    )
    return f"conflict markers are left in {some(marked)}" if marked else ""


async def accept(queued: QueuedTask, results: TaskResults) -> None:
    """Makes that agent's result the commit that the task starts from."""
    assignment, sides, bare = (
        queued.assignment,
        queued.assignment.conflict.sides,
        await results.repository(queued),
    )
    message = f"Merge {some([side.task for side in sides])}\n\n{assignment.summary}"
    tree = await bare.tree_of(assignment.result.commit)
    assignment.start = await work_trees.commit(bare, tree, [side.commit for side in sides], message)
    assignment.resolved = f"{assignment.task.resolver.agent.agent} resolved {describe(queued)}"
    assignment.ClearField("conflict")
    queued.forget_job()
