"""Claude Code, Codex, Gemini CLI and OpenCode themselves, on an SSH host, with only the model scripted."""

import hashlib
import json
from pathlib import Path

import pytest

from orca_fleet import Fleet
from tests.lab.agents import NAMES, SIGNED_IN, equip, equip_laptop
from tests.lab.waiting import eventually

pytestmark = pytest.mark.timeout(600)
SLOW = 120


def turn(fleet, job, text):
    fleet.prompt(job, text)
    return fleet.wait(job, timeout=SLOW)[0]


def add_own_hook(name, home):
    """Returns the file that the user's own hook writes."""
    marker = home / "own-hook-ran"
    hook = [{"hooks": [{"type": "command", "command": f"touch {marker}"}]}]
    if name == "opencode":
        plugin = home / ".config/opencode/plugin/own.js"
        plugin.parent.mkdir()
        plugin.write_text(
            'import fs from "node:fs";\n'
            f'const mark = async () => fs.writeFileSync("{marker}", "");\n'
            'export const Own = async () => ({"chat.message": mark});'
        )
    elif name == "codex":
        config, command = home / ".codex/config.toml", f"touch {marker}"
        reviewed = {"async": False, "command": command, "timeout": 600, "type": "command"}
        described = json.dumps({"event_name": "stop", "hooks": [reviewed]}, separators=(",", ":"))
        with config.open("a") as file:
            file.write(
                f'[[hooks.Stop]]\nhooks = [{{type = "command", command = "{command}"}}]\n'
                f'[hooks.state."{config}:stop:0:0"]\n'
                f'trusted_hash = "sha256:{hashlib.sha256(described.encode()).hexdigest()}"\n'
            )
    else:
        link, real = home / f".{name}/settings.json", home / "dotfiles.json"
        event = {"claude": "Stop", "gemini": "AfterAgent"}[name]
        real.write_text(json.dumps(json.loads(link.read_text()) | {"hooks": {event: hook}}, indent=3))
        link.unlink()
        link.symlink_to(real)
    return marker


@pytest.mark.parametrize("name", NAMES)
def test_an_agent_is_launched_answered_prompted_and_interrupted(lab, big, model, name):
    equip(big, model, name)
    own_hook = add_own_hook(name, big.home)
    settings = [big.home / path for path in SIGNED_IN[name] if "settings" in path or "opencode" in path]
    before = [(path.is_symlink(), path.read_bytes()) for path in settings]
    model.script["Fix the login bug"] = "WRITE fix.txt fixed"
    lab.repository()

    run = ["run", "--host", "big", "--agent", name, "--name", "fix", "--prompt", "Fix the login bug"]
    worktree = Path(lab.json(*run)["jobs"][0]["worktree"]["path"])
    with Fleet(lab.home) as fleet:
        (asking,) = fleet.wait("fix", until=["waiting"], timeout=SLOW)
        assert (asking.question.kind, asking.delivery) == ("permission", "started")
        assert "fix.txt" in lab.cli("show", "fix").out.partition("asks")[2]
        lab.cli("wait", "fix", status=5)
        lab.cli("answer", "fix", "allow", "--question", asking.question.id)
        done = lab.json("wait", "fix", "--until", "done")["jobs"][0]
        assert (worktree / "fix.txt").read_text() == "fixed\n"
        assert done["conversation"] and "Done." in done["last_message"]
        assert "Done." in lab.cli("prompt", "fix", "Now add a test", "--wait").out
        assert model.prompts == ["Fix the login bug", "Now add a test"]
        assert lab.git("status", "--porcelain", cwd=worktree) == "?? fix.txt"

        # A turn that ends while the controller is off.
        assert fleet.prompt("fix", "HOLD").delivery == "started"
        eventually(lambda: model.holding)
        lab.cli("controller", "stop")
        model.release()
        assert fleet.wait("fix", timeout=SLOW)[0].state == "done"

        fleet.prompt("fix", "HOLD")
        eventually(lambda: model.holding)
        stopped = fleet.interrupt("fix")
        assert (stopped.state, stopped.interrupted) == ("done", True)

        assert turn(fleet, "fix", "WRITE refused.txt no").state == "waiting"
        fleet.answer("fix", allow=False)
        assert fleet.wait("fix", timeout=SLOW)[0].state == "done"
        assert not (worktree / "refused.txt").exists()

        if name == "codex":
            # It asks only in Plan mode, and takes the key for that only once it has drawn the turn's end.
            eventually(lambda: fleet.screen("fix").title.startswith("Fix"))
            fleet.send("fix", keys=["shift-tab"])
            eventually(lambda: "Plan mode" in "".join(fleet.screen("fix").lines[-3:]))
        for reply in ("Blue", "A pale green"):
            assert turn(fleet, "fix", "ASK").question.kind == "question"
            eventually(lambda: fleet.job("fix").question.options[:2] == ["Red", "Blue"])
            fleet.answer("fix", text=reply)
            assert reply in fleet.wait("fix", timeout=SLOW)[0].last_message

        for text in (
            "!touch ran",
            "/help me",
            "--version",
            "exit",
            "1. one\n\n2. two",
            "see @READ",
            "a \x1b[201~\x03 b \\",
        ):
            assert turn(fleet, "fix", text).delivery == "started", text
            assert text.replace("\x1b", "␛").replace("\x03", "␃") in model.prompts[-1]
        assert not (worktree / "ran").exists()

        turn(fleet, "fix", "FAIL")
        eventually(lambda: "refuses" in fleet.job("fix").state_reason, lambda: fleet.job("fix"))
        assert [each.state for each in fleet.job("fix").state_history[-2:]] == ["working", "blocked"]

    assert [(path.is_symlink(), path.read_bytes()) for path in settings] == before
    assert own_hook.exists()


