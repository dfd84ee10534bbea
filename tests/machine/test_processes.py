import os
import shutil
import subprocess

import pytest

from orca_machine import processes
from orca_machine.processes import Finding, Identity, Place, Status

OURS = Identity("machine", "boot", "namespace", 10, 500)
HERE = Place("machine", "boot", "namespace")


@pytest.mark.parametrize(
    ("place", "found", "finding", "proves_exit"),
    [
        (HERE, Status(1, 500, False), Finding.RUNNING, False),
        (HERE, Status(1, 500, True), Finding.ZOMBIE, True),
        (HERE, Status(1, 501, False), Finding.REUSED, True),
        (HERE, None, Finding.ABSENT, True),
        (HERE._replace(boot="later"), Status(1, 500, False), Finding.REBOOTED, True),
        (HERE._replace(namespace="other"), None, Finding.ELSEWHERE, False),
        (Place("other", "its boot", "namespace"), None, Finding.ELSEWHERE, False),
    ],
)
def test_only_evidence_about_this_very_process_proves_its_exit(place, found, finding, proves_exit):
    assert processes.judge(OURS, place, found) is finding and finding.proves_exit is proves_exit


def test_a_real_process_with_an_awkward_name_is_followed_to_its_end(tmp_path):
    program = tmp_path / "a) Z 1 (b"
    shutil.copy(shutil.which("sh"), program)
    with subprocess.Popen([program, "-c", "read line"], stdin=subprocess.PIPE) as process:
        identity = processes.identify(process.pid)
        findings = [processes.examine(identity)]
        process.kill()
        os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
        findings.append(processes.examine(identity))

    assert [*findings, processes.examine(identity)] == [Finding.RUNNING, Finding.ZOMBIE, Finding.ABSENT]
