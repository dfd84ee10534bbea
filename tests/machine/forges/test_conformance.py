"""What every forge has to do. GitHub is the real gh against a stand-in that checks GitHub's schemas."""

import asyncio
import os

import pytest

from orca_machine.forges import finding, opening
from orca_machine.forges.base import LOG_BYTES, Limited, Proposal, Pull
from orca_machine.git.run import Git
from orca_proto.errors import FleetError
from orca_proto.v1 import pull_requests_pb2 as api
from tests.lab import forges
from tests.lab.gitea import WORKFLOW
from tests.lab.github import GitHub
from tests.lab.tiers import cases
from tests.lab.waiting import eventually

ODD = 'Say "$(hi)" `x` \\ {owner} @me é 日本'


class Client:
    """Our side of one repository on a forge, with a branch `work` that is ahead of main."""

    def __init__(self, lab, server, monkeypatch, **options):
        self.lab, self.server = lab, server
        self.repo = forges.publish(lab, server, {"app": "one\ntwo\nthree\n", **WORKFLOW}, **options)
        for name in os.environ.keys() - {"PYTEST_CURRENT_TEST"}:
            monkeypatch.delenv(name)
        for name, value in lab.env.items():
            monkeypatch.setenv(name, value)
        self.connect()
        self.commit = self.push("work", {"app": "one\n2\nthree\nfour\n"}, start="main")

    def connect(self):
        git = Git(self.lab.cwd)
        self.where = asyncio.run(finding.identify(git, finding.address(self.repo.url)))
        self.forge = finding.connect(self.where, git, self.repo.url)

    def push(self, branch, files, **options):
        return forges.push_as_another(self.lab, self.repo.url_for("reviewer"), branch, files, **options)

    def __getattr__(self, name):
        return lambda *arguments, **options: asyncio.run(getattr(self.forge, name)(*arguments, **options))

    def open(self, branch="work", head=None, draft=False):
        route = api.Route(repository=self.where, head_repository=head or self.repo.name, branch=branch)
        number = asyncio.run(opening.open_once(self.forge, route, Proposal("main", ODD, ODD), draft=draft))
        return Pull(self.repo.name, number)

    def sees(self, pull, test):
        return eventually(lambda: test(look := self.look([pull])[0]) and look, lambda: self.look([pull]))

    def refusal(self, name, *arguments):
        with pytest.raises(FleetError) as caught:
            getattr(self, name)(*arguments)
        return caught.value


@pytest.fixture(params=["gitea", "github"])
def server(request, lab):
    return request.getfixturevalue(request.param)


@pytest.fixture
def client(lab, server, monkeypatch):
    return Client(lab, server, monkeypatch)


def test_a_pull_request_is_opened_once_edited_and_seen_to_end(client):
    repo = client.repo
    assert (client.where.kind, client.where.name) == (client.server.kind, "team/app")
    assert client.find(repo.name, repo.name, "work") is None
    closed = client.open()
    repo.close(closed.number)

    pull = client.open(draft=True)

    assert client.open() == pull != closed and client.find(repo.name, "author/app", "work") is None
    old, new, missing = client.look([closed, pull, Pull(repo.name, 99)])
    assert (old.view.state, new.view.state, missing) == (api.PULL_CLOSED, api.PULL_OPEN, None)
    assert (new.view.draft, new.view.commit, new.base) == (True, client.commit, "main")
    client.edit(pull, Proposal(title="Another title"))
    (listed,) = (each for each in repo.pulls() if each["number"] == pull.number)
    assert (listed["title"].removeprefix("WIP: "), listed["body"], listed["draft"]) == (
        "Another title",
        ODD,
        True,
    )

    fork = repo.fork()
    forges.push_as_another(client.lab, fork.url_for("author"), "mine", {"new": "x"}, start="main")
    from_fork = client.open("mine", fork.name)
    assert client.find(repo.name, fork.name, "mine") == from_fork.number
    client.sees(from_fork, lambda look: not look.may_conflict)
    base = client.push("main", {"new": "y"})
    client.sees(from_fork, lambda look: look.may_conflict and look.base_commit == base)
    client.push("main", {"new": "x"})
    repo.merge(from_fork.number)
    assert client.look([from_fork])[0].view.state == api.PULL_MERGED


def test_only_the_latest_run_of_each_check_on_the_newest_commit_counts(client):
    repo, commit, pull = client.repo, client.commit, client.open()

    def becomes(state):
        return client.sees(pull, lambda look: look.view.checks == state)

    repo.job(commit, "test", "pending")
    becomes(api.CHECKS_PENDING)
    repo.job(commit, "test", "failure", log="\x1b[31mfirst\x1b[0m\nthe cause\n")
    (failed,) = (each for each in becomes(api.CHECKS_FAILED).checks if each.state == api.CHECKS_FAILED)
    assert "the cause" in client.log(pull, commit, failed)
    if client.server.kind == "gitea":  # whose API gives only an owner the log
        client.server.api("PUT", "/teams/1/members/author")
        client.server.api("PATCH", f"/repos/{repo.name}", {"private": True})
        assert "the cause" in client.log(pull, commit, failed)
    for outcome, state in [("cancelled", api.CHECKS_CANCELLED), ("skipped", api.CHECKS_NONE)]:
        repo.job(commit, "test", outcome)
        client.sees(
            pull,
            lambda look, state=state: (
                [each.state for each in look.checks if each.name == failed.name] == [state]
            ),
        )


