"""What "don't ask again" does to later jobs, with the real agents."""

import asyncio
import json
import re
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from orca_fleet import Fleet
from orca_proto.v1.agents_pb2 import STATE_WAITING
from orca_proto.v1.model_pb2 import JobRecord
from orca_relay.agents import adapters
from orca_relay.launch.approvals import Approvals
from tests.lab import homes
from tests.lab.agents import NAMES, equip_for_sandbox
from tests.lab.sessions import rest, turn
from tests.lab.waiting import eventually

pytestmark = pytest.mark.timeout(900)


def runs(name, command):
    if name != "codex":
        return f"RUN {command}"
    escalated = {"sandbox_permissions": "require_escalated", "justification": "Run it"}
    return f"CALL exec_command {json.dumps({'cmd': command, 'prefix_rule': command.split()[:2]} | escalated)}"


def allow_for_good(fleet, job):
    def choose(pattern):
        def option():
            question = rest(fleet, job).question
            return question and next((each for each in question.options if re.search(pattern, each)), None)

        fleet.answer(job, text=eventually(option, lambda: fleet.job(job)))

    choose("ask again|all future sessions|Allow always")
    if fleet.job(job).agent == "opencode":
        choose("Confirm")
    assert rest(fleet, job).state == "done"


@pytest.mark.extended
@pytest.mark.parametrize("name", NAMES)
def test_it_holds_for_the_repositorys_next_job_and_nowhere_else(lab, start_agents, model, name):
    fleet, other = start_agents(name), lab.laptop / "other"
    if name == "gemini":
        config = json.loads((file := lab.laptop / ".gemini/settings.json").read_text())
        config["security"]["enablePermanentToolApproval"] = True
        file.write_text(json.dumps(config))
    lab.repository({"src/code": "old\n"})
    lab.git("clone", "--quiet", lab.cwd, other)
    npm_test = runs(name, "npm test")

    fleet.run(agent=name, name="first", repo=lab.cwd / "src", prompt=npm_test)
    allow_for_good(fleet, "first")
    assert turn(fleet, "first", f"Again. {npm_test}").state == "done"
    assert not fleet.diff("first").files
    lab.cli("rm", "--stop", "--worktree", "first")

    for job, folder, mode in [("next", lab.cwd, "terminal"), ("third", lab.cwd / "src", "structured")]:
        fleet.run(agent=name, name=job, repo=folder, prefer=mode, prompt=npm_test)
        assert rest(fleet, job).state == "done" and not fleet.diff(job).files
        assert turn(fleet, job, runs(name, "python3 -c pass")).state == "waiting"
        lab.cli("rm", "--stop", "--worktree", job)

    fleet.run(agent=name, name="elsewhere", repo=other, prompt=npm_test)
    assert rest(fleet, "elsewhere").state == "waiting"


@pytest.mark.extended
def test_it_stays_out_of_a_settings_file_that_the_repository_tracks(lab, start_agents, model):
    fleet, tracked = start_agents("claude"), '{"permissions": {"allow": ["Bash(make docs)"]}}'
    lab.repository({".claude/settings.local.json": tracked})

    fleet.run(agent="claude", name="first", repo=lab.cwd, prompt="RUN npm test")
    allow_for_good(fleet, "first")

    assert not fleet.diff("first").files and not lab.relay_paths().approvals.exists()


@pytest.mark.extended
def test_opencodes_edits_are_allowed_but_for_those_that_the_user_denies(lab, start_agents, model):
    fleet = start_agents("opencode")
    config = json.loads((file := lab.laptop / ".config/opencode/opencode.json").read_text())
    file.write_text(json.dumps(config | {"permission": {"edit": {"*secret": "deny"}}}))
    lab.repository()
    fleet.run(agent="opencode", name="first", repo=lab.cwd, prompt="WRITE one yes")
    allow_for_good(fleet, "first")

    fleet.run(agent="opencode", name="next", repo=lab.cwd, prompt="WRITE two yes\nWRITE secret yes")

    assert rest(fleet, "next").state == "done"
    assert [each.path for each in fleet.diff("next").files] == ["two"]


@pytest.mark.extended
def test_a_sandboxed_job_grants_nothing(lab, model, internet, big):
    equip_for_sandbox(big, model, internet, "claude")
    lab.repository()
    with Fleet(lab.home) as fleet:
        options = {"agent": "claude", "host": "big", "repo": lab.cwd, "sandbox": True, "refresh_env": True}
        job = fleet.run(name="first", prompt="RUN npm test", **options)
        allow_for_good(fleet, "first")
        assert "npm test" in Path(job.cwd, ".claude/settings.local.json").read_text()

        fleet.run(name="next", prompt="RUN npm test", **options)

        assert rest(fleet, "next").state == "waiting" and not fleet.diff("first").files
    assert not lab.relay_paths(big).approvals.exists()


CODEX_RULE = 'prefix_rule(pattern=["{}"], decision="allow")\n'.format
GEMINI_RULE = (
    '[[rule]]\ndecision = "allow"\ntoolName = "run_shell_command"\ncommandPrefix = [ "{}" ]\n'.format
)
SAVED = {"role": "developer", "content": [{"text": 'Approved command prefix saved:\n- ["npm"]'}]}
SHARED = {
    "codex": (
        ".codex/rules/default.rules",
        CODEX_RULE,
        ".codex/sessions/rollout-1-ID.jsonl",
        [{"payload": SAVED}],
    ),
    "gemini": (
        ".gemini/policies/auto-saved.toml",
        GEMINI_RULE,
        ".gemini/tmp/work/chats/session-01234567.jsonl",
        [
            {"sessionId": "ID"},
            {"toolCalls": [{"name": "run_shell_command", "args": {"command": "npm test"}}]},
        ],
    ),
}


@pytest.mark.parametrize("may_grant", [True, False])
@pytest.mark.parametrize("name", SHARED)
def test_only_a_jobs_own_rule_leaves_the_users_settings(tmp_path, name, may_grant):
    file, rule, transcript, lines = SHARED[name]
    own, paths = (
        "01234567-0000-0000-0000-000000000000",
        SimpleNamespace(jobs=tmp_path, approvals=tmp_path / "kept"),
    )
    text = "".join(f"{json.dumps(each)}\n" for each in lines).replace("ID", own)
    homes.write(tmp_path, {file: rule("make"), transcript.replace("ID", own): text, "job/x": "", "top/x": ""})
    top = tmp_path / "top"
    worktree = SimpleNamespace(path=top, git_folder=top, sandbox=None, project=SimpleNamespace(id="repo"))
    approvals = Approvals(paths, Mock(optional=lambda _, work: work.close()), Mock(find=lambda _: worktree))
    job = SimpleNamespace(folder=tmp_path / "job", record=JobRecord(id="job", agent=name))
    job.record.status.conversation = own
    job.record.status.history.add(state=STATE_WAITING)

    async def approve_and_launch_again():
        launch = (adapters.find(name), {"HOME": str(tmp_path)}, top)
        await approvals.for_launch(job, *launch, may_grant=may_grant)
        (tmp_path / file).write_text(rule("make") + rule("npm") + rule("cargo"))
        approvals.job_changed("job", job.record)
        return await approvals.for_launch(
            SimpleNamespace(folder=top, record=JobRecord()), *launch, may_grant=True
        )

    given = asyncio.run(approve_and_launch_again())

    assert given == ((rule("npm").strip(),) if may_grant else ())
    assert (tmp_path / file).read_text() == rule("make") + ("" if may_grant else rule("npm")) + rule("cargo")
