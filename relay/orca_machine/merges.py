"""Merging commits with no work tree."""

from collections.abc import Mapping

from orca_machine import work_trees
from orca_machine.git import Git, readable, some
from orca_proto.errors import Code, FleetError


async def merged(bare: Git, commits: Mapping[str, str]) -> str:
    """One commit that holds them all. The values are what to call each. A conflict raises."""
    heads = list(commits)
    if len(heads) > 1:
        independent = (await bare("merge-base", "--independent", *heads)).split()
        heads = [head for head in heads if head in independent]
    result, *others = heads
    for count, other in enumerate(others, 1):
        fork = await bare.optional("merge-base", result, other)
        together = f"{commits[other]} and {some([commits[head] for head in heads[:count]])}"
        if fork is None:
            raise FleetError(Code.CONFLICT, f"{together} have no history in common")
        tree, clean = await work_trees.merged_tree(bare, fork, result, other)
        if not clean:
            # The two ways round differ in just the files that conflict.
            reverse, _ = await work_trees.merged_tree(bare, fork, other, result)
            files = list(map(readable, await work_trees.changed(bare, tree, reverse)))
            raise FleetError(Code.CONFLICT, f"{together} conflict in {some(files)}")
        result = await work_trees.commit(bare, tree, [result, other], f"Merge {commits[other]}")
    return result
