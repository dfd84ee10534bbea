"""A day's work from the dashboard, which runs outside the repository."""

import json
from pathlib import Path

import pytest

from tests.lab.fakes import CURSOR, SCREEN_RULES
from tests.lab.forges import publish, pull_request
from tests.lab.repositories import commit, hook
from tests.lab.waiting import eventually

CODE = "".join(f"line {number}\n" for number in range(1, 9))


def told(job):
    file = Path(job.worktree.path, "told")
    return list(map(json.loads, file.read_text().splitlines())) if file.exists() else []


def prompts(job):
    return [each.replace("\r", "\n") for each in told(job) if isinstance(each, str)]


@pytest.fixture
def repository(lab, fakes):
    fakes.define("fake", f"{CURSOR}\n{SCREEN_RULES}")
    lab.repository({"app.py": CODE, ".gitignore": "told\n"})


@pytest.fixture
def fix(lab, fakes, repository):
    """An idle agent that has changed two files."""
    job = fakes.fleet.run(agent="fake", name="fix", repo=lab.cwd, prompt="go")
    fakes.rest("fix")
    Path(job.worktree.path, "app.py").write_text(CODE.replace("line 3", "theirs [red]"))
    Path(job.worktree.path, "new.py").write_text("fresh\n")
    return job


def test_an_agent_is_started_reviewed_merged_and_removed(lab, fakes, repository, open_lists):
    top = open_lists()
    top.type("cone\ntwx\x7fo\t\t~/nowhere\t\t\t\tfix")
    top.sees("[fake]")
    top.type("\r")
    top.sees("there is no folder")
    top.sees("~/nowhere")
    top.type("\t\t~/work\r")
    top.leave_pane()
    top.sees("- work")
    job = fakes.rest("fix")
    assert prompts(job) == ["one\ntwo"]

    Path(job.worktree.path, "app.py").write_text(CODE.replace("line 3", "theirs [red]"))
    top.type("d")
    top.sees("+theirs [red]")
    top.click("+theirs", times=2)
    top.sees("Comment on app.py:3")
    top.type("Why?\r")
    top.sees("s send 1")
    top.type("s")
    top.sees("Sent 1 comment to fix")
    sent = eventually(lambda: prompts(job)[1:])[0]
    assert "app.py:3" in sent and "theirs [red]" in sent and sent.endswith("Why?")

    fakes.rest("fix")
    top.type("m")
    top.reads(f"It goes into main of {lab.cwd}")
    top.type("Theirs\r")
    top.sees("merged fix: 1 file")
    assert "theirs" in lab.git("show", "main:app.py") and "Theirs" in lab.git("log", "--format=%s")

    top.type("D")
    top.sees("ignored files (1): told")
    top.type("W")
    top.sees("Removed fix and its worktree")
    assert not fakes.fleet.jobs() and not Path(job.worktree.path).exists()
    top.type("q")
    assert top.finish() == 0 and top.settings_kept


@pytest.mark.extended
def test_the_next_start_has_the_last_choices_even_in_a_new_dashboard(lab, fakes, repository, open_lists):
    lab.host("big")
    top = open_lists(lab.cwd)
    top.type("c")
    top.sees("[fake]")
    top.type("first\t\t\tb\r")
    top.leave_pane()
    assert [job.host for job in fakes.fleet.jobs()] == ["big"]
    top = open_lists()
    top.type("csecond")
    top.sees("[big]")
    top.sees("~/work")
    top.escape("Start an agent")
    top.type("c")
    top.sees("second")


@pytest.mark.extended
def test_a_start_that_fails_later_waits_with_its_text_and_takes_no_keys(lab, fakes, repository, open_lists):
    gate = lab.laptop / "gate"
    lab.commit({"orca-fleet.toml": f'setup = "echo fetching; until [ -e {gate} ]; do sleep .1; done; false"'})
    top = open_lists(lab.cwd)
    top.type("cprecious")
    top.sees("[fake]")
    top.type("\r")
    top.sees("setup: fetching")
    top.type("q")
    top.sees("Quit?")
    top.type("n")
    top.lacks("Quit?")
    top.type("/word")
    top.sees("with word")
    gate.touch()
    top.sees("! Start an agent:")
    top.type("s\r")
    top.sees("with words")
    top.type("e")
    top.sees("precious")
    top.resize(40, 10)
    top.reads("This terminal is 40x10, and top needs 60x16")
    top.type(" words")
    top.resize(80, 24)
    top.sees("precious words")
    top.sees("setup")


