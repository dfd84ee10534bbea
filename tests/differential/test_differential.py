"""The quick form. `python -m tests.differential` is the long one."""

import pytest

from tests.differential import checker, runner, trees
from tests.differential.cases import Kind, generate
from tests.differential.repository import Shape
from tests.differential.scripts import Script

# Each of these has shown a fault: a crash at 100 objects, the deletion of a result that could not be fetched,
# a merge from one of several merge bases, and files dropped outside a sparse checkout's cone.
MANY_OBJECTS, UNFETCHABLE, CRISS_CROSS, OUTSIDE_THE_CONE = 21, 26, 967, 34
# In a shallow partial clone, git looked for a delta against a file that was not there.
ABSENT_BASE = 932
SEEDS = [MANY_OBJECTS, UNFETCHABLE, CRISS_CROSS, OUTSIDE_THE_CONE, ABSENT_BASE]
SEEDS += [18, 56, 79, 131, 308, 346, 926]


def steps(*seeds):
    return {step for seed in seeds for work in generate(seed).works for step in work.script.steps}


@pytest.mark.timeout(400)
def test_the_product_gives_the_trees_of_plain_git_and_loses_no_blob(lab, monkeypatch):
    monkeypatch.chdir(lab.cwd)
    reports = list(runner.run(lab, SEEDS, hosts=2))
    assert not reports, "\n".join(reports)


def test_the_quick_seeds_have_every_shape_and_step():
    """A change to the generator changes what each seed means. Then choose them again."""
    assert steps(*SEEDS) == steps(*range(1000))
    assert set().union(*(generate(seed).shapes for seed in SEEDS)) == set(Shape)
    assert Script.many_files.__name__ in steps(MANY_OBJECTS)
    assert Script.malformed_commit.__name__ in steps(UNFETCHABLE) and generate(UNFETCHABLE).kind is Kind.PLAN
    assert Script.delete_what_needs_made.__name__ in steps(CRISS_CROSS)
    sparse = generate(OUTSIDE_THE_CONE)
    assert sparse.kind is Kind.DIRTY_JOB and Shape.SPARSE in sparse.shapes


def test_the_checker_reports_each_way_in_which_trees_differ(lab):
    commit = lab.repository({"same": "1", "changed": "2", "deleted": "3", "script": "4"})
    (lab.cwd / "changed").write_text("5")
    (lab.cwd / "deleted").unlink()
    (lab.cwd / "new").write_text("6")
    (lab.cwd / "script").chmod(0o755)
    assert list(checker.differences("it", trees.of_checkout(lab.cwd), trees.of_commit(lab.cwd, commit))) == [
        "it lacks 'deleted'",
        "it should not have 'new'",
        "it has another version of 'changed', 'script'",
    ]


def test_the_checker_reports_a_blob_that_is_not_at_home_nor_on_a_host_nor_named(lab):
    lab.repository({"committed": "committed"})
    relay, written = lab.folder / "relay", {}
    (relay / "trash/job").mkdir(parents=True)
    for name in ("committed", "trashed", "named", "unreachable"):
        (lab.cwd / name).write_text(name)
        written[lab.git("hash-object", "-w", name)] = name
        (lab.cwd / name).unlink()
    (relay / "trash/job/trashed").write_text("trashed")
    (relay / "trash/job/unreachable").write_text("another version")
    assert list(checker.losses(written, lab.cwd, [relay], ["named was deleted"])) == ["lost: 'unreachable'"]
