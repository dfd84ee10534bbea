"""Follows the recipes of docs/reaching.md as they are written, on a real Slurm and a real Kubernetes."""

import contextlib
import re
import shlex
import shutil
import textwrap
from pathlib import Path

import psutil
import pytest

from tests.lab import pythons
from tests.lab.kubernetes import Kubernetes
from tests.lab.slurm import Slurm
from tests.lab.waiting import eventually, is_running

PAGE = Path(__file__).parents[2] / "docs/reaching.md"
# Each test takes a minute or two. The first also installs Kubernetes, and the machine may be busy.
TIMEOUT = 900
EMPTY_ALLOCATION = "#!/bin/sh\nsleep infinity\n"
# It commits what it is sent, so its result shows that it still worked then.
WORK = "echo started; read answer; echo $answer $(hostname) >>README; git commit -qam Answer"
# Only SIGKILL ends it. That ends its relay too, which so has no last moment in which to report the exit.
UNFINISHED_WORK = "trap '' HUP TERM; echo unfinished >>README; echo started; while :; do sleep 1; done"


def recipes(heading):
    """The indented blocks of that section."""
    section = PAGE.read_text().partition(f"\n### {heading}\n")[2].partition("\n#")[0]
    return [textwrap.dedent(block) for block in re.findall(r"(?:^    .*\n)+", section, re.MULTILINE)]


def command(heading, start):
    """The arguments of the section's one command that starts so."""
    (line,) = (block for block in recipes(heading) if block.startswith(f"orca-fleet {start} "))
    return shlex.split(line, comments=True)[1:]


def through(allocation, start):
    arguments = command("Slurm", start)
    return [re.sub(r"(?<=--jobid )\d+", allocation, argument) for argument in arguments]


def batch_script():
    (script,) = (block for block in recipes("Slurm") if block.startswith("#!"))
    return script


@pytest.fixture
def slurm(lab):
    with contextlib.closing(Slurm(lab)) as cluster:
        yield cluster


@pytest.fixture
def kubernetes(lab):
    """With the page's pod running."""
    with contextlib.closing(Kubernetes(lab, context="prod", namespace="agents")) as cluster:
        lab.env |= pythons.offered_to_uv(lab.folder)
        cluster.stateful_set("worker")
        cluster.scale("worker", 1)
        yield cluster
    for log in cluster.volume.glob("*/machine-*/relay.*"):
        assert log.suffix not in (".log", ".stderr") or "Traceback" not in log.read_text()


def start_work(lab, host, script=WORK):
    lab.repository()
    lab.run("work", script, "--host", host)
    lab.prints("work", "started")
    return lab.job("work")["pid"]


def finish_work(lab):
    lab.cli("send", "work", "survived", "--enter")
    assert lab.becomes("work", "exited")["exit_code"] == 0


def pulled_line(lab):
    lab.cli("pull", "work")
    return lab.git("show", "orca/work:README").splitlines()[-1]


def link_processes(lab, program):
    """The controller's own children that run that program."""
    found = []
    for child in psutil.Process(lab.controller_pid()).children():
        with contextlib.suppress(psutil.NoSuchProcess):
            if child.name() == program and is_running(child.pid):
                found.append(child.pid)
    return found


def cut_link(lab, host, program):
    """Returns once the controller has made another."""
    (old,) = link_processes(lab, program)
    lab.kill(old)
    eventually(lambda: link_processes(lab, program), "another link")
    lab.contact(host, "connected")


def kill_controller(lab, program):
    """Returns once its link has gone too."""
    (link,) = link_processes(lab, program)
    lab.kill(lab.controller_pid())
    eventually(lambda: not is_running(link), "the link's end")


def survival(lab, host):
    checks = lab.json("hosts", "doctor", host, status=None)["checks"]
    return next(check["status"] for check in checks if check["name"] == "survival")


def check_no_start_at_boot(lab, host, cluster):
    assert not cluster.boot_log.exists()
    assert not list(lab.folder.rglob("orca-fleet-*.service"))
    # The log would have shown it.
    lab.cli("hosts", "set", host, "--autostart", status=1)
    assert "systemctl" in cluster.boot_log.read_text()


