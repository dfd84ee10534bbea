"""The GitHub stand-in's validation can fail."""

import subprocess

import pytest


def _query(fields):
    return ["graphql", "-f", f'query={{ repository(owner: "team", name: "app") {{ {fields} }} }}']


_THREADS = "reviewThreads(first: 100) { nodes { comments(first: 100) { nodes { id } } } }"


@pytest.mark.parametrize(
    ("arguments", "violation"),
    [
        (_query("colour"), "Cannot query field 'colour'"),
        (_query("stargazerCount"), "lacks Repository.stargazerCount"),
        (_query("pullRequests { nodes { id } }"), "must provide a `first` or `last`"),
        (_query("pullRequests(first: 101) { nodes { id } }"), "101 records"),
        (_query(f"pullRequests(first: 100) {{ nodes {{ {_THREADS} }} }}"), "1,010,100 possible nodes"),
        (["repos/team/app/colours"], "no REST operation"),
        (["repos/team/app/actions/jobs/last/logs"], "job_id is an integer"),
    ],
    ids=["unknown field", "unimplemented field", "no page", "large page", "many nodes", "path", "parameter"],
)
def test_a_wrong_request_fails_and_so_does_the_stand_in(lab, github, arguments, violation):
    github.repository()
    assert subprocess.run(["gh", "api", *arguments], env=lab.env, capture_output=True).returncode == 1
    with pytest.raises(AssertionError, match=violation):
        github.close()
    github.violations.clear()
