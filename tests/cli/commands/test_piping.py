import hashlib
import random
import subprocess

import psutil
import pytest

from tests.lab.fakes import CURSOR, SCREEN_RULES
from tests.lab.lab import PROGRAM
from tests.lab.waiting import DEADLINE, eventually


def test_piped_input_reaches_a_command_byte_for_byte_and_then_ends(lab):
    data = random.Random(1).randbytes(600_000)

    done = lab.cli("run", "-wi", "--", "sh", "-c", "sha256sum; exit 7", stdin=data, status=7)

    assert done.out.split()[0] == hashlib.sha256(data).hexdigest()
    assert lab.error("run", "-i", "cat", status=2)["message"] == "--stdin goes with --wait"
    assert "only once" in lab.error("run", "-wi", "--request-id", "x", "cat", status=125)["message"]


@pytest.mark.extended
def test_every_job_of_a_group_gets_more_input_than_a_host_holds(lab, big):
    data = random.Random(1).randbytes(5_000_000)
    (lab.cwd / "data").write_bytes(data)
    script = "until [ -e go ]; do sleep 0.1; done; sha256sum"
    line = f"exec {PROGRAM} run -wi -n sum --count 2 --cwd {lab.cwd} sh -c '{script}' <data"
    running = lab.background(argv=["sh", "-c", line])
    process = psutil.Process(running.pid)

    def has_read_past_the_limit():
        return any(each.fd == 0 and each.position > 4 << 20 for each in process.open_files())

    eventually(has_read_past_the_limit, "a full buffer")
    (lab.cwd / "go").touch()
    printed, _ = running.communicate(timeout=DEADLINE)

    assert [line.split()[2] for line in printed.decode().splitlines()] == [
        hashlib.sha256(data).hexdigest()
    ] * 2


@pytest.mark.extended
def test_a_command_may_exit_before_endless_input_and_unreadable_input_is_no_end(lab):
    def shell(line):
        return subprocess.run(line, shell=True, env=lab.env, cwd=lab.cwd, capture_output=True, text=True)

    early, unreadable = shell(f"yes | {PROGRAM} run -wi head -1"), shell(f"{PROGRAM} run -wi cat 0>file")

    assert (early.returncode, early.stdout) == (0, "y\n")
    assert unreadable.returncode == 125 and "stdin cannot be read" in unreadable.stderr


@pytest.mark.extended
def test_an_agent_gets_the_input_after_its_prompt_and_a_name_from_that(lab, fakes):
    fakes.define("fake", f"{CURSOR}\n{SCREEN_RULES}")
    fakes.folder("here").mkdir()

    (job,) = lab.json("run", "-a", "fake", "--cwd", "here", "-wi", "Explain this error", stdin=b"boom\n")[
        "jobs"
    ]

    assert fakes.told("here")[-1] == "Explain this error\n\nboom"
    assert job["name"] == f"explain-error-{job['id'][:6]}"
