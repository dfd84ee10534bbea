"""What the model of each real agent is sent when a prompt has files, or a file is dropped on its terminal."""

import json

import pytest

from orca_relay.paths import RelayPaths
from tests.lab.agents import NAMES, equip, equip_for_sandbox, equip_laptop
from tests.lab.images import SCREENSHOT, images_in, png
from tests.lab.tiers import cases
from tests.lab.waiting import eventually

pytestmark = pytest.mark.timeout(600)
READ = {
    "claude": 'CALL Read {"file_path": "PATH"}',
    "codex": "RUN cat 'PATH'",
    "gemini": 'CALL read_file {"file_path": "PATH"}',
    "opencode": 'CALL read {"filePath": "PATH"}',
}
WAYS = [f"{name}-{mode}" for name in NAMES for mode in ("terminal", "structured")]


def write(lab, name, content):
    path = lab.laptop / "Desktop" / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def follow_hint(lab, model, way, folder, *names):
    """In a terminal, Gemini CLI sends only the path of an image, with our hint to read it."""
    if way == "gemini-terminal":
        paths = [path for name in names for path in folder.glob(f"*/*/{name}")]
        assert all(
            f"read {path} with read_file" in json.dumps(model.requests, ensure_ascii=False) for path in paths
        )
        lab.cli(
            "prompt", "a", "\n".join(READ["gemini"].replace("PATH", str(path)) for path in paths), "--wait"
        )


def never_asked(lab, name):
    job = lab.job(name)
    return job["state"] == "done" and "waiting" not in [each["state"] for each in job["state_history"]]


@pytest.mark.parametrize("way", cases(WAYS, extended=set(WAYS) - {"claude-terminal"}))
def test_images_arrive_as_images_and_another_file_is_read_without_asking(lab, model, way):
    name, mode = way.split("-")
    equip_laptop(lab, model, name)
    lab.repository()
    first = write(lab, SCREENSHOT, png(1, 320, 320))
    run = ["run", "--agent", name, "--prefer", mode, "--name", "a", "--wait"]
    lab.cli(*run, "--file", first, "What is this?")
    assert lab.job("a")["mode"] == mode
    follow_hint(lab, model, way, lab.relay_paths().attachments, "*PM.png")
    assert images_in(model.requests)[-1:] == [first.read_bytes()]

    twins = [write(lab, f'{folder}/it\'s "größer".png', png(folder)) for folder in "ab"]
    notes = write(lab, "設計 notes.txt", b"the word is quince\n")
    long = "Compare these.\n" + "A line of a long prompt.\n" * 50
    lab.cli("prompt", "a", long, "--wait", *(f"--file={path}" for path in (*twins, notes)))
    follow_hint(lab, model, way, lab.relay_paths().attachments, "it-s-größer.png")
    assert {png("a"), png("b")} <= set(images_in(model.requests))
    (there,) = lab.relay_paths().attachments.glob("*/*/設計-notes.txt")
    said = json.dumps(model.requests, ensure_ascii=False)
    assert "quince" in said or str(there) in said

    there.write_text("the word is medlar\n")
    lab.cli("prompt", "a", READ[name].replace("PATH", str(there)), "--wait")
    assert "medlar" in json.dumps(model.requests)
    assert never_asked(lab, "a")
    assert lab.cli("diff", "a").out == ""


@pytest.mark.extended
@pytest.mark.parametrize("way", WAYS)
def test_a_screenshot_of_megabytes_reaches_a_host_with_a_space_in_its_folder(lab, model, way):
    name, mode = way.split("-")
    host = lab.sshd()
    equip(host, model, name)
    lab.add("big", "--dir", host.home / "my fleet")
    lab.repository()
    shot = write(lab, SCREENSHOT, png(1, 1600, 1000))
    lab.cli("run", "--agent", name, "--prefer", mode, "--name", "a", "--wait", "--file", shot, "Look")
    follow_hint(lab, model, way, RelayPaths(host.home / "my fleet").attachments, "*.png")
    # Agents scale it down, or compress it again.
    assert len(max(images_in(model.requests), key=len, default=b"")) > 100_000
    assert never_asked(lab, "a")


@pytest.mark.extended
@pytest.mark.parametrize("name", NAMES)
def test_in_a_sandbox_files_can_be_dropped_and_last_through_a_resume(lab, model, internet, name):
    host = lab.sshd()
    equip_for_sandbox(host, model, internet, name)
    lab.add("big")
    lab.repository()
    run = ["run", "--agent", name, "--name", "a", "--sandbox", "--wait"]
    lab.cli(*run, "--file", write(lab, "one.png", png(1)), "Look")
    way, folder = f"{name}-terminal", lab.relay_paths(host).attachments
    follow_hint(lab, model, way, folder, "one.png")
    assert png(1) in images_in(model.requests)

    terminal = lab.terminal("attach", "a", columns=120, rows=100)
    terminal.sees("Done.")
    dropped = str(write(lab, SCREENSHOT, png(2))).replace(" ", "\\ ")
    terminal.type(f"\x1b[200~{dropped} \x1b[201~and this\r")
    eventually(lambda: "and this" in model.latest and lab.job("a")["state"] == "done", terminal.text)
    follow_hint(lab, model, way, folder, "*PM.png")
    assert png(2) in images_in(model.requests)

    lab.cli("stop", "a")
    lab.cli("resume", "a")
    lab.cli("prompt", "a", "And this", "--file", write(lab, "three.png", png(3)), "--wait")
    follow_hint(lab, model, way, folder, "three.png")
    assert png(3) in images_in(model.requests)
    assert len(list(folder.glob("*/*/*.png"))) == 3