def allocate_with_relay(lab, slurm, nodes="node1"):
    """Returns once the script has got past starting the relay."""
    allocation = slurm.allocate(batch_script(), nodes)
    eventually(lambda: lab.running("infinity"), "the batch script's relay")
    return allocation


def add_allocation_that_owns_its_relay(lab, slurm, nodes="node1"):
    first = slurm.allocate(EMPTY_ALLOCATION)
    lab.cli(*through(first, "hosts add"))
    slurm.cancel(first)
    allocation = allocate_with_relay(lab, slurm, nodes)
    assert "outlive" not in lab.cli(*through(allocation, "hosts set")).err
    return allocation


def test_the_page_has_the_recipes_that_these_tests_follow():
    assert "--jobid 7 " in through("7", "hosts add")[-1]
    assert "--jobid 7 " in through("7", "hosts set")[-1]
    assert "relay start" in batch_script()
    assert "/data/orca-fleet" in command("Kubernetes", "hosts add")


@pytest.mark.extended
@pytest.mark.timeout(TIMEOUT)
def test_a_job_ends_with_the_link_that_started_its_relay_in_slurm_and_the_user_was_warned(lab, slurm):
    allocation = slurm.allocate(EMPTY_ALLOCATION)
    assert "jobs will not outlive the link" in lab.cli(*through(allocation, "hosts add")).err
    assert survival(lab, "gpu") == "failed"
    check_no_start_at_boot(lab, "gpu", slurm)
    pid = start_work(lab, "gpu")
    assert slurm.steps(allocation)[pid] != "batch"

    cut_link(lab, "gpu", "srun")

    lab.becomes("work", "exited")
    assert pid not in slurm.steps(allocation) and slurm.state(allocation) == "RUNNING"


@pytest.mark.extended
@pytest.mark.timeout(TIMEOUT)
def test_a_job_outlives_srun_and_the_controller_if_the_batch_script_started_its_relay(lab, slurm):
    allocation = add_allocation_that_owns_its_relay(lab, slurm)
    assert survival(lab, "gpu") == "ok"
    check_no_start_at_boot(lab, "gpu", slurm)
    pid = start_work(lab, "gpu")
    link_steps = set(slurm.steps(allocation).values()) - {"batch"}
    assert link_steps

    cut_link(lab, "gpu", "srun")
    eventually(lambda: not link_steps & set(slurm.steps(allocation).values()), "the end of the link's step")
    assert slurm.steps(allocation)[pid] == "batch"
    assert lab.becomes("work", "live")["pid"] == pid

    kill_controller(lab, "srun")
    eventually(lambda: set(slurm.steps(allocation).values()) == {"batch"}, "the end of the link's step")
    assert pid in slurm.steps(allocation)
    assert lab.becomes("work", "live")["pid"] == pid

    assert "would end with the link" in lab.error("hosts", "upgrade", "gpu", "--force", status=1)["message"]
    finish_work(lab)
    assert pulled_line(lab) == "survived node1"


@pytest.mark.extended
@pytest.mark.timeout(TIMEOUT)
def test_a_job_of_an_ended_allocation_is_unverifiable_until_the_next_one_on_its_node_is_reached(lab, slurm):
    allocation = add_allocation_that_owns_its_relay(lab, slurm)
    start_work(lab, "gpu", UNFINISHED_WORK)

    slurm.cancel(allocation)

    eventually(
        lambda: f"job {allocation} has expired" in lab.job("work")["evidence"], lambda: lab.job("work")
    )
    assert lab.job("work")["verdict"] == "unverifiable"
    assert "allocation still runs" in lab.contact("gpu", "unreachable")["hint"]
    lab.cli(*through(allocate_with_relay(lab, slurm), "hosts set"))
    assert lab.becomes("work", "exited")["exit_code"] is None
    assert pulled_line(lab) == "unfinished"


