"""A job's life on its host, through the command line."""

import base64
import json
import os
import signal
import sys
from pathlib import Path

import psutil
import pytest

from tests.lab.files import contents, under
from tests.lab.waiting import eventually, is_running

# One child is in a session of its own, one has no environment either, and all ignore polite signals.
STUBBORN = """
trap '' TERM HUP
(setsid sh -c 'echo $$ >> pids; exec sleep 1000' &)
(env -i setsid /bin/sh -c 'echo $$ >> pids; exec /bin/sleep 1000' &)
echo $$ >> pids
while :; do sleep 1; done
"""


def pids_in(path, count):
    eventually(lambda: path.exists() and len(path.read_text().split()) == count, f"{count} pids")
    return [int(pid) for pid in path.read_text().split()]


def test_arguments_variables_and_folders_arrive_byte_for_byte(lab, big):
    folder = os.fsencode(big.home) + b"/it's a $HOME \xff!"
    os.mkdir(folder)
    arguments = [
        b"",
        b"a b",
        b"$(touch owned); `id` *",
        b"'\"\\",
        b"line\nbreak",
        b"\xff\xfe",
        b"--json",
        b"--",
    ]
    value = b"x=\xe9 $HOME\n'y'"
    script = "import os, sys; e = os.environb; "
    script += "print((os.getcwdb(), [os.fsencode(a) for a in sys.argv[1:]], e[b'V'], e[b'W']))"

    done = lab.cli(
        *(
            "run",
            "--host",
            "big",
            "--wait",
            "--no-tty",
            "--cwd",
            folder,
            "--env",
            b"V=" + value,
            "--env",
            "W",
        ),
        *("--", "python3", "-c", script, *arguments),
        env={"W": "from the caller"},
    )

    assert done.out == f"{(folder, arguments, value, b'from the caller')}\n"


def test_a_job_keeps_its_own_name_and_inherits_nothing_of_ours(lab):
    job = lab.json("run", "--", "sleep", "1000")["jobs"][0]
    process = psutil.Process(job["pid"])
    status = dict(
        line.partition(":")[::2] for line in Path(f"/proc/{job['pid']}/status").read_text().splitlines()
    )

    assert process.cmdline() == ["sleep", "1000"]
    assert sorted(os.listdir(f"/proc/{job['pid']}/fd")) == ["0", "1", "2"]
    assert int(status["SigIgn"], 16) & 0x7FFFFFFF == int(status["SigBlk"], 16) == 0
    assert not [name for name in process.environ() if name.startswith(("GRPC_", "PYTHON"))]
    assert process.environ()["ORCA_FLEET_JOB"] == job["id"]


def test_values_of_variables_are_neither_shown_nor_kept_by_the_controller(lab):
    job = lab.run(
        "secret", 'test "$TOKEN" = "$(echo wordsw | tr w x)-9"', "--env", "TOKEN=xordsx-9", "--wait"
    )

    assert job["exit_code"] == 0 and "xordsx" not in json.dumps(job)
    stored = contents(under(lab.home / "controller"))
    assert stored and not [path for path, data in stored.items() if b"xordsx-9" in data]


@pytest.mark.parametrize("flags", [[], ["--no-tty"]])
def test_an_exit_code_or_a_signal_is_passed_on(lab, flags):
    lab.cli("run", "--name", "code", "--wait", *flags, "--", "sh", "-c", "exit 42", status=42)
    killed = lab.cli("run", "--name", "killed", "--wait", *flags, "--", "sh", "-c", "kill -9 $$", status=137)

    assert (lab.job("code")["exit_code"], lab.job("code")["signal"]) == (42, None)
    assert (lab.job("killed")["exit_code"], lab.job("killed")["signal"]) == (None, 9)
    assert "SIGKILL" in killed.err


def test_pipes_carry_any_bytes_and_input_can_be_ended(lab):
    lab.run("copy", "test ! -t 0 && cat && echo err >&2", "--no-tty")
    lab.cli("send", "copy", b"\x1b[31m\xff\r", "--enter", "--eof")
    lab.cli("wait", "copy")

    assert lab.cli("logs", "copy").stdout == b"\x1b[31m\xff\r\nerr\n"


def test_logs_are_plain_text_unless_raw(lab):
    lab.run("red", r"printf '\033]0;title\007\033[31mone\033[0m\ntwo\nthree\n'", "--wait")
    raw = b"\x1b]0;title\x07\x1b[31mone\x1b[0m\r\ntwo\r\nthree\r\n"

    assert lab.cli("logs", "red").out == "one\ntwo\nthree\n"
    assert lab.cli("logs", "red", "--tail", "2").out == "two\nthree\n"
    assert lab.cli("logs", "red", "--raw").stdout == raw
    lines = lab.cli("logs", "red", "--raw", "--json").out.splitlines()
    assert b"".join(base64.b64decode(json.loads(line)["base64"]) for line in lines) == raw


def test_a_log_past_its_limit_keeps_the_newest_output_and_marks_the_gap(lab):
    everything = b"".join(b"%d\n" % number for number in range(1, 200_001))
    lab.run("many", "seq 200000", "--no-tty", "--log-limit", "256K")
    lab.cli("wait", "many")

    logs = lab.cli("logs", "many")

    assert 240 << 10 <= len(logs.stdout) <= 256 << 10 and everything.endswith(logs.stdout)
    assert f"{len(everything) - len(logs.stdout)} bytes are missing at offset 0" in logs.err


