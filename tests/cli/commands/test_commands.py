"""What every command promises: its JSON, its exit status, and errors that say what to do."""

import json
import re
import socket
import subprocess
import sys

import pytest

from orca_proto import VERSION
from tests.lab.lab import PROGRAM

HOST_KEYS = {"name", "target", "contact", "reason", "labels", "slots", "relay"}
JOB_KEYS = {
    *("id", "name", "host", "group", "task", "agent", "mode", "pid", "started_at", "verdict", "evidence"),
    *(
        "observed_at",
        "exit_code",
        "signal",
        "worktree",
        "state",
        "state_since",
        "interrupted",
        "last_message",
    ),
    *("conversation", "question", "downgrades", "delivery"),
}
RFC_3339 = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d+Z"

BAD_INPUT = [
    (["show", "biuld"], "no job 'biuld'", "Did you mean build?"),
    (["stop", "build", "nothing"], "no job 'nothing'", "ps --all"),
    (["shell", "nothing"], "no job or host 'nothing'", "ps --all"),
    (["run", "--host", "locl", "--", "true"], "no host 'locl'", "Did you mean local?"),
    (["run", "--host", "", "--", "true"], "empty", "letters"),
    (["ps", "--host", "nowhere"], "no host 'nowhere'", "hosts list"),
    (["run", "--", "no-such-command"], "local: the command 'no-such-command' was not found", "full path"),
    (["run", "--", "make test"], "'make test' was not found", "sh -c"),
    (["run", "--", "/etc/passwd"], "not an executable file", "chmod"),
    (["run", "--cwd", "/no/such", "--", "true"], "no folder /no/such", "--cwd"),
    (["run", "--repo", "/no/such", "--", "true"], "no folder /no/such", "--repo"),
    (["run", "--base", "main", "--", "true"], "for a worktree", "repository"),
    (["run", "--name", "a/b", "--", "true"], "contains '/'", "letters"),
    (["run", "--name", "a b", "--", "true"], "contains a space", "letters"),
    (["run", "--name", "-a", "--", "true"], "starts with '-'", "letters"),
    (["run", "--name", "build", "--", "true"], "name of a job", "another name"),
    (["run", "--name", "local", "--", "true"], "name of a host", "another name"),
    (["run", "--env", "UNSET", "--", "true"], "UNSET is not set", "NAME=VALUE"),
    (["run", "--env", "ORCA_FLEET_JOB=x", "--", "true"], "set by orca-fleet", "Leave it out"),
    (["run", "--env-file", "absent", "--", "true"], "absent cannot be read", "path"),
    (["run", "--log-limit", "lots", "--", "true"], "'lots' is not a size", "64M"),
    (["run", "--attach", "--", "true"], "needs a terminal", "logs --follow"),
    (["run"], "no command", "--agent"),
    (["wait", "build", "--timeout", "soon"], "'soon' is not a duration", "30s"),
    (["wait", "build", "--match", "("], "not a regular expression", "Python"),
    (["send", "build", "--key", "hyper-x"], "no key 'hyper-x'", "ctrl-X"),
    (["signal", "build", "NOPE"], "no signal SIGNOPE", "kill -l"),
    (["attach", "build"], "needs a terminal", "logs --follow"),
    (["events", "--since", "999"], "no event 999", "--since"),
    (["hosts", "add", "build", "x.invalid"], "name of a job", "another name"),
    (["hosts", "add", "a/b"], "contains '/'", "letters"),
    (["hosts", "add", "x", "--", "-oProxyCommand=touch owned"], "not an SSH target", "[user@]host"),
    (["hosts", "add", "x", "x.invalid:99999"], "not an SSH target", "[user@]host"),
    (["hosts", "add", "x", "x.invalid", "--identity", "absent"], "no file", "path"),
    (["hosts", "add", "x", "x.invalid", "--label", "gpu"], "not a label", "KEY=VALUE"),
    (["hosts", "remove", "local"], "cannot be removed", "hosts"),
    (["frobnicate"], "No such command", "--help"),
]


def test_bad_input_names_its_cause_and_the_next_step_and_changes_nothing(lab):
    lab.run("build", "sleep 1000")
    before = lab.cli("events").out

    for arguments, cause, step in BAD_INPUT:
        error = lab.error(*arguments, status=2)
        assert cause in error["message"] and step in (error["hint"] or ""), (arguments, error)

    assert lab.cli("events").out == before and len(list(lab.relay_paths().jobs.iterdir())) == 1
    assert list(lab.cwd.iterdir()) == []
    told = lab.cli("show", "biuld", status=2)
    assert told.out == "" and told.err.startswith("orca-fleet: there is no job 'biuld'\n  Did you mean")


def test_a_repository_with_no_commit_is_named(lab):
    lab.git("init", "--quiet")

    assert "no commit yet" in lab.error("run", "--", "true", status=2)["message"]
    assert "no commit yet" in lab.cli("run", "--wait", "--", "true", status=125).err
    lab.commit({"a": "b"})
    assert "no commit '--all'" in lab.error("run", "--base", "--all", "--", "true", status=2)["message"]
    assert "cannot name a branch" in lab.error("run", "--branch", "a..b", "--", "true", status=2)["message"]


