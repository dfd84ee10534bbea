"""A disk that fills on the way home costs nothing: the checkout is as it was, and the host has the work."""

import json
import subprocess
from pathlib import Path

import pytest

from orca_controller.repos.repositories import repositories_folder
from orca_machine.daemon.paths import controller_paths
from tests.lab.lab import PROGRAM
from tests.lab.sshd import with_mounts

LARGE = "head -c 6000000 /dev/urandom > large; echo new > README"


def small_disk(folder, size):
    folder.mkdir(parents=True, exist_ok=True)
    return with_mounts(("-t", "tmpfs", "-o", f"size={size},mode=700", "none", folder))


@pytest.mark.extended
def test_a_full_disk_at_the_controller_fails_a_merge_and_holds_a_task_until_there_is_room(lab, desk):
    store = repositories_folder(controller_paths(lab.home))
    start = [*small_disk(store, "4m"), PROGRAM, "controller", "start"]
    subprocess.run(start, env=lab.env, check=True, capture_output=True)
    lab.host("big")
    lab.repository()
    desk.work("job", LARGE)
    before = desk.state()

    error = desk.refusal("merge", "job", clean=True)

    assert error.code == "no_space" and str(store) in error.message
    assert desk.state() == before and desk.changed("job") == ["README", "large"]
    inside = Path(f"/proc/{lab.controller_pid()}/root{store}")
    assert not list(inside.glob("*/objects/tmp_*"))

    (inside / "filler").write_bytes(bytes(2_500_000))
    lab.cli("tasks", "add", "p", "t", "--command", "head -c 2000000 /dev/urandom > large")
    (message,) = desk.fleet.inbox(types=["no_space"], wait=True, timeout=60)
    assert "disk is full" in message.text and desk.fleet.task("p.t").reason == message.text
    (inside / "filler").unlink()
    assert [task.state for task in desk.fleet.wait_for_plan("p", timeout=60)] == ["completed"]
    assert not desk.fleet.inbox()


def test_a_full_disk_at_home_leaves_the_checkout_as_it_was_whether_the_objects_fit_or_not(lab, desk):
    lab.repository()
    desk.work("job", LARGE)
    disk = lab.laptop / "disk"
    script = f"""git clone -q {lab.cwd} {disk}/work; cd {disk}/work
        {PROGRAM} --json merge job --clean; git status --porcelain; cat README; find . -name 'tmp_*'"""

    for size in ("4m", "9m"):
        argv = [*small_disk(disk, size), "sh", "-c", script]
        said, *rest = subprocess.run(argv, env=lab.env, capture_output=True, text=True).stdout.splitlines()
        assert json.loads(said)["error"]["code"] == "no_space" and rest == ["hello"]

    assert desk.changed("job") == ["README", "large"]
