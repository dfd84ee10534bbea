"""A job has what the user's own login would have."""

import pytest


def test_a_command_is_found_on_a_path_that_only_interactive_shells_set(lab):
    big = lab.sshd()
    tools = big.home / "tools"
    tools.mkdir()
    (big.home / ".bashrc").write_text(
        "echo noise\ncase $- in *i*) ;; *) return;; esac\nPATH=$HOME/tools:$PATH\n"
    )
    lab.add("big")
    lab.error("run", "--", "late", status=2)
    (big.home / "later").mkdir()
    (big.home / "later/late").write_text('#!/bin/sh\necho "found in $PWD"\n')
    (big.home / "later/late").chmod(0o755)
    with (big.home / ".bashrc").open("a") as rc:
        rc.write("PATH=$HOME/later:$PATH\n")

    assert lab.cli("run", "--wait", "--", "late").out == f"found in {big.home}\n"


def test_the_login_environment_is_read_again_on_demand(lab):
    show = ("--wait", "--", "sh", "-c", "echo $EDITOR")
    (lab.laptop / ".profile").write_text("export EDITOR=ed\n")
    assert lab.cli("run", *show).out == "ed\n"
    (lab.laptop / ".profile").write_text("export EDITOR=vi\n")

    assert lab.cli("run", *show).out == "ed\n"
    assert lab.cli("run", "--refresh-env", *show).out == "vi\n"


@pytest.mark.parametrize("ending", ["sleep 1000", "read answer; exec cat"], ids=["waits", "is replaced"])
def test_start_up_files_that_never_finish_give_a_warning_and_the_job_still_runs(lab, ending):
    (lab.laptop / ".profile").write_text(f"export EARLY=yes\ncase $- in *i*) {ending};; esac\n")

    done = lab.cli("run", "--wait", "--", "sh", "-c", "echo $EARLY")

    assert done.out == "yes\n" and "did not finish its start-up files" in done.err


def test_the_shell_that_happened_to_start_the_controller_leaks_nothing_into_jobs(lab):
    lab.cli("controller", "start", env={"API_KEY": "secret", "CLAUDECODE": "1", "PYTHONPATH": "/nowhere"})

    names = {line.partition("=")[0] for line in lab.cli("run", "--wait", "--", "env").out.splitlines()}

    assert "HOME" in names and not names & {"API_KEY", "CLAUDECODE", "PYTHONPATH"}


def test_every_host_has_a_working_orca_fleet_for_its_jobs(lab, big):
    for name, host in (("local", None), ("big", big)):
        program = lab.relay_paths(host).bin / "orca-fleet"
        run = ("run", "--host", name, "--env", "PYTHONHOME=/nowhere", "--wait", "--", program)

        assert "Usage: orca-fleet hosts" in lab.cli(*run, "hosts", "--help").out
        assert '"not_allowed"' in lab.cli(*run, "ps", "--json", status=1).out  # the client has loaded
