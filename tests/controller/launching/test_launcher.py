"""What a launcher starts, pushes and is refused, through a real gateway."""

import contextlib
from pathlib import Path

import pytest

from tests.lab import forges
from tests.lab.agents import equip_for_sandbox
from tests.lab.gateway import Device, Gateway
from tests.lab.repositories import hook
from tests.lab.waiting import eventually


@pytest.fixture
def pair(lab, planner):
    """Gives a launcher that is connected. Its `start` has the stand-in run a line of shell."""
    settings = f'copy = [".env"]\nsetup = "touch set-up"\n[env]\nTOLD = "{lab.laptop}/told"\n'
    lab.commit({"orca-fleet.toml": settings, ".gitignore": ".env\nset-up\n"})
    (lab.cwd / ".env").write_text("KEY=pelican-secret\n")
    with contextlib.ExitStack() as stack:

        def pair(*flags):
            device = stack.enter_context(Device(Gateway(lab).pair("launcher", *flags)))
            (repository,) = device.enter()["repositories"]
            device.order = {
                "repository": repository["id"],
                "host": "local",
                "agent": "fake",
                "prompt": "Hello",
            }

            def start(name, line="true", **fields):
                outcome = device.result(
                    "launch", **device.order | {"name": name, "prompt": f"RUN {line}"} | fields
                )
                return planner.fleet.wait(outcome["job"]["name"], timeout=60)[0], outcome["notices"]

            device.start = start
            return device

        yield pair


def test_it_starts_only_agents_in_its_repositories_on_its_hosts_and_each_once(lab, planner, pair):
    fleet, device = planner.fleet, pair()
    lab.git("init", "--quiet", other := lab.laptop / "other")
    lab.git("commit", "--quiet", "--allow-empty", "--message", "Other", cwd=other)
    foreign = planner.run("foreign", repo=other)
    fleet.run(["cat"], name="command")
    planner.run("night", "RUN true")
    lab.cwd.rename(lab.laptop / "away")  # the checkout is not needed
    lab.cwd.mkdir()

    photo = device.upload("IMG 1.png", b"\x89PNG\n\n")
    job, _ = device.start("first", files=[photo], request_id="once")
    assert device.start("first", files=[photo], request_id="once")[0].id == job.id
    tree = Path(job.worktree.path)
    assert (tree / ".env").read_text() == "KEY=pelican-secret\n" and (tree / "set-up").exists()
    (told,) = planner.told("first")
    assert Path(told.split()[-1]).read_bytes() == b"\x89PNG\n\n"

    for changes, code, why in (
        ({"host": "big"}, "not_allowed", "may not use big"),
        ({"host": ""}, "not_allowed", "any host"),
        ({"repository": foreign.repository_id}, "not_allowed", "outside work"),
        ({"yolo": True}, "not_allowed", "only in the sandbox"),
        ({"agent": "sh"}, "not_found", "sh"),
        ({"model": "--dangerously-skip-permissions"}, "bad_input", "model"),
        ({"branch": "--upload-pack=x"}, "bad_input", "cannot name a branch"),
        ({"branch": "mian"}, "not_found", "no branch"),
        ({"issue": "7"}, "bad_input", "no forge"),
        ({"prompt": " "}, "bad_input", "nothing for the agent"),
    ):
        error = device.error("launch", **device.order | changes)
        assert (error["code"], why in error["message"]) == (code, True), error
    assert "100" in device.error("upload", name="film.mov", size=100_000_001)["message"]
    for method, fields in (
        ("stop", {}),
        ("resume", {}),
        ("propose", {}),
        ("prompt", {"text": "a", "files": [photo]}),
    ):
        assert device.error(method, job="foreign", **fields)["code"] == "not_allowed"
    assert "may not work outside" in lab.cli("controller", "logs").out

    for name in ("command", "night"):
        assert device.result("stop", job=name) == f"Stopped {name}"
    assert "only agents" in device.error("resume", job="command")["message"]
    assert device.result("resume", job="night")["job"]["verdict"] == "live"
    assert {job.name for job in fleet.jobs() if job.verdict == "live"} == {"foreign", "first", "night"}

    database = lab.home / "controller/controller.db"
    assert b"pelican-secret" in database.read_bytes()
    lab.cli("devices", "revoke", device.id)
    lab.cli("controller", "stop")
    assert b"pelican-secret" not in database.read_bytes()


def test_it_starts_from_the_remotes_newest_commit_unless_yours_builds_on_that(lab, planner, pair):
    lab.git("clone", "--quiet", "--bare", ".", origin := lab.laptop / "origin.git")
    lab.git("remote", "add", "origin", origin)
    device = pair()
    newer = forges.push_as_another(lab, origin, "main", {"theirs": "a\n"})
    topic = forges.push_as_another(lab, origin, "topic", {"topic": "a\n"}, start="main")

    assert device.result("branches", repository=device.order["repository"])["branches"] == ["main", "topic"]
    job, notices = device.start("a", "echo a >made")
    assert (job.worktree.base, notices) == (newer, [])
    assert device.start("b", branch="topic")[0].worktree.base == topic
    lab.git("pull", "--quiet", "origin", "main")
    lab.cli("merge", "a")
    assert (lab.cwd / "made").read_text() == "a\n"

    own = lab.git("rev-parse", "HEAD")
    planner.fleet.run(["true"])
    job, (notice,) = device.start("c")
    assert job.worktree.base == own and "last commits origin lacks" in notice
    origin.rename(lab.laptop / "gone.git")
    job, (notice,) = device.start("d")
    assert job.worktree.base == own and "as you last sent it" in notice
    assert "cannot be read" in device.error("launch", **device.order, branch="topic")["message"]


