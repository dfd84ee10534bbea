"""What to tell a person whose agent cannot read its login from a locked macOS Keychain."""

_WAYS_OUT = {
    "claude": "Run `orca-fleet shell {host} -- claude auth login` once, and it keeps that login in a file. "
    "Or export CLAUDE_CODE_OAUTH_TOKEN, from `claude setup-token`, in the login shell there.",
    "codex": 'Set `cli_auth_credentials_store = "file"` in its config.toml, '
    "and run `orca-fleet shell {host} -- codex login --device-auth`.",
    "gemini": "Put GEMINI_API_KEY in ~/.gemini/.env there.",
}


def keychain_hint(agent: str, host: str) -> str:
    way_out = _WAYS_OUT.get(agent, "Give it its key in a file or a variable.").format(host=host)
    return f"macOS keeps it locked for SSH logins. {way_out}"
