import json
import os
import platform
import shutil
import signal
from pathlib import Path

import psutil
import pytest

from orca_fleet.self_test import report
from orca_machine.daemon.paths import runtime_folder
from tests.lab.files import contents, under
from tests.lab.mac import Mac
from tests.lab.sshd import USER
from tests.lab.waiting import DEADLINE, eventually


@pytest.fixture
def temporary(lab):
    """The user's TMPDIR. Afterwards it is empty, nothing runs, and their files are as they were."""
    (folder := lab.folder / "private tmp").mkdir()
    lab.env |= {"TMPDIR": str(folder), "A_TOKEN": "hunter2"}
    (lab.laptop / ".profile").write_text("touch ~/profile-was-run\n")
    before = (under(lab.laptop), contents(under(lab.laptop)))
    yield folder
    assert not lab.processes() and not os.listdir(folder)
    assert (under(lab.laptop), contents(under(lab.laptop))) == before


@pytest.mark.extended
def test_every_step_passes_on_the_macos_branches(lab, temporary):
    result = Mac(lab).json("doctor", "--self-test")

    assert result["ok"] and result["versions"]["git"] in lab.git("--version")
    assert [(step["name"], step["status"], step["cause"]) for step in result["steps"]] == [
        (name, "ok", None) for name in ("start", "attach", "outage", "merge", "stop", "clean-up")
    ]


def test_a_failed_step_is_reported_with_its_cause_and_nothing_private(lab, temporary):
    (tools := lab.folder / "acme tools").mkdir()
    (tools / "git").write_text(
        '#!/bin/sh\ncase "$(pwd) $*" in */machine-*) echo "$0: broken for $USER $A_TOKEN" >&2; exit 1; esac\n'
        f'exec {shutil.which("git")} "$@"\n'
    )
    (tools / "git").chmod(0o755)
    file = lab.folder / "report"

    done = lab.cli(
        *("--json", "doctor", "--self-test", "--report", file),
        env={"PATH": f"{tools}:{lab.env['PATH']}"},
        status=1,
    )

    result, text = json.loads(done.out), file.read_text()
    assert [step["status"] for step in result["steps"]] == ["failed", *["skipped"] * 4, "ok"]
    assert not result["ok"] and "<path>: broken" in result["steps"][0]["cause"] and "relay" in result["logs"]
    assert "FAILED" in text and "<path>: broken" in text and result["platform"] in text
    for private in (str(lab.folder), "acme", "private tmp", "hunter2"):
        assert private not in done.out + text


def test_ctrl_c_in_the_outage_ends_the_frozen_relay_and_the_job(lab, temporary):
    running = lab.background("doctor", "--self-test")
    eventually(lambda: running.poll() is not None or under(temporary, "printed"), "the outage", 2 * DEADLINE)
    states = [*under(temporary, "machine-*"), *under(temporary, "orca-fleet/controller")]
    assert [runtime_folder(state).exists() for state in states] == [True, True]

    running.send_signal(signal.SIGINT)

    assert running.wait(DEADLINE) == 130
    assert not any(runtime_folder(state).exists() for state in states)


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("cannot open /tmp/scratch/home/x: full", "cannot open <scratch>/home/x: full"),
        ("/Users/Ann Lee/Acme Secret/git: not found", "<path>: not found"),
        ("No such file: '/srv/a, b/c' or \"~/d e\"", "No such file: '<path>' or \"<path>\""),
        ("/bin/sh could not run /opt/acme/sh", "/bin/sh could not run <path>"),
        ("PATH=/usr/bin/:/home/ann/bin", "PATH=/usr/bin/:<path>"),
        (f'File "{psutil.__file__}", line 1', 'File "<python>/psutil/__init__.py", line 1'),
        (f"{USER}@{platform.node()} and/or 1 / 2", "<user>@<host> and/or 1 / 2"),
    ],
)
def test_a_report_keeps_what_helps_and_hides_what_is_the_users(text, shown):
    assert report.without_private(text, Path("/tmp/scratch")) == shown
