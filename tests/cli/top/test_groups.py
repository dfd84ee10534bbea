"""How jobs are grouped, and how the groups read."""

from dataclasses import replace

import pytest

from orca_fleet.client import convert
from orca_fleet.top import lines
from orca_fleet.views import groups, rows
from orca_proto.v1.controller_pb2 import Job

BLANK = rows.job_row(convert.job(Job()))


def job(name, category="working", repository="shop", **more):
    given = {
        "project": repository and f"{repository}-1",
        "word": category,
        "mark": rows.MARKS[category],
    } | more
    order = (list(rows.MARKS).index(category), 0, name)
    return replace(
        BLANK, id=name, name=name, host="big", category=category, repository=repository, order=order, **given
    )


def shown(jobs, folded=None, width=28):
    widths = lines.Widths(name=max(len(each.name) for each in jobs) + 3, host=3, word=12, repository=4)
    return [lines.node(node, width, widths) for node in groups.listed(groups.tree(jobs), folded or {})]


def outline(jobs, folded=None):
    return [
        " " * (len(t.plain) - len(t.plain.lstrip())) + " ".join(t.plain.split()) for t in shown(jobs, folded)
    ]


def test_jobs_are_under_their_repository_their_plan_and_their_parent():
    jobs = [
        job("server", "live", ""),
        job("lead"),
        job("helper", "done", "", parent="lead", project="job-1"),
        job("ship.a", "exited", plan="ship"),
        job("ship.b", "exited", plan="ship"),
        job("ship.c", "failed", plan="ship"),
        job("try-1", repository="api", group="try"),
    ]
    assert outline(jobs) == [
        "- api",
        " - try group",
        "  \u25b8 try-1 working",
        "- shop",
        " \u25b8 lead working",
        "  \u2713 helper done",
        " - ship plan",
        "  \u2717 c failed",
        "  + 2 finished",
        "- no repository",
        " \u25cf server live",
    ]


def test_no_fold_hides_a_job_that_needs_the_person():
    jobs = [job("lead"), job("asks", "waiting", parent="lead"), job("ship.a", "blocked", plan="ship")]
    assert outline(jobs, {"repository shop-1": True}) == [
        "! asks waiting",
        "\u25a0 ship.a blocked",
        "+ shop \u25b81",
    ]


def test_a_finished_plan_is_one_line_until_it_is_opened():
    jobs = [job(f"ship.t{number}", "exited", "", plan="ship") for number in range(1000)]
    assert outline(jobs) == ["+ ship 1000 finished"]
    assert len(outline(jobs, {groups.tree(jobs)[0].key: False})) == 1001


def test_repositories_of_one_name_stay_apart():
    assert outline([job("a"), job("b", project="shop-2")]).count("- shop") == 2


def test_every_job_is_listed_once_whatever_a_host_says_of_parents():
    chain = [job(f"deep{number}", parent=f"deep{number - 1}") for number in range(20)]
    jobs = [
        job("self", parent="self"),
        job("a", parent="b"),
        job("b", parent="a"),
        job("c", parent="a"),
        *chain,
    ]
    listed = [node.key for node in groups.listed(groups.tree(jobs), {}) if node.job]
    assert sorted(listed) == sorted(each.id for each in jobs)


@pytest.mark.parametrize("width", [26, 36, 44])
def test_a_sidebar_cuts_names_and_never_the_word(width):
    jobs = [job("x" * 60, "unverifiable", "y" * 60), job("\u65e5" * 30, "blocked", word="conflict")]
    needing, heading, away = shown(jobs, width=width)
    assert "conflict" in needing.plain and "unverifiable" in away.plain
    assert max(needing.cell_len, away.cell_len, len(heading.plain.rstrip())) <= width
