"""The files in a worktree that hold an agent's lasting approvals. They are no part of a job's work."""

CLAUDE = ".claude/settings.local.json"
CODEX = ".codex/rules/orca-fleet.rules"
IGNORE_RULES = f"**/{CLAUDE}\n**/{CODEX}\n".encode()


def is_one(path: str) -> bool:
    return f"/{path}".endswith((f"/{CLAUDE}", f"/{CODEX}"))
