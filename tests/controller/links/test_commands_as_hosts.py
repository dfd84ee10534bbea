"""`exec:` and `wsl:` hosts."""

import subprocess

import pytest

from orca_controller.links import command
from orca_fleet import Fleet, FleetError
from orca_machine.daemon import lifecycle
from orca_relay.paths import RelayPaths
from tests.lab.waiting import eventually
from tests.lab.wsl import Wsl

# As Slurm does: a step has a variable of its own, and when its task ends so does all that it started.
SRUN = """#!/bin/sh
shift 3
as_user=$([ "$(id -u)" = 0 ] || echo --map-current-user)
exec unshare --pid --fork --kill-child --mount-proc $as_user env HOME={home} SLURM_STEP_ID=7 "$@"
"""


@pytest.mark.parametrize(
    ("target", "argv"),
    [
        ("exec:kubectl exec -i 'my pod' --", ["kubectl", "exec", "-i", "my pod", "--", "sh"]),
        ("exec:docker exec -i box /bin/bash", ["docker", "exec", "-i", "box", "/bin/bash"]),
        ("exec:run $(touch x); *", ["run", "$(touch", "x);", "*", "sh"]),
    ],
)
def test_a_command_is_split_as_by_a_shell_and_nothing_in_it_is_expanded(target, argv):
    assert command.parse(target) == argv


def test_a_target_that_gives_no_shell_says_why_and_adds_no_host(lab):
    cases = {
        "exec:": ("bad_input", "names no command"),
        "exec:ssh 'open": ("bad_input", "No closing quotation"),
        "exec:no-such-program -i": ("unsupported_host", "no-such-program cannot be run"),
        "exec:sh -c 'echo pod not found >&2; exit 1'": ("unreachable", "gave no shell: pod not found"),
        "exec:sh -c 'exec \"$0\" </dev/null'": ("unreachable", "gave no shell"),
        "wsl:--shutdown": ("bad_input", "cannot name a distribution"),
    }
    with Fleet(lab.home) as fleet:
        lab.cli("controller", "start")
        for target, (code, said) in cases.items():
            with pytest.raises(FleetError, match=said) as error:
                fleet.add_host("pod", target)
            assert error.value.code == code
        assert len(fleet.hosts()) == 1


def test_a_slurm_step_works_and_the_user_is_told_that_jobs_end_with_it_unless_a_batch_script_owns_the_relay(
    lab,
):
    (home := lab.folder / "node").mkdir()
    (srun := lab.folder / "srun").write_text(SRUN.format(home=home))
    srun.chmod(0o755)

    added = lab.cli("hosts", "add", "node", f"exec:{srun} --jobid 1 --overlap")

    assert "Slurm step" in added.err and "batch script" in added.err
    assert lab.cli("run", "--wait", "--", "sh", "-c", "echo $HOME $SLURM_STEP_ID").out == f"{home}\n"
    checks = lab.json("hosts", "doctor", "node", status=1)["checks"]
    assert [check["name"] for check in checks if check["status"] == "failed"] == ["survival"]
    srun.write_text(srun.read_text().replace("SLURM_STEP_ID=7", ""))
    lab.cli("controller", "stop")
    assert "a process that the command starts ends with it" in lab.cli("hosts", "doctor", "node").out

    lab.cli("hosts", "remove", "node")
    eventually(lambda: not lab.running(home), "the step's end")
    srun.write_text(SRUN.format(home=home))
    batch = {"env": lab.env | {"HOME": str(home), "SLURM_JOB_ID": "1"}, "check": True, "capture_output": True}
    subprocess.run([home / ".orca-fleet/current/relay", "start"], **batch)
    try:
        assert "outlive" not in lab.cli("hosts", "add", "node", f"exec:{srun} --jobid 1 --overlap").err
        checks = lab.json("hosts", "doctor", "node")["checks"]
        assert [check["status"] for check in checks if check["name"] == "survival"] == ["ok"]
        serving = RelayPaths(home / ".orca-fleet").serving_lock
        relay = lifecycle.lock_owner(serving)
        refusal = lab.error("hosts", "upgrade", "node", "--force", status=1)["message"]
        assert "would end with the link" in refusal and "starts no relay" in refusal
        lab.cli("hosts", "remove", "node")
        assert "outlive" not in lab.cli("hosts", "add", "node", f"exec:{srun} --jobid 1 --overlap").err
        assert relay and lifecycle.lock_owner(serving) == relay
    finally:
        lab.cli("controller", "stop")
        subprocess.run([home / ".orca-fleet/current/relay", "stop"], **batch)


def test_a_distribution_is_kept_alive_for_its_jobs_and_never_woken_for_a_look(lab):
    wsl = Wsl(lab)
    try:
        assert "Did you mean Ubuntu" in lab.error("hosts", "add", "w", "wsl:Ubunto", status=2)["hint"]
        assert lab.json("hosts", "add", "w", "wsl:ubuntu")["transport"] == "wsl"
        job = lab.run("kept", "until [ -e stop ]; do sleep 0.05; done", "--host", "w")

        lab.kill(lab.controller_pid())
        eventually(lambda: not lab.running("bridge"), "the link's end")
        assert not wsl.time_passes()
        assert lab.becomes("kept", "live")["pid"] == job["pid"]
        lab.cli("controller", "stop")
        (wsl.home / "stop").touch()
        eventually(wsl.time_passes, "the distribution's stop, with no job left")

        assert "is stopped" in lab.contact("w", "unreachable")["reason"]
        assert lab.json("ps")["uncovered"] == ["w"] and lab.json("doctor", status=1) and not wsl.runs
        lab.run("lost", "sleep 1000", "--host", "w")
        assert lab.job("kept")["exit_code"] == 0
        wsl.shut_down()
        lab.contact("w", "unreachable")
        lab.cli("hosts", "login", "w")
        assert "restarted" in lab.becomes("lost", "exited")["evidence"]
    finally:
        lab.cli("controller", "stop")
        wsl.close()