@pytest.mark.parametrize("name", NAMES)
def test_a_megabyte_arrives_whole_and_yolo_asks_nothing(lab, model, name):
    equip_laptop(lab, model, name)
    text = "".join(f"{number:05}{'x' * 95}\n" for number in range(10_000)) + "WRITE big.txt yes"
    (lab.laptop / "prompt").write_text(text)
    assert len(text) > 1_000_000
    run = ["run", "--agent", name, "--name", "big", "--yolo", "--env", "IS_SANDBOX=1"]
    lab.cli(*run, "--prompt-file", lab.laptop / "prompt")
    with Fleet(lab.home) as fleet:
        (job,) = fleet.wait("big", timeout=4 * SLOW)
    assert "waiting" not in [each.state for each in job.state_history]
    assert job.state == "done" and (lab.cwd / "big.txt").exists()
    assert text in model.prompts[0]


def test_a_first_prompt_that_looks_like_a_command_is_text_and_a_draft_waits_for_a_person(lab, model):
    equip_laptop(lab, model, "claude", "codex")
    for name, text in [("claude", "doctor"), ("claude", "/help me"), ("codex", "!touch ran")]:
        assert "Done." in lab.cli("run", "--agent", name, "--name", "a", "--prompt", text, "--wait").out
        assert text in model.prompts.pop() and not (lab.cwd / "ran").exists()
        lab.cli("rm", "--stop", "a")

    job = lab.json("run", "--agent", "claude", "--name", "a", "--prompt", "Think first", "--draft")["jobs"][0]
    assert job["delivery"] == "drafted" and "Think first" in lab.cli("screen", "a").out
    assert "draft" in lab.json("prompt", "a", "And then this")["jobs"][0]["delivery_reason"]
    assert model.prompts == []
    lab.cli("send", "a", "--enter")
    lab.cli("wait", "a")
    assert model.prompts == ["Think first", "And then this"]


def test_an_agent_that_is_signed_out_says_so_and_leaves_no_worktree(lab, model):
    equip_laptop(lab, model)
    lab.repository()
    for name in ("claude", "codex", "gemini"):
        (lab.laptop / list(SIGNED_IN[name])[-1]).unlink()
        error = lab.error("run", "--agent", name, "--name", "a", "--prompt", "Hello there", status=1)
        assert error["message"].startswith(f"local: `{name}` is signed out. Its last output:\n")
        assert lab.json("ps", "--all")["jobs"] == [] and not any(lab.relay_paths().worktrees.iterdir())
