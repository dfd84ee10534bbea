"""What an agent needs of its host, in a sandbox."""

from dataclasses import dataclass, field
from pathlib import Path

# The variables that have the keys of the usual model services, each with that service's host.
MODEL_KEYS = {
    "ANTHROPIC_API_KEY": "api.anthropic.com",
    "OPENAI_API_KEY": "api.openai.com",
    "GEMINI_API_KEY": "generativelanguage.googleapis.com",
    "OPENROUTER_API_KEY": "openrouter.ai",
    "DEEPSEEK_API_KEY": "api.deepseek.com",
    "MISTRAL_API_KEY": "api.mistral.ai",
    "GROQ_API_KEY": "api.groq.com",
    "XAI_API_KEY": "api.x.ai",
}


@dataclass
class Needs:
    # The hosts of its service, or their URLs.
    services: list[str] = field(default_factory=list)
    # Patterns for the variables with its keys. Of those that end in _URL, the values count as services too.
    variables: list[str] = field(default_factory=list)
    # Its folders, each with patterns for its settings and its sign-in there. A file is copied, and a folder
    # is shown read-only. The same folders have to come in the same order, whatever the environment.
    files: list[tuple[Path, tuple[str, ...]]] = field(default_factory=list)
    # What it tries as it starts, does without, and cannot be told not to try. Nobody is told of that refusal.
    asks_at_start: list[str] = field(default_factory=list)
