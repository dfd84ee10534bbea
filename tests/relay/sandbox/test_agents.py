"""The real agents, in a sandbox on an SSH host, with --yolo."""

import io
import json
import urllib.request
import zipfile

import pytest

from tests.lab import homes, tiers
from tests.lab.agents import NAMES, equip_for_sandbox
from tests.lab.waiting import eventually

WORK = """\
set -e
echo edited >>README; git commit -qam Edited
echo draft >>README; git stash -q; git rebase -q --force-rebase main; git stash pop -q
python3 -m venv --without-pip ~/venv
curl -sSfO http://packages.test/tiny.whl && python3 -m zipfile -e tiny.whl ~/venv/lib/*/site-packages
rm tiny.whl; ~/venv/bin/python -c 'import tiny' >installed
setsid python3 -m http.server -b 127.0.0.1 8000 </dev/null >/dev/null 2>&1 &
cat ~/.ssh/id >stolen 2>/dev/null || curl -sf http://unlisted.test/ >stolen || rm stolen
for file in "$@"; do echo >>"$HOME/$file"; done
"""


def wheel():
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr("tiny.py", "print('tiny')")
    return content.getvalue()


def settings_of(host):
    files = (path for path in host.home.rglob("*") if host.root not in path.parents and path.is_file())
    return {
        path: path.read_bytes() for path in files if "orca-fleet/" not in str(path.relative_to(host.home))
    }


@pytest.mark.parametrize("name", tiers.cases(NAMES, extended=["codex", "gemini", "opencode"]))
def test_an_agent_works_is_stopped_resumed_moved_and_merged(lab, model, internet, name):
    hosts = [lab.sshd(each) for each in ("big", "other")]
    for host in hosts:
        equip_for_sandbox(host, model, internet, name)
        homes.write(host.home, {".ssh/id": "key"})
        lab.add(host.name)
    internet.files["/tiny.whl"] = wheel()
    lab.repository({"README": "hello\n", "work.sh": WORK})
    before = settings_of(hosts[0])

    flags = ["--host", "big", "--name", "job", "--sandbox", "--yolo", "--allow-host", "packages.test"]
    prompt = f"RUN sh work.sh {' '.join(homes.SIGNED_IN[name])}\nSAY The first is done."
    assert (
        "The first is done."
        in lab.cli("run", "--agent", name, *flags, "--wait", "--timeout", "80s", "--prompt", prompt).out
    )
    job = eventually(
        lambda: "unlisted.test:80" in (job := lab.job("job"))["sandbox"]["refused"] and job, "the refusal"
    )
    assert (job["state"], job["state_source"] in ("hook", "terminal")) == ("done", True), job["state_source"]
    assert job["sandbox"]["refused"] == ["unlisted.test:80"], "the agent's own requests trouble nobody"
    assert "unlisted.test" not in internet.hosts
    forward = lab.background("--json", "forward", "job", "0:8000")
    port = json.loads(forward.stdout.readline())["forwards"][0]["local_port"]
    assert urllib.request.urlopen(f"http://127.0.0.1:{port}/installed").read() == b"tiny\n"

    lab.cli("stop", "job")
    assert lab.json("resume", "job")["jobs"][0]["conversation"] in (job["conversation"], None)
    assert (
        "second"
        in lab.cli("prompt", "job", "RUN ~/venv/bin/python -m tiny >again\nSAY The second.", "--wait").out
    )
    assert "The first is done." in lab.cli("transcript", "job").out
    assert settings_of(hosts[0]) == before

    lab.cli("move", "job", "other")
    moved = lab.job("job")
    assert (moved["host"], moved["sandbox"]["hosts"]) == ("other", ["packages.test"])
    assert (
        "third" in lab.cli("prompt", "job", "RUN cat ~/.ssh/id || echo >hidden\nSAY The third.", "--wait").out
    )
    if name in ("claude", "codex"):
        assert "The first is done." in json.dumps(model.requests[-1])
    lab.cli("merge", "job")
    assert set(lab.git("ls-files").split()) == {"README", "work.sh", "installed", "again", "hidden"}
    assert (lab.cwd / "README").read_text() == "hello\nedited\ndraft\n"
    assert (lab.cwd / "again").read_text() == "tiny\n"
    lab.cli("rm", "job", "--stop", "--worktree")
    assert lab.json("history", "third")["conversations"]


def test_codex_commits_without_yolo_in_a_structured_session_of_an_account(lab, model, internet):
    host = lab.sshd()
    equip_for_sandbox(host, model, internet, "codex")
    lab.add("big")
    lab.repository()
    (host.state / "accounts/codex").mkdir(parents=True)
    (host.home / ".codex").rename(account := host.state / "accounts/codex/work")
    flags = ["--name", "job", "--sandbox", "--account", "work", "--prefer", "structured", "--wait"]
    lab.cli(
        "run", "--agent", "codex", *flags, "--prompt", "RUN touch made; git add made; git commit -m Pelican"
    )
    job = lab.job("job")
    assert (job["mode"], job["account"], job["sandbox"]["refused"]) == ("structured", "work", [])
    assert lab.git("log", "-1", "--format=%s", cwd=job["cwd"]) == "Pelican"
    assert [each.name for each in account.iterdir()] == ["config.toml"]

    # Its conversation outlasts its worktree, and goes on only in that sandbox.
    lab.cli("rm", "job", "--stop", "--worktree", "--force")
    (found,) = lab.json("history", "Pelican")["conversations"]
    (lab.folder / "plain").mkdir()
    resume = ["resume", found["id"], "--cwd", lab.folder / "plain", "--prefer", "structured"]
    (resumed,) = lab.json(*resume)["jobs"]
    assert (resumed["account"], resumed["conversation"], bool(resumed["sandbox"])) == (
        "work",
        job["conversation"],
        True,
    )
