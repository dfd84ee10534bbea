import shlex
import signal

import pytest

from orca_fleet.commands.job_rules import RULES, Caller, Effect, Step, next_step
from tests.cli.commands.test_help import every_command
from tests.cli.commands.test_spellings import PROGRAM as COMMANDS
from tests.cli.standby.test_standby import start as start_standby
from tests.lab.fakes import CURSOR, SCREEN_RULES
from tests.lab.lab import PROGRAM
from tests.lab.terminal import Terminal

READS, CONTINUES, CHANGES, ENDS = Effect
PERSON, TERMINAL, SCRIPT = Caller
TAKE, ASK, REFUSE = Step
PICKER = "Enter goes on"


def complete(lab, line):
    words = shlex.split(f"orca-fleet {line}")
    at = len(words) - (0 if line.endswith(" ") else 1)
    env = {"_ORCA_FLEET_COMPLETE": "complete_bash", "COMP_WORDS": shlex.join(words), "COMP_CWORD": str(at)}
    return sorted(lab.cli(env=env).out.split())


@pytest.mark.parametrize(
    ("caller", "prefix", "steps"),
    [
        (PERSON, "", [TAKE, TAKE, TAKE, ASK]),
        (PERSON, "build", [TAKE, TAKE, ASK, ASK]),
        (TERMINAL, "", [TAKE, TAKE, ASK, ASK]),
        (TERMINAL, "build", [REFUSE] * 4),
        (SCRIPT, "", [TAKE, TAKE, REFUSE, REFUSE]),
        (SCRIPT, "bui", [TAKE, REFUSE, REFUSE, REFUSE]),
        (SCRIPT, "build", [REFUSE] * 4),
        (SCRIPT, "build-2", [REFUSE] * 4),
    ],
)
def test_the_more_a_command_changes_the_less_is_assumed(caller, prefix, steps):
    assert [next_step(effect, caller, prefix, ["build-20"], covered=True) for effect in Effect] == steps


def test_nothing_is_changed_unasked_while_a_host_may_have_another_job():
    for effect in (CONTINUES, CHANGES, ENDS):
        steps = [next_step(effect, caller, "", ["build"], covered=False) for caller in Caller]

        assert steps == [ASK, ASK, REFUSE]


def test_every_command_whose_job_may_be_left_out_has_a_rule_that_names_its_parameters():
    for words, command in every_command(COMMANDS):
        rule, names = RULES.get(" ".join(words)), {each.name for each in command.params}
        if rule:
            assert {rule.parameter, rule.then or rule.parameter} <= names, words
        else:
            assert not [each for each in command.params if str(each.metavar).startswith("[JOB")], words


def test_a_script_gets_the_one_job_that_fits_but_changes_only_what_it_names_in_full(lab):
    assert lab.error("attach", status=2)["message"] == "there is no running job"
    job = lab.run("build-2", "echo built; sleep 600")
    lab.prints("build-2", "built")

    assert lab.json("show")["name"] == lab.job("bui")["name"] == lab.job(job["id"][:5])["name"] == "build-2"
    assert lab.cli("logs").out == "built\n"
    for line in ("stop build", "rm --stop build", "stop bui", "show build", "wait build", "stop ''"):
        assert lab.error(*shlex.split(line), status=2)["code"] == "not_found", line
    assert lab.error("stop", job["id"][:2], status=2)["code"] == "not_found"
    for line in ("stop", "rm --stop", "restart", "signal KILL", "send --key ctrl-c", "signal build-2"):
        assert lab.error(*line.split(), status=2)["code"] == "bad_input", line
    assert lab.job("build-2")["verdict"] == "live"

    lab.run("built", "true", "--wait")
    assert lab.error("show", status=2)["hint"] == "Name one: build-2, built."
    assert lab.error("show", "bui", status=2)["code"] == "not_found"
    assert [complete(lab, f"{verb} bu") for verb in ("attach", "rm", "rm --stop")] == [
        ["build-2"],
        ["built"],
        ["build-2", "built"],
    ]
    assert complete(lab, "run -H lo") == ["local"]
    assert lab.json("ls")["jobs"][0]["name"] == "build-2"
    assert [lab.json(*words)["hosts"][0]["name"] for words in (["hosts"], ["hosts", "ls"])] == ["local"] * 2


def test_yes_goes_to_the_one_agent_that_asks(lab, fakes):
    for name, prompt in (("asker", "ASK"), ("idle", "hello")):
        fakes.run(name, f"{CURSOR}\n{SCREEN_RULES}", prompt=prompt)
        fakes.rest(name)

    assert complete(lab, "answer ") == ["asker"] and "allow" in complete(lab, "answer ask ")
    assert lab.error("answer", "--question", "other", "yes", status=1)["code"] == "not_asked"
    assert lab.error("prompt", "idle", status=2)["message"] == "Missing argument 'TEXT'."
    assert lab.json("answer", "y")["jobs"][0]["name"] == "asker"
    assert fakes.rest("asker").state == "done"
    assert lab.error("answer", "yes", status=2)["message"] == "there is no agent with a question"

    lab.cli("stop", "asker")
    lab.cli("prompt", "-w", "go on")
    assert fakes.told("idle")[-1] == "go on"


