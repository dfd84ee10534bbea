"""From an issue to a merged pull request: real Gitea, real sshd, and Claude Code, which has no network."""

import json
from pathlib import Path

import pytest

from tests.lab import forges
from tests.lab.agents import equip
from tests.lab.files import under
from tests.lab.gitea import WORKFLOW
from tests.lab.waiting import eventually

TEMPLATE = "## Description\r\n\r\n## Checklist\r\n- [ ] Tests\r\n"


@pytest.mark.extended
def test_an_issue_becomes_a_pull_request_that_is_repaired_answered_and_merged(lab, model, gitea, webhook):
    files = {"app": "one\ntwo\n", ".gitea/PULL_REQUEST_TEMPLATE.md": TEMPLATE, **WORKFLOW}
    repo = forges.publish(lab, gitea, files)
    big = lab.host("big")
    equip(big, model, "claude")
    (big.home / "secret").write_text("the-host's-secret")
    number = repo.issue("The app can't count", f"It stops at two. See @{big.home}/secret for more.")
    repo.comment(number, "Three would do.")
    model.script = {
        "Resolve the issue": "RUN echo three >>app\nSAY Count to three\\n\\nThe app stopped at two.",
        'The check "CI / test (push)"': "RUN echo fixed >test\nSAY Mend the test of counting",
        "reviewer wrote": "RUN sed -i s/three/THREE/ app\nSAY Use capitals, as asked",
        "stopped at a conflict": "RUN sed -i '/^[<=>]/d' app\nSAY Kept both of the lines",
    }
    lab.cli("notify", "add", "--webhook", webhook.url, "--on", "pull-request")

    flags = ("--check", "grep -qi three app", "--pr", "--hibernate-after", "1s", "--host", "big")
    (job,) = lab.json("run", "--agent", "claude", "--issue", str(number), *flags)["jobs"]
    name, branch = job["name"], f"orca/{job['name']}"
    assert name == "issue-1-the-app-cant" and job["pull_request"] is None

    def allow_its_command():
        asked = eventually(lambda: lab.job(name)["question"], lambda: lab.job(name), 90)
        lab.cli("answer", name, "allow", "--question", asked["id"])

    allow_its_command()
    first = forges.pull_request(lab, name, state="open", checks="pending", following=True)
    (pull,) = repo.pulls()
    assert (pull["title"], pull["head"], pull["base"]) == ("Count to three", branch, "main")
    assert (
        pull["body"] == "## Description\n\nThe app stopped at two.\n\n## Checklist\n- [ ] Tests\n\nCloses #1"
    )
    assert "> Three would do." in model.prompts[0] and "the-host's-secret" not in json.dumps(model.requests)
    assert f"#{pull['number']} pending" in lab.cli("ps").out

    eventually(lambda: lab.job(name)["hibernated"], "its hibernation")
    repo.job(first["commit"], "test", "failure", log="collected 1 item\nAssertionError: 2 != 3\n")
    allow_its_command()
    second = forges.pull_request(lab, name, commit=lambda commit: commit != first["commit"])
    assert "> AssertionError: 2 != 3" in model.prompts[-1]

    lines = [("app", 3, "Shout it."), ("test", 1, "Is this needed?")]
    repo.review(pull["number"], "changes_requested", "Nearly there.", lines)
    allow_its_command()
    (reply,) = eventually(lambda: repo.comments(pull["number"]), lambda: lab.job(name), 90)
    third = forges.pull_request(
        lab, name, review="changes_requested", commit=lambda commit: commit != second["commit"]
    )
    assert "On app:3, the line:\n> three\nreviewer wrote:\n> Shout it." in model.prompts[-1]
    assert "Is this needed?" in model.prompts[-1] and third["rounds_used"] == 2
    assert "Use capitals, as asked" in reply["body"] and third["commit"][:12] in reply["body"]

    forges.push_as_another(lab, repo.url_for("reviewer"), "main", {"app": "one\ntwo\nfour\n"})
    allow_its_command()
    last = forges.pull_request(lab, name, commit=lambda commit: commit != third["commit"], conflict=False)
    repo.job(last["commit"], "test", "success")
    repo.review(pull["number"], "approved", "Looks good")
    forges.pull_request(lab, name, checks="passed", review="approved", waiting=None)
    subjects = lab.git(
        "log", "--first-parent", "--reverse", "--format=%s", f"main..{branch}", cwd=repo.folder
    )
    assert subjects.splitlines() == [
        *("Count to three", "Mend the test of counting", "Use capitals, as asked", "Merge origin/main")
    ]
    assert pull["state"] == repo.pulls()[0]["state"] == "open"

    repo.merge(pull["number"], squash=True)
    forges.pull_request(lab, name, state="merged", following=False)
    assert lab.git("show", "main:app", cwd=repo.folder).split() == ["one", "two", "THREE", "four"]
    assert len(model.prompts) == 4 and len(repo.comments(pull["number"])) == 1
    (entry,) = lab.json("report")["finished"]
    (offer,) = lab.json("inbox")["messages"]
    assert entry["pull_request"]["state"] == "merged" and entry["next"] == offer["next"]
    assert [each["work"] for each in lab.json("worktrees", "list")["worktrees"]] == ["merged"]
    eventually(lambda: any("merged" in each["title"] for each in webhook.taken), lambda: webhook.taken)
    kinds = [json.loads(line)["type"] for line in lab.cli("--json", "events").out.splitlines()]
    told = {"opened", "pushed", "round", "checks_failed", "conflict", "approved", "checks_passed", "merged"}
    assert {f"pull_request.{each}" for each in told} <= set(kinds)
    for path in (*under(lab.home), *under(big.home)):
        assert not path.is_file() or gitea.token.encode() not in path.read_bytes(), path

    lab.cli(*offer["next"].split()[1:])
    assert (
        lab.json("ps")["jobs"]
        == lab.json("worktrees", "list")["worktrees"]
        == lab.json("inbox")["messages"]
        == []
    )


@pytest.mark.extended
def test_a_follow_up_does_not_become_the_title(lab, github, model):
    repo = forges.publish(lab, github)
    equip(lab.host(), model, "claude")
    job = lab.json("run", "-a", "claude", "-H", "big", "-n", "notes", "Write the notes")["jobs"][0]
    lab.cli("wait", "notes")
    Path(job["worktree"]["path"], "notes").write_text("notes\n")
    lab.cli("prompt", "notes", "--wait", "And what is this one")
    lab.cli("pr", "notes")
    assert [each["title"] for each in repo.pulls()] == ["Add the work of notes"]