@pytest.mark.extended
def test_comments_are_edited_deleted_and_kept_until_they_are_sent(lab, fakes, fix, open_lists):
    top = open_lists()
    top.sees("d review")
    top.type("d")
    top.sees("2 files changed")
    top.type("cOverall\rnn")
    top.sees("file 2 of 2: new.py")
    top.type("cDrop me\r")
    top.sees("s send 2")
    top.type("jx")
    top.lacks("Drop me")
    top.click("-line 3")
    top.sees("file 1 of 2")
    top.type("cKeep\r")
    top.sees("s send 2")
    top.type("c this\r")
    top.sees("\u2503 Keep this")
    top.type("qq")
    assert top.finish() == 0

    top = open_lists()
    top.sees("d review")
    top.type("d")
    top.sees("\u2503 Keep this")
    top.type("s")
    top.sees("Sent 2 comments")
    sent = eventually(lambda: prompts(fix)[1:])[0]
    assert "Overall" in sent and "a line that you removed" in sent and "Drop me" not in sent
    top.type("d")
    top.sees("0 files changed since your last review")
    assert "Keep this" not in top.text()

    top.type("cToo late\r")
    fakes.fleet.stop("fix")
    top.sees("s send 1")
    top.type("s")
    top.reads("Your comments are kept")


@pytest.mark.extended
def test_a_prompt_that_waits_behind_a_draft_shows_in_the_list(fakes, fix, open_lists):
    fakes.fleet.send("fix", "half typed")
    fakes.fleet.prompt("fix", "next")
    top = open_lists(columns=120)
    top.sees("1 need you")
    top.sees("prompt waits")
    top.sees("a person's draft")


@pytest.mark.extended
def test_a_conflict_is_undone_and_given_to_the_agent(lab, fakes, fix, open_lists):
    head = lab.commit({"app.py": CODE.replace("line 3", "mine")})
    top = open_lists()
    top.sees("m merge")
    top.type("m")
    top.sees("It goes into main")
    top.type("\r")
    top.reads("conflicts with yours in app.py")
    assert lab.git("status", "--short").startswith("UU app.py")
    top.type("r")
    assert "app.py" in eventually(lambda: prompts(fix)[1:])[0]
    assert not lab.git("status", "--short") and lab.git("rev-parse", "HEAD") == head


@pytest.mark.extended
def test_what_has_been_resolved_by_hand_is_not_undone(lab, fix, open_lists):
    lab.commit({"app.py": CODE.replace("line 3", "mine")})
    top = open_lists()
    top.sees("m merge")
    top.type("m")
    top.sees("It goes into main")
    top.type("\r")
    top.sees("u undo")
    (lab.cwd / "app.py").write_text("by hand\n")
    lab.git("add", "app.py")
    top.type("u")
    top.sees("It is left as it is")
    assert (lab.cwd / "app.py").read_text() == "by hand\n"


@pytest.mark.extended
def test_a_hook_asks_in_a_dialog_and_its_refusal_keeps_the_message(lab, fix, open_lists):
    asking = r"printf '\033]52;c;aGk=\007\033[2JWord: ' >/dev/tty; read w </dev/tty; echo got $w; [ $w = ok ]"
    hook(lab.cwd / ".git/hooks", "pre-commit", asking)
    top = open_lists()
    top.sees("m merge")
    top.type("m")
    top.sees("It goes into main")
    top.type("My message\r")
    top.sees("Word:")
    assert "orca-fleet" in top.text() and b"]52;" not in top.received
    top.type("no\r")
    top.sees("got no")
    top.sees("My message")
    top.sees("It goes into main")
    top.type("\r")
    top.sees("Word:")
    top.type("\x03")
    top.sees("it was cancelled")
    assert not lab.git("status", "--short")
    top.sees("It goes into main")
    top.type("\r")
    top.sees("Word:")
    top.type("ok\r")
    top.sees("merged fix: 2 files")
    assert "My message" in lab.git("log", "--format=%s")


