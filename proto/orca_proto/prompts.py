"""What may be sent to an agent as a prompt, and how one is named."""

from orca_proto import request_ids
from orca_proto.errors import Code, FleetError

# Codex refuses more than this many characters, and no model takes much more.
PROMPT_LIMIT = 1 << 20
# For one agent. More than a person writes ahead, and it bounds what a script can pile up.
MOST_QUEUED = 100


def prompt_id(*source: str) -> str:
    """From the request that brought it, so that the controller and the host know it by one id."""
    return request_ids.derive(*source)[:8]


def no_such_prompt(job: str, wanted: str) -> FleetError:
    return FleetError(
        Code.NOT_FOUND,
        f"{job} has no undelivered prompt {wanted[:40]!r}",
        f"`orca-fleet prompts {job}` lists those that it has.",
    )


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
