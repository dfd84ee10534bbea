"""What may be sent to an agent as a prompt."""

from orca_proto.errors import Code, FleetError

# Codex refuses more than this many characters, and no model takes much more.
PROMPT_LIMIT = 1 << 20


def check_prompt(text: str, what: str = "prompt") -> str:
    try:
        size = len(text.encode())
    except UnicodeEncodeError:
        raise FleetError(Code.BAD_INPUT, f"the {what} is not UTF-8 text", "Convert it first.") from None
    if size > PROMPT_LIMIT:
        raise FleetError(
            Code.BAD_INPUT,
            f"the {what} is larger than {PROMPT_LIMIT >> 20} MiB",
            "Put the bulk in a file that the agent can read.",
        )
    if not text.strip():
        raise FleetError(Code.BAD_INPUT, f"the {what} is empty", "Give some text.")
    return text