def test_it_takes_an_issue_to_a_pull_request_and_skips_hooks_only_when_told(lab, planner, gitea, pair):
    repo = forges.publish(lab, gitea)
    number = repo.issue("Refunds are short", "By a cent.")
    hook(lab.cwd / ".git/hooks", "pre-push", "exit 1")
    device = pair()
    elsewhere = f"{gitea.url}/team/secrets/issues/1"
    assert device.error("launch", **device.order, issue=elsewhere)["code"] == "not_allowed"

    job, _ = device.start("", "echo fixed >refund.py", issue=f"#{number}")
    assert job.name == f"issue-{number}-refunds-are" and "By a cent." in planner.told(job.name)[0]
    assert "pre-push" in device.error("propose", job=job.id)["message"]
    assert repo.pulls() == []

    for _ in range(2):
        device.result("propose", job=job.id, title="Round once", skip_hooks=True)
    (pull,) = repo.pulls()
    assert (pull["title"], pull["base"]) == ("Round once", "main") and f"Closes #{number}" in pull["body"]
    assert lab.git("diff", "--name-only", "main", pull["commit"], cwd=repo.folder) == "refund.py"
    repo.status(pull["commit"], "test", "success")
    forges.pull_request(lab, job.name, checks="passed", following=False)

    device.result("prompt", job=job.id, text=f"RUN {planner.until('go')}; echo more >>refund.py")
    eventually(lambda: planner.fleet.job(job.id).state == "working")
    assert "still working" in device.error("propose", job=job.id, skip_hooks=True)["message"]
    planner.release("go")
    planner.fleet.wait(job.id, timeout=60)
    assert "pre-push" in device.error("propose", job=job.id)["message"]
    device.result("propose", job=job.id, skip_hooks=True, follow=True)
    followed = forges.pull_request(lab, job.name, following=True, checks=lambda checks: checks != "passed")
    assert lab.git("show", f"{followed['commit']}:refund.py", cwd=repo.folder) == "fixed\nmore"


@pytest.mark.extended
def test_it_asks_before_your_commits_go_along_and_pushes_nothing_after_a_merge(lab, planner, gitea, pair):
    repo = forges.publish(lab, gitea)
    lab.commit({"mine": "not pushed\n"})
    device = pair()
    job, _ = device.start("fix", "echo fixed >refund.py")
    mine = lab.git("log", "-1", "--format=%h %s")
    assert (
        f"1 earlier commit that origin/main lacks: {mine}" in device.error("propose", job=job.id)["message"]
    )
    assert "orca/fix" not in lab.git("branch", cwd=repo.folder)
    device.result("propose", job=job.id, earlier_commits=True)
    (pull,) = repo.pulls()
    repo.status(pull["commit"], "lint", "failure")
    forges.pull_request(lab, job.name, checks="failed", failed_checks=["lint"])

    planner.fleet.prompt(job.id, "RUN echo more >>refund.py")
    planner.fleet.wait(job.id, timeout=60)
    repo.merge(pull["number"])
    assert "no longer open" in device.error("propose", job=job.id)["message"]
    assert lab.git("show", "orca/fix:refund.py", cwd=repo.folder) == "fixed"


@pytest.mark.extended
def test_a_submodule_is_fetched_at_the_commit_that_the_remotes_branch_pins(lab, planner, pair):
    lab.git("clone", "--quiet", "--bare", ".", library := lab.laptop / "library.git")
    lab.git("-c", "protocol.file.allow=always", "submodule", "add", "--quiet", library, "lib")
    before = lab.commit({})
    lab.git("clone", "--quiet", "--bare", ".", origin := lab.laptop / "origin.git")
    lab.git("remote", "add", "origin", origin)
    device = pair()
    pin = forges.push_as_another(lab, library, "main", {"new": "a\n"})
    lab.git("update-index", "--cacheinfo", f"160000,{pin},lib")
    lab.git("commit", "--quiet", "--message", "A newer library")
    lab.git("push", "--quiet", "origin", "main")
    lab.git("reset", "--quiet", "--hard", before)

    job, _ = device.start("a")

    assert Path(job.worktree.path, "lib/new").read_text() == "a\n"


def test_a_pairing_that_could_not_work_is_refused(lab, planner):
    def refusal(*flags, **options):
        return lab.error("pair", "--no-check", *flags, status=2, **options)["message"]

    assert "are for a launcher" in refusal("--host", "local")
    assert "no host 'bgi'" in refusal("--scope", "launcher", "--host", "bgi")
    assert "clone on a host" in refusal("--scope", "launcher", "--repo", "big:app")
    assert "not in a git repository" in refusal("--scope", "launcher", cwd=lab.laptop)
    lab.git("checkout", "--quiet", "--detach")
    assert "on no branch" in refusal("--scope", "launcher")
    assert lab.json("devices", "list")["devices"] == []


@pytest.mark.extended
def test_an_agent_that_never_asks_is_kept_to_its_worktree(lab, model, internet):
    equip_for_sandbox(big := lab.sshd("big"), model, internet, "claude")
    lab.add("big")
    lab.repository()
    with Device(Gateway(lab).pair("launcher")) as device:
        (repository,) = device.enter()["repositories"]
        order = {"repository": repository["id"], "host": "big", "agent": "claude", "name": "a"}
        prompt = f"RUN touch inside {big.home}/outside"
        device.result("launch", **order, prompt=prompt, sandbox=True, yolo=True)
    (job,) = lab.json("wait", "a")["jobs"]

    assert job["state"] == "done" and Path(job["worktree"]["path"], "inside").exists()
    assert not (big.home / "outside").exists()