@pytest.mark.extended
@pytest.mark.timeout(TIMEOUT)
def test_a_link_reaches_the_node_of_the_batch_script_though_another_is_idle(lab, slurm):
    allocation = add_allocation_that_owns_its_relay(lab, slurm, "node1,node2")
    step = ["srun", "--jobid", allocation, "--nodelist", "node1", "--nodes", "1", "--ntasks", "1"]
    busy = lab.background(argv=[*step, "sh", "-c", "hostname; exec sleep infinity"])
    assert busy.stdout.readline() == b"node1\n"

    cut_link(lab, "gpu", "srun")

    assert lab.cli("run", "--wait", "--host", "gpu", "--", "hostname").out == "node1\n"
    slurm.cancel(allocation)


@pytest.mark.extended
@pytest.mark.timeout(TIMEOUT)
def test_an_allocation_on_another_node_is_another_host(lab, slurm):
    first = slurm.allocate(EMPTY_ALLOCATION)
    lab.cli(*through(first, "hosts add"))
    slurm.cancel(first)
    allocation = allocate_with_relay(lab, slurm, "node2")

    assert "another relay" in lab.cli(*through(allocation, "hosts set"), status=1).err

    lab.cli("hosts", "remove", "gpu")
    assert "outlive" not in lab.cli(*through(allocation, "hosts add")).err
    assert lab.cli("run", "--wait", "--host", "gpu", "--", "hostname").out == "node2\n"


def runs_in_pod(kubernetes, pid):
    listed = kubernetes.kubectl("exec", "worker-0", "--", "ps", "-o", "pid,args")
    return bool(re.search(rf"^ *{pid} sh -c echo started", listed, re.MULTILINE))


@pytest.mark.extended
@pytest.mark.timeout(TIMEOUT)
def test_a_job_in_a_pod_outlives_kubectl_and_the_controller(lab, kubernetes):
    container = kubernetes.container("worker-0")
    assert "outlive" not in lab.cli(*command("Kubernetes", "hosts add")).err
    assert survival(lab, "pod") == "ok"
    check_no_start_at_boot(lab, "pod", kubernetes)
    pid = start_work(lab, "pod")

    cut_link(lab, "pod", "kubectl")
    assert runs_in_pod(kubernetes, pid)
    assert lab.becomes("work", "live")["pid"] == pid

    kill_controller(lab, "kubectl")
    assert runs_in_pod(kubernetes, pid)
    assert lab.becomes("work", "live")["pid"] == pid

    finish_work(lab)
    assert pulled_line(lab) == "survived worker-0"
    assert kubernetes.container("worker-0") == container


@pytest.mark.extended
@pytest.mark.timeout(TIMEOUT)
def test_a_job_of_a_deleted_pod_is_unverifiable_also_in_the_next_pod_which_has_its_work(lab, kubernetes):
    lab.cli(*command("Kubernetes", "hosts add"))
    start_work(lab, "pod", UNFINISHED_WORK)

    with kubernetes.pid_namespace("worker-0").open():  # so that the next pod's has another number
        kubernetes.scale("worker", 0)
        eventually(lambda: "not found" in lab.job("work")["evidence"], lambda: lab.job("work"))
        assert lab.job("work")["verdict"] == "unverifiable"
        lab.contact("pod", "unreachable")
        kubernetes.scale("worker", 1)

    eventually(lambda: "another pid namespace" in lab.job("work")["evidence"], lambda: lab.job("work"))
    assert lab.job("work")["verdict"] == "unverifiable"
    assert pulled_line(lab) == "unfinished"
    lab.cli("rm", "work", status=1)
    lab.cli("rm", "work", "--force")


@pytest.mark.extended
@pytest.mark.timeout(TIMEOUT)
def test_a_pod_that_comes_back_without_its_folder_is_refused_until_it_is_added_again(lab, kubernetes):
    lab.cli(*command("Kubernetes", "hosts add"))

    kubernetes.scale("worker", 0)
    shutil.rmtree(kubernetes.volume / "orca-fleet")
    kubernetes.scale("worker", 1)

    assert "hosts remove pod" in lab.contact("pod", "refused")["hint"]
    lab.cli("hosts", "remove", "pod")
    lab.cli(*command("Kubernetes", "hosts add"))
    assert lab.cli("run", "--wait", "--host", "pod", "--", "hostname").out == "worker-0\n"