@pytest.mark.extended
def test_a_merge_goes_only_into_the_branch_that_was_shown(lab, fix, open_lists):
    top = open_lists()
    top.sees("m merge")
    top.type("m")
    top.sees("It goes into main")
    lab.git("switch", "--create", "other")
    top.type("\r")
    top.sees("Nothing was merged")
    top.sees("It goes into other")
    assert not (lab.cwd / "new.py").exists()


@pytest.mark.extended
def test_a_removal_discards_no_more_than_it_has_shown(fakes, fix, open_lists):
    top = open_lists()
    top.sees("d review")
    top.type("D")
    top.sees("new.py")
    Path(fix.worktree.path, "later.py").write_text("more\n")
    top.type("W")
    top.sees("Nothing was removed")
    top.type("Dy")
    top.sees("Removed fix; its worktree stays")
    assert not fakes.fleet.jobs() and Path(fix.worktree.path, "later.py").exists()


@pytest.mark.extended
def test_a_shell_opens_beside_a_job_and_goes_when_it_ends(fakes, fix, open_lists):
    top = open_lists()
    top.sees("d review")
    top.type("t\r")
    top.leave_pane()
    (shell,) = [job for job in fakes.fleet.jobs() if job.shell]
    assert shell.cwd == fix.worktree.path
    fakes.fleet.send(shell.id, "exit", enter=True)
    top.sees("Jobs 1 ")


@pytest.mark.extended
def test_a_pull_request_is_opened_as_a_followed_draft(lab, github, fix, open_lists):
    publish(lab, github)
    lab.cli("controller", "stop")  # the next one has the forge's login
    top = open_lists()
    top.sees("P PR")
    top.type("P")
    top.sees("It is pushed with")
    top.type("A title\tOne\nTwo\t\ty\ty\r")
    top.sees("Pull request #1")
    top.reads(pull_request(lab, "fix", draft=True, following=True)["url"])


@pytest.mark.extended
def test_a_clean_up_removes_what_it_has_listed(lab, fakes, fix, open_lists):
    lab.run("landed", commit("landed.txt"))
    lab.cli("wait", "landed")
    lab.cli("merge", "landed")
    top = open_lists()
    top.type("C")
    top.sees("WOULD REMOVE")
    lab.run("later", "true")
    lab.cli("wait", "later")
    top.type("y")
    top.sees("Removed 1 worktree, 1 job, 1 branch")
    assert {job.name for job in fakes.fleet.jobs()} == {"fix", "later"}
    assert not lab.git("branch", "--list", "orca/landed")


@pytest.mark.extended
def test_a_job_in_a_conflict_says_so_and_its_agent_is_asked_to_resolve_it(lab, fix, open_lists):
    lab.commit({"app.py": CODE.replace("line 3", "mine")})
    lab.cli("sync", "fix", status=1)
    top = open_lists()
    top.sees("conflict with main in app.py")
    top.sees("a resolve")
    top.type("a")
    top.reads("is merged into its worktree")
    top.type("\r")
    assert "app.py" in eventually(lambda: prompts(fix)[1:])[0]


@pytest.mark.extended
def test_a_real_agent_gets_dropped_files_and_its_model_and_is_resumed(lab, model, start_agents, open_lists):
    fleet = start_agents("claude")
    lab.repository()
    first, second = lab.laptop / "the log.txt", lab.laptop / "notes.txt"
    first.write_text("first-marker\n")
    second.write_text("second-marker\n")
    top = open_lists(lab.cwd)
    top.type(f"cRead it\x1b[200~'{first}' \x1b[201~")
    top.sees("~/'the log.txt'")
    top.sees("[claude]")
    top.type("\t\t\t\t\tclaude-haiku-4-5\treader\r")
    top.leave_pane()
    assert fleet.wait("reader", timeout=60)[0].model == "claude-haiku-4-5"
    assert "first-marker" in str(model.requests)

    top.type(f"pAnd this\x1b[200~{second}\x1b[201~")
    top.sees("~/notes.txt")
    second.rename(lab.laptop / "away")
    top.type("\r")
    top.reads("cannot be read")
    (lab.laptop / "away").rename(second)
    top.type("\r")
    eventually(lambda: "second-marker" in str(model.requests))

    (before,) = fleet.wait("reader", timeout=60)
    fleet.stop("reader")
    top.sees("R resume")
    top.type("R")
    top.sees("Resumed reader")
    after = fleet.job("reader")
    assert after.id != before.id and after.conversation == before.conversation