def test_keys_follow_the_cursor_mode_that_the_job_has_set(lab):
    lab.run("keys", r"stty raw -echo; printf '\033[?1hready'; head -c 7 | od -An -c")
    lab.prints("keys", "ready")
    lab.cli("send", "keys", "hi", "--key", "up", "--key", "ctrl-a", "--enter")
    lab.cli("wait", "keys")

    assert lab.cli("screen", "keys").out.split() == ["ready", "h", "i", "033", "O", "A", "001", r"\r"]


def test_a_signal_reaches_the_job(lab):
    lab.run("traps", "trap 'echo got it; exit 3' USR1; echo ready; while :; do sleep 0.1; done")
    lab.prints("traps", "ready")
    lab.cli("signal", "traps", "usr1")

    assert lab.json("wait", "traps", status=1)["jobs"][0]["exit_code"] == 3


def test_stop_ends_the_whole_tree_and_no_other_job(lab):
    other = lab.run("other", "sleep 1000")
    lab.run("tree", STUBBORN)
    pids = pids_in(lab.cwd / "pids", 3)

    (job,) = lab.json("stop", "tree", "--grace", "0.4")["jobs"]

    assert (job["verdict"], job["signal"]) == ("exited", signal.SIGKILL)
    assert not any(map(is_running, pids)) and is_running(other["pid"])


def test_stop_lets_a_job_save_its_state_first(lab):
    lab.run("careful", "trap 'echo saved > state; exit 0' TERM; echo ready; while :; do sleep 0.1; done")
    lab.prints("careful", "ready")

    assert lab.json("stop", "careful", "--grace", "60")["jobs"][0]["exit_code"] == 0
    assert (lab.cwd / "state").read_text() == "saved\n"


def test_what_a_job_leaves_running_stays_until_the_job_is_removed(lab):
    lab.run(
        "server",
        "setsid sh -c 'echo $$ > pids; exec sleep 1000' & until [ -s pids ]; do sleep 0.05; done",
        "--wait",
    )
    (pid,) = pids_in(lab.cwd / "pids", 1)
    assert lab.job("server")["verdict"] == "exited" and is_running(pid)

    lab.cli("rm", "server")

    assert not is_running(pid) and lab.json("ps", "--all")["jobs"] == []
    assert not list(lab.relay_paths().jobs.iterdir())


def test_rm_refuses_a_running_job_unless_told_to_stop_it(lab):
    job = lab.run("busy", "sleep 1000")

    assert lab.error("rm", "busy", status=1)["code"] == "job_running" and is_running(job["pid"])
    lab.cli("rm", "busy", "--stop")
    assert not is_running(job["pid"])


def test_the_model_answers_queries_while_nobody_is_attached(lab):
    script = "import os, tty; tty.setraw(0); os.write(1, b'abc\\x1b[6n'); print(os.read(0, 99))"

    assert lab.cli("run", "--wait", "--", sys.executable, "-c", script).out == "abcb'\\x1b[1;4R'\n"


def test_wait_can_look_for_output_or_for_any_one_job(lab):
    lab.run("server", "printf 'listening on \\033[1m8080\\033[0m\\n'; sleep 1000")
    lab.run("failing", "exit 1")

    lab.cli("wait", "server", "--match", r"^listening on \d+$")
    lab.cli("wait", "failing", "--until", "exited")
    lab.cli("wait", "server", "failing", "--any", status=1)
    assert lab.error("wait", "failing", "--match", "never", status=1)["code"] == "job_exited"
    timed_out = lab.json("wait", "server", "failing", "--timeout", "0.3", status=4)
    assert [job["verdict"] for job in timed_out["jobs"]] == ["live", "exited"]


def test_a_time_out_or_ctrl_c_leaves_the_job_running_and_says_so(lab):
    timed_out = lab.cli(
        "run", "--name", "slow", "--wait", "--timeout", "0.5", "--", "sleep", "1000", status=124
    )
    terminal = lab.terminal("run", "--name", "slower", "--wait", "--", "sh", "-c", "echo begun; sleep 1000")
    terminal.sees("begun")
    terminal.type("\x03")

    assert terminal.finish() == 130 and "left running" in terminal.text() and "left running" in timed_out.err
    assert [job["verdict"] for job in lab.json("ps")["jobs"]] == ["live", "live"]


def test_a_shell_has_the_jobs_folder_and_variables_and_takes_no_slot(lab):
    (lab.cwd / "sub").mkdir()
    lab.run("work", "sleep 1000", "--cwd", "sub", "--env", "COLOUR=teal")

    piped = lab.cli(
        "shell", "work", "--", "sh", "-c", 'cat; pwd; echo "$COLOUR"; exit 3', stdin=b"in\n", status=3
    )
    terminal = lab.terminal("shell", "work")
    terminal.type("echo $COLOUR-$0\r")
    terminal.sees("teal--bash")
    assert lab.json("hosts", "show", "local")["slots_used"] == 1
    terminal.type("exit 5\r")

    assert piped.out == f"in\n{lab.cwd}/sub\nteal\n" and terminal.finish() == 5
    assert [job["name"] for job in lab.json("ps")["jobs"]] == ["work"]