@pytest.mark.parametrize("server", cases(["gitea", "github"], extended=["gitea"]), indirect=True)
def test_every_page_of_checks_is_read(client):
    repo, pull = client.repo, client.open()
    many = 105 if client.server.kind == "github" else 55
    repo.status(client.commit, "early", "error", "It broke")
    for number in range(many):
        repo.status(client.commit, f"check {number}", "success")
    repo.status(client.commit, "late", "failure")

    (look,) = client.look([pull])

    assert sorted(each.name for each in look.checks if each.state == api.CHECKS_FAILED) == ["early", "late"]
    assert sum(each.state == api.CHECKS_PASSED for each in look.checks) == many
    newer = client.push("work", {"more": "x"})
    assert client.sees(pull, lambda look: look.view.commit == newer).view.checks != api.CHECKS_FAILED


def test_remarks_have_their_line_their_commit_and_whether_their_author_may_write(client):
    repo, pull = client.repo, client.open()
    before = client.look([pull])[0].activity
    repo.review(pull.number, "commented", "Drive by", [("app", 4, "Mine too")], by="outsider")
    repo.review(pull.number, "changes_requested", ODD, [("app", 2, "Spell it")])
    repo.review(pull.number, "pending", "Unfinished", [("app", 4, "Not sent")], by="author")
    repo.comment(pull.number, "From outside", by="outsider")
    repo.comment(pull.number, "From inside")
    client.comment(pull, "From us")

    found = {each.text: each for each in client.remarks(pull)}

    trusted = {ODD: True, "Spell it": True, "From inside": True, "From us": True}
    others = dict.fromkeys(["Drive by", "Mine too", "From outside"], False)
    assert {text: each.trusted for text, each in found.items()} == trusted | others
    assert [text for text, each in found.items() if each.own] == ["From us"]
    line = found["Spell it"]
    assert (line.author, line.path, line.line, line.code) == ("reviewer", "app", 2, "2")
    assert line.commit == found[ODD].commit == client.commit and not line.settled and not line.removed
    (look,) = client.look([pull])
    assert look.view.review == api.REVIEW_CHANGES_REQUESTED and look.activity != before

    repo.resolve(pull.number)
    repo.review(pull.number, "approved", "Fine")
    assert {"Spell it", "Fine"} <= {each.text for each in client.remarks(pull) if each.settled}
    assert client.look([pull])[0].view.review == api.REVIEW_APPROVED
    repo.review(pull.number, "approved", "But rename it", [("app", 1, "This")])
    assert {"But rename it", "This"} <= {each.text for each in client.remarks(pull) if not each.settled}


@pytest.mark.parametrize("server", cases(["gitea", "github"], extended=["gitea"]), indirect=True)
def test_an_issue_has_all_of_its_comments_and_each_failure_has_its_cause(client):
    repo, server = client.repo, client.server
    number, texts = repo.issue(ODD, ODD), [f"Comment {each}" for each in range(101)]
    for text in texts:
        repo.comment(number, text)

    issue = client.issue(repo.name, number)

    assert (issue.title, issue.body, issue.author, issue.is_open) == (ODD, ODD, "outsider", True)
    assert [each.text for each in issue.comments] == texts
    assert client.refusal("issue", repo.name, client.open().number).code == "not_found"
    assert client.refusal("check_access", "team/none").code == "not_found"
    server.stop()
    assert client.refusal("check_access", repo.name).code == "unreachable"
    server.start()
    server.sign_out()
    client.connect()
    assert client.refusal("check_access", repo.name).code == "auth_failed"


def test_on_gitea_a_team_that_may_only_read_does_not_count_as_writers(lab, gitea, monkeypatch):
    client = Client(lab, gitea, monkeypatch)
    pull = client.open()
    for team, access, members in [
        ("readers", "read", ["outsider"]),
        ("writers", "write", ["author", "reviewer"]),
    ]:
        units = dict.fromkeys(["repo.code", "repo.pulls", "repo.issues"], access)
        given = {"name": team, "units_map": units, "includes_all_repositories": True, "permission": access}
        made = gitea.api("POST", "/orgs/team/teams", given)
        for member in members:
            gitea.api("PUT", f"/teams/{made['id']}/members/{member}")
    for by in ("outsider", "reviewer"):
        client.repo.comment(pull.number, "Do this", by=by)

    assert {each.author: each.trusted for each in client.remarks(pull)} == {
        "outsider": False,
        "reviewer": True,
    }


def test_github_enterprise_its_limits_a_lost_answer_and_a_log_of_100_mb(lab, monkeypatch):
    server = GitHub(lab, host="git.example.invalid")
    try:
        client = Client(lab, server, monkeypatch)
        server.lose_next_reply()
        pull = client.open()
        assert len(client.repo.pulls()) == 1 and client.where.server == "https://git.example.invalid"
        client.repo.job(client.commit, "test", "failure", log=("x" * 9999 + "\n") * 10_000 + "the cause\n")
        (check,) = client.look([pull])[0].checks
        log = client.log(pull, client.commit, check)
        assert "the cause" in log and len(log) <= LOG_BYTES
        client.repo.logs_expired = True
        assert client.log(pull, client.commit, check) == ""
        for kind in ("primary", "secondary"):
            server.limit(kind, 900)
            error = client.refusal("look", [pull])
            assert isinstance(error, Limited) and 800 < error.seconds <= 901
            server.limit(kind, 0)
        assert server.violations == []
    finally:
        server.close()
