"""An agent is called signed out only where that is known."""

import asyncio
import json
import sys

from orca_controller.admin import doctor
from orca_proto.agent import build
from orca_proto.v1.agent_calls_pb2 import AgentEntry, AgentListing
from orca_proto.v1.agents_pb2 import AgentRows
from orca_relay.agents import registry
from orca_relay.agents.accounts import keychain_hint, sign_in
from orca_relay.agents.adapters.base import SignIn
from tests.lab.agents import equip_laptop

GEMINI = registry.resolve("gemini", AgentRows())


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    return path


def test_the_doctor_agrees_with_claude_and_codex_wherever_their_keys_are(lab, model):
    equip_laptop(lab, model, "claude", "codex")
    settings, config = lab.laptop / ".claude/settings.json", lab.laptop / ".codex/config.toml"

    def said():
        checks = lab.json("hosts", "doctor", "local", status=None)["checks"]
        return next(check["detail"] for check in checks if check["name"] == "agents")

    assert said() == "claude (signed in), codex (signed in)"

    write(settings, {"apiKeyHelper": "echo key"})
    write(config, config.read_text().replace("experimental_bearer_token = ", 'env_key = "OWN_KEY" # '))
    assert said() == "claude (signed in), codex"

    write(lab.relay_paths().state / "accounts/claude/.current", "empty")
    (lab.relay_paths().state / "accounts/claude/empty").mkdir()
    config.unlink()
    assert said() == "claude (signed out), codex (signed out)"


def test_gemini_is_signed_out_only_with_no_key_and_no_way_chosen(tmp_path):
    def found(**env):
        return asyncio.run(sign_in(GEMINI, "gemini", {"HOME": str(tmp_path), **env}))

    assert found() is SignIn.OUT
    write(
        tmp_path / ".gemini/settings.json", '// mine\n{"security": {"auth": {"selectedType": "vertex-ai"}}}'
    )
    assert found() is SignIn.UNKNOWN
    write(tmp_path / ".gemini/.env", 'export GEMINI_API_KEY="key"\n')
    write(tmp_path / ".gemini/oauth_creds.json", {})
    assert found() is SignIn.IN and found(GEMINI_CLI_HOME=str(tmp_path / "other")) is SignIn.OUT
    write(tmp_path / "other/.env", "GEMINI_API_KEY=key\n")
    assert found(GEMINI_CLI_HOME=str(tmp_path / "other")) is SignIn.IN


def test_an_agent_that_gives_no_answer_is_not_called_signed_out(tmp_path):
    for name in ("claude", "codex", "opencode"):
        agent = registry.resolve(name, AgentRows())
        assert asyncio.run(sign_in(agent, "/bin/false", {"HOME": str(tmp_path)})) is SignIn.UNKNOWN
    own = build("own", {"credentials": ["OWN_KEY"]})
    assert asyncio.run(sign_in(own, "/bin/false", {"HOME": str(tmp_path)})) is SignIn.OUT


def test_a_locked_keychain_is_named_with_the_way_out(tmp_path, monkeypatch):
    """With stand-ins. Over SSH, `security` exits with 36 and Claude Code finds no login."""
    claude = write(tmp_path / "claude", """#!/bin/sh\necho '{"loggedIn": false}'; exit 1\n""")
    security = write(tmp_path / "security", "#!/bin/sh\nexit $STATUS\n")
    for program in (claude, security):
        program.chmod(0o755)

    async def found(status):
        env = {"HOME": str(tmp_path), "PATH": str(tmp_path), "STATUS": status}
        with monkeypatch.context() as mac:
            mac.setattr(sys, "platform", "darwin")
            return await sign_in(registry.resolve("claude", AgentRows()), str(claude), env)

    assert [asyncio.run(found(status)) for status in ("0", "36")] == [SignIn.OUT, SignIn.KEYCHAIN_LOCKED]

    entry = AgentEntry(id="claude", installed={"mac": "claude"}, keychain_locked={"mac": True})
    entry.keychain_hint = keychain_hint(registry.resolve("claude", AgentRows()), "NAME")
    check = doctor.judge_agents(AgentListing(agents=[entry]), "mac")
    assert "Keychain is locked" in check.detail and "signed out" not in check.detail
    assert "-- claude auth login" in check.fix and "CLAUDE_CODE_OAUTH_TOKEN" in check.fix
