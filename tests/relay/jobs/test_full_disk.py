"""A full disk costs output, and nothing else."""

import contextlib
import json

from orca_fleet import Fleet, Gap
from tests.lab import fakes
from tests.lab.sshd import with_mounts
from tests.lab.waiting import eventually, is_running


def small_host(lab, size):
    root = lab.folder / "big/home/.orca-fleet"
    root.mkdir(parents=True)
    return lab.sshd("big", prefix=with_mounts(("-t", "tmpfs", "-o", f"size={size}", "none", root)))


def fill(path):
    with contextlib.suppress(OSError), path.open("wb", buffering=0) as file:
        while True:
            file.write(bytes(1 << 20))


def test_a_job_keeps_running_and_keeps_its_exit_code_and_the_gap_is_marked(lab):
    big = small_host(lab, "200m")
    lab.add("big")
    steps = "; ".join(
        f"until [ -e {step} ]; do sleep 0.05; done; seq 20000; touch {step}.done" for step in "abc"
    )
    lab.run("writer", f"{steps}; exit 4", "--no-tty")
    idle = lab.run("idle", "sleep 1000")
    filler = big.inside(big.root) / "filler"
    each = b"".join(b"%d\n" % number for number in range(1, 20001))

    for step, is_full in zip("abc", (True, False, True), strict=True):
        fill(filler) if is_full else filler.unlink()
        (big.home / step).touch()
        eventually((big.home / f"{step}.done").exists)
        eventually(lambda: sum(map(size_of, pieces(lab))) == len(each) * ("abc".index(step) + 1))  # noqa: B023

    assert lab.becomes("writer", "exited")["exit_code"] == 4
    logs = lab.cli("logs", "writer")
    assert logs.stdout.startswith(each) and len(logs.stdout) < 2 * len(each)
    assert logs.err.count("No space left on device") == 2
    assert lab.error("run", "--host", "big", "--", "true", status=1)["code"] == "no_space"
    lab.cli("stop", "idle")
    lab.cli("rm", "idle", "writer")
    assert not is_running(idle["pid"]) and lab.json("ps")["jobs"] == []


def pieces(lab):
    with Fleet(lab.home) as fleet:
        return list(fleet.logs("writer"))


def size_of(piece):
    return piece.missing if isinstance(piece, Gap) else len(piece)


def test_an_install_that_does_not_fit_says_so_and_leaves_nothing(lab):
    big = small_host(lab, "20m")

    error = lab.error("hosts", "add", "big", "--ssh-config", lab.ssh_config, status=1)

    assert error["code"] == "no_space" and "--dir" in error["hint"]
    assert list(big.inside(big.root).iterdir()) == []
    lab.add("big", "--dir", "~/roomy place")
    assert lab.cli("run", "--wait", "--", "echo", "fits").out == "fits\n"


def test_an_agent_whose_first_output_was_lost_still_gets_its_prompt(lab):
    big = small_host(lab, "200m")
    lab.add("big")
    late = f"until [ -e go ]; do sleep 0.05; done; exec python3 -IS {fakes.PROGRAM}"
    (lab.home / "agents.toml").write_text(
        f"[late]\ncommand = {json.dumps(['sh', '-c', late])}\nprocess = ['python3']\nready = 'cursor'\n"
    )
    lab.cli("run", "--agent", "late", "--name", "late", "--cwd", "~", "--env", 'FAKE={"ready": "cursor"}')

    fill(filler := big.inside(big.root) / "filler")
    (big.home / "go").touch()
    eventually(lambda: "gap" in lab.cli("logs", "late").err, "the loss")
    filler.unlink()

    assert lab.json("prompt", "late", "Hello")["jobs"][0]["delivery"] in ("submitted", "started")
    eventually(lambda: '"Hello"' in (big.home / "told").read_text())