def test_the_picker_stops_only_the_job_that_is_chosen_and_leaves_the_terminal_clean(lab):
    for name in ("api", "web", "worker"):
        lab.run(name, "sleep 600")
    terminal = lab.terminal("stop")
    terminal.sees("1 of 3")
    terminal.type("w")
    terminal.sees("1 of 2")
    terminal.type("\x1b[B\r")

    assert terminal.finish() == 0 and terminal.settings_kept
    assert terminal.text().startswith("orca-fleet: stop web\n") and "worker" not in terminal.text()
    assert [job["name"] for job in lab.json("ps")["jobs"] if job["verdict"] == "exited"] == ["web"]


@pytest.mark.extended
@pytest.mark.parametrize("way", ["\x1b", "\x03", signal.SIGTERM])
def test_a_prefix_is_confirmed_before_a_stop_and_leaving_the_picker_does_nothing(lab, way):
    lab.run("build-2", "sleep 600")
    terminal = lab.terminal("stop", "build")
    terminal.sees(PICKER)
    terminal.resize(30, 10)
    terminal.type(way) if isinstance(way, str) else terminal.process.send_signal(way)

    assert terminal.finish() == 130 and terminal.settings_kept and not terminal.text().strip()
    assert lab.job("build-2")["verdict"] == "live"


@pytest.mark.extended
@pytest.mark.parametrize("standby", ["on", "off"])
def test_a_script_that_runs_at_a_terminal_is_told_from_a_typed_command(lab, standby):
    lab.run("build-2", "sleep 600")
    lab.shortcuts, lab.env["ORCA_FLEET_STANDBY"] = False, standby
    if standby == "on":
        start_standby(lab)
    (lab.cwd / "script").write_text(f"{PROGRAM} stop build\necho script=$?\n")
    shell = Terminal(["bash", "--norc"], lab.env, lab.cwd)
    try:
        shell.type("sh script\r")
        shell.sees("script=2")
        shell.type(f"{PROGRAM} stop build; echo typed=$?\r")
        shell.sees(PICKER)
        shell.type("\r")
        shell.sees("typed=0")
    finally:
        shell.close()
    assert lab.job("build-2")["verdict"] == "exited"


@pytest.mark.extended
def test_a_host_that_is_down_keeps_its_jobs_among_the_choices(lab, big, fakes):
    lab.run("fix-far", "sleep 600")
    fakes.run("fix-near", f"{CURSOR}\n{SCREEN_RULES}", prompt="ASK", host="local")
    fakes.rest("fix-near")
    big.link.cut()
    lab.becomes("fix-far", "unverifiable")

    assert lab.error("answer", "yes", status=3)["code"] == "unreachable"
    terminal = lab.terminal("attach", "fix")
    terminal.sees("big cannot be asked")
    assert "fix-far" in terminal.text() and "fix-near" in terminal.text()
    assert lab.job("fix-near")["state"] == "waiting"


@pytest.mark.extended
def test_merge_takes_the_one_job_with_work_and_a_worktrees_whole_name_is_no_prefix(lab):
    lab.repository()
    lab.run("looked", "true", "--wait")
    lab.run("edits", "echo new >file", "--wait")

    lab.git("clone", "--quiet", lab.cwd, lab.laptop / "other")
    lab.run("elsewhere", "echo new >file", "--wait", cwd=lab.laptop / "other")

    assert complete(lab, "merge ") == ["edits"] and complete(lab, "diff ") == ["edits", "elsewhere"]
    assert lab.error("merge", status=2)["code"] == "bad_input"
    assert lab.terminal("merge").finish() == 0 and (lab.cwd / "file").read_text() == "new\n"

    lab.run("edit", "echo other >left", "--wait")
    lab.cli("rm", "edit")
    assert [each["path"] for each in lab.json("diff", "edit")["files"]] == ["left"]


@pytest.mark.extended
def test_completion_offers_agents_plans_and_the_tasks_that_fit(lab, fakes):
    fakes.define("mine")
    tasks = (
        '[[task]]\nid = "first"\ncommand = "true"\n[[task]]\nid = "ship"\ncommand = "true"\ngate = "Go?"\n'
    )
    (lab.cwd / "night.toml").write_text(tasks)
    lab.cli("dispatch", "night.toml")

    assert "mine" in complete(lab, "run -a ") and complete(lab, "tasks wait ") == ["night"]
    assert complete(lab, "tasks show ") == ["night.first", "night.ship"]
    assert complete(lab, "tasks approve ") == ["night", "night.ship"]
    assert len(lab.json("tasks", "--plan", "night")["tasks"]) == 2