def test_a_host_that_does_not_answer_is_not_added(lab):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        error = lab.error(
            "hosts",
            "add",
            "x",
            f"127.0.0.1:{unused.getsockname()[1]}",
            "--ssh-config",
            lab.ssh_config,
            status=3,
        )

    assert "Connection refused" in error["message"] and len(lab.json("hosts", "list")["hosts"]) == 1


def test_every_command_prints_only_json_with_every_key_also_while_a_link_is_down(lab, big):
    def quietly(*arguments, status=0):
        done = lab.cli(*arguments, "--json", status=status)
        assert done.err == "", arguments
        return [json.loads(line) for line in done.out.splitlines()]

    started = lab.cli("run", "--json", "--name", "job", "--", "cat")
    about_jobs = [
        json.loads(started.out),
        *quietly("ps"),
        *quietly("send", "job", "hi", "--enter"),
        *quietly("wait", "job", "--match", "hi"),
    ]
    assert quietly("screen", "job")[0]["lines"][0] == "hi" and quietly("logs", "job")[0]["text"].startswith(
        "hi"
    )
    assert (
        "link" in quietly("hosts", "logs", "big")[0]["log"]
        and "big" in quietly("controller", "logs")[0]["log"]
    )
    big.link.cut()
    about_jobs += quietly("stop", "job", status=3) + quietly("ps")
    for command in ("logs", "screen"):
        assert quietly(command, "job", status=3)[0]["error"].keys() == {"code", "message", "hint"}
    big.link.restore()
    about_jobs += quietly("wait", "job", status=1)
    shown = quietly("show", "job")
    about_jobs += quietly("rm", "job")

    for job in shown + [answer["jobs"][0] for answer in about_jobs]:
        assert job.keys() >= JOB_KEYS and re.fullmatch(RFC_3339, job["started_at"])
    for host in (
        quietly("hosts", "show", "big")
        + quietly("hosts", "list")[0]["hosts"]
        + [answer["hosts"][0] for answer in about_jobs]
    ):
        assert host.keys() >= HOST_KEYS and host["relay"].keys() >= {"pid", "version"}
    events = quietly("events")
    assert all(event.keys() >= {"cursor", "at", "type", "host", "job"} for event in events)
    assert quietly("events", "--since", str(events[2]["cursor"])) == events[3:]
    assert started.err == "" and quietly("--version") == [{"version": VERSION}]


def test_under_json_a_waited_jobs_output_goes_to_stderr(lab):
    done = lab.cli("run", "--json", "--wait", "--", "echo", "--json")

    assert done.err == "--json\n" and json.loads(done.out)["jobs"][0]["exit_code"] == 0


def test_tables_fit_80_columns_obey_no_color_and_show_a_jobs_text_as_text(lab):
    lab.run("job", "sleep 1000 # \x1b]0;owned\x07\x1b[2J" + "long " * 50)
    coloured, plain = lab.terminal("ps"), lab.terminal("ps", env={"NO_COLOR": "1"})
    assert coloured.finish() == plain.finish() == 0

    assert b"\x1b[32mlive" in coloured.received and b"\x1b" not in plain.received
    assert coloured.text() == plain.text() and len(plain.text().split("\n")) == 2
    assert "\x1b" not in lab.cli("show", "job").out


def test_a_reader_that_leaves_early_gets_no_noise(lab):
    lab.run("many", "seq 500000", "--wait")

    done = subprocess.run(f"{PROGRAM} logs many | head -1", shell=True, env=lab.env, capture_output=True)

    assert (done.stdout, done.stderr) == (b"1\n", b"")


@pytest.mark.parametrize("arguments", [["--version"], ["controller", "--help"]])
def test_commands_that_need_no_controller_import_no_grpc(lab, arguments):
    imported = lab.cli(*arguments, env={"PYTHONPROFILEIMPORTTIME": "1"}).err

    assert "typer" in imported and not re.search("grpc|asyncssh|sqlalchemy", imported)


def test_output_that_cannot_be_written_says_why(lab):
    lab.run("a", "echo printed", "--no-tty", "--wait")
    for line, status, cause in (
        ("--json ps --all >/dev/full", 1, "No space left"),
        ("--json show nosuch >/dev/full", 2, "No space left"),
        ("logs a >/dev/full", 1, "No space left"),
        ("--help >/dev/full", 1, "No space left"),
        ("run --wait --count 2 --cwd / -- echo hi >/dev/full", 125, "No space left"),
        ("ps --all >&-", 1, "Bad file descriptor"),
    ):
        done = lab.background(argv=["sh", "-c", f"{PROGRAM} {line}"])
        said = done.communicate()[1].decode()
        assert done.returncode == status and f"its output could not be written: {cause}" in said, (line, said)


def test_utf8_is_taken_and_printed_whatever_the_locale(lab):
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    (lab.cwd / "é.env").write_text("A=žluť", encoding="utf-8")
    run = ["run", "--wait", "--name", "a", "--env-file", "é.env", "--", "sh", "-c", "echo $A €"]
    library = "from orca_fleet import Fleet; Fleet().run(['echo', '\\u20ac'], name='b', env={'A': '\\u20ac'})"

    for argv, printed in (
        ([PROGRAM, *run], "žluť €"),
        ([PROGRAM, "show", "a"], "echo $A €"),
        ([sys.executable, "-c", library], ""),
    ):
        done = lab.background(argv=argv, env=ascii_only)
        output, said = done.communicate()
        assert done.returncode == 0 and printed in output.decode(), said
    lab.prints("b", "€")
