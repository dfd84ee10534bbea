"""A whole job from a phone with the laptop off: a server's controller, Claude Code, ntfy and a forge."""

import contextlib
import json

import pytest

from tests.controller.remote.test_use import add_server, introduce
from tests.lab import forges, images
from tests.lab.agents import equip
from tests.lab.browser import Browser, WebKit
from tests.lab.ntfy import Ntfy
from tests.lab.waiting import eventually

FILES = {
    f"app/view_{number}.py": f"def view(request):\n    return render({number})\n" for number in range(14)
}
EDIT = "sed -i s/render/respond/ app/*.py && seq 9000 >uv.lock"
SUMMARY = (
    r"Rename render\n\n| suite | result |\n|---|---|\n| unit | **41 passed** |\n\n"
    r"<img src=x onerror=alert(1)> [run me](javascript:alert(1)) ![a picture](http://127.0.0.1:9/x.png)"
)


@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    "engine", [Browser, pytest.param(WebKit, marks=pytest.mark.extended)], ids=["chromium", "webkit"]
)
def test_an_agent_is_started_answered_reviewed_and_proposed(lab, model, gitea, tmp_path, engine):
    repo, ntfy = forges.publish(lab, gitea, FILES), Ntfy(lab)
    equip(big := lab.sshd("big"), model, "claude")
    lab.add("big")
    introduce(server := add_server(lab), big)
    gitea.sign_in(server.home)
    lab.commit({"notes.md": "Not pushed\n"})
    lab.cli("controller", "use", "srv")
    lab.cli("web", "--detach", "--listen", "0")
    lab.cli("notify", "add", "--webhook", ntfy.url, "--format", "ntfy")
    link = lab.json("pair", "--scope", "launcher", "--host", "big")["url"]
    (photo := tmp_path / "photo.png").write_bytes(images.png(1, 400, 300))
    lab.kill(lab.controller_pid())
    server.link.cut()
    # Claude Code ends a prompt that has an image with a line of its own.
    model.script["[Image"] = f"RUN {EDIT}\nSAY {SUMMARY}"
    model.script["my comments"] = "RUN sed -i s/respond/reply/ app/view_0.py\nSAY Rename render"

    with contextlib.closing(engine(tmp_path)) as browser:
        browser.open(link)
        browser.tap("Start", "a")
        browser.type("textarea", "Make it look like this")
        browser.attach(photo)
        browser.sees("kB", ".files")
        browser.tap("Start claude on big")
        browser.sees("Started")
        browser.open("about:blank")

        browser.open(alert := ntfy.gets("is waiting for you")["click"])
        browser.sees(EDIT, ".question")
        assert browser.audit() == [] and len(images.images_in(json.loads(model.latest))) == 1
        browser.tap("Allow", ".question button")
        browser.sees("41 passed", ".assistant td strong")
        browser.sees("<img src=x", ".assistant")
        browser.sees(EDIT, "summary")
        assert not browser.texts("main img, .conversation a") and browser.audit() == []
        (tree,) = big.home.glob(".orca-fleet/*/worktrees/*")
        browser.open(alert)
        browser.sees("no longer open")

        browser.tap("Changes", "a")
        browser.sees("15 files", ".summary")
        assert browser.texts(".file-list .path")[-1] == "uv.lock"
        for name, text in (("view_0", "Call it reply"), ("view_9", "Fine here")):
            browser.tap(name, ".file-list button")
            browser.tap("", f"[id*={name}] .added button.number")
            browser.driver.switch_to.active_element.send_keys(text)
        assert browser.audit() == []
        browser.tap("Send 2 comments")
        browser.tap("Allow", ".question button")
        assert "app/view_9.py:2, the line:\n>     return respond(9)\nFine here" in model.prompts[-1]
        browser.tap("Since my review", "a")
        browser.sees("1 file", ".summary")
        browser.sees("reply", ".added mark")

        browser.sees("done", ".heading")
        browser.tap("Pull request", "a")
        browser.tap("Open the pull request")
        browser.sees("would also publish 1 earlier commit")
        browser.tap("Publish the earlier commits", "label")
        browser.tap("Open the pull request")
        browser.sees("no checks yet")
        (pull,) = repo.pulls()
        assert lab.git("diff", "--shortstat", "main", pull["commit"], cwd=repo.folder).startswith("16 files")
        repo.status(pull["commit"], "test", "success")
        browser.sees("checks passed", seconds=90)
        assert ntfy.gets("has passed")["click"].endswith(browser.address) and browser.audit() == []

        browser.tap("Stop")
        browser.tap("Stop", "dialog button")
        browser.tap("Resume")
        browser.sees("41 passed", ".assistant")
        browser.sees("done", ".heading")

        file = f"{tree}/app/view_9.py"
        edit = {"file_path": file, "old_string": "respond(9)", "new_string": "reply(9)"}
        model.script["Once more"] = (
            f"CALL Read {json.dumps({'file_path': file})}\nCALL Edit {json.dumps(edit)}"
        )
        browser.type("textarea", "Once more")
        browser.tap("Send")
        browser.sees("-respond(9)", ".question .removed")
        browser.sees("+reply(9)", ".question .added")
        browser.sees("Read app/view_9.py", "summary")
        eventually(lambda: "Edit: app/view_9.py" in [each["message"][:19] for each in ntfy.messages()])
        assert browser.audit() == []
        browser.tap("Deny", ".question button")
        browser.sees("Request interrupted", ".aside")
        assert browser.texts(".user")[-1] == "Once more"
    assert lab.controller_pid() is None
    server.link.restore()
    lab.cli("controller", "stop")
