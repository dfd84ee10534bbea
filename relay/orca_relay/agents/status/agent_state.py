"""All that the relay keeps about one job's agent. It is stored as MessagePack, by these field names."""

from typing import Any

import msgspec

from orca_proto.agent import NO_ADAPTER, Agent
from orca_proto.prompts import MOST_QUEUED
from orca_proto.questions import headline
from orca_proto.v1 import agents_pb2 as wire
from orca_relay.agents.reports import Subagent
from orca_relay.agents.shown_text import line

HISTORY = 20
_ASKING = {
    "permission": "it asks for a permission",
    "question": "it asks",
    "dialog": "it shows a dialog",
    "screen": "it shows a screen that we do not know",
}
EXITED_FIRST = "the agent exited first"


class Ask(msgspec.Struct, kw_only=True):
    """Something that waits for a person."""

    id: str
    source: int
    kind: str
    text: str
    options: list[str] = []
    key: str = ""
    actor: str = ""
    # The main argument of the tool call, by which its dialog is told from another call's.
    subject: str = ""
    # The dialog that it has been seen as.
    seen_as: str = ""
    # A key has gone to that dialog, which may therefore have been answered.
    touched: bool = False
    # A key or the mouse may have moved the selection.
    moved: bool = False
    # No answer would let the agent go on, as at a usage limit.
    blocks: bool = False

    @property
    def reason(self) -> str:
        return f"{_ASKING[self.kind]}: {line(headline(self.kind, self.text))}".removesuffix(": ")


class Prompt(msgspec.Struct, kw_only=True):
    generation: int
    # What its text is stored under, and the start of that text.
    id: str = ""
    text: str = ""
    stage: int = wire.STAGE_QUEUED
    reason: str = ""
    draft: bool = False
    # Each is set before the step that it names. The holder drops a step that a restarted relay repeats.
    pasted: bool = False
    entered: bool = False
    # We have done all that we will for it.
    closed: bool = False
    # The agent exited before it was sent, so a resume delivers it.
    owed: bool = False
    failed_at: float = 0.0

    def __post_init__(self) -> None:
        self.id = self.id or str(self.generation)

    @property
    def arrived(self) -> bool:
        """Of a closed one. With an agent that reports no turns, `submitted` is as far as any comes."""
        if self.stage == wire.STAGE_SUBMITTED:
            return not self.reason
        return self.stage in (wire.STAGE_STARTED, wire.STAGE_DRAFTED)


class Change(msgspec.Struct, array_like=True):
    state: int
    at: float
    source: int
    reason: str


class AgentState(msgspec.Struct, kw_only=True):
    # None for a plain command.
    agent: Agent | None = None
    token_hash: str = ""
    # Its process, where that is not the job's own.
    guest: tuple[str, str, str, int, int] | None = None
    gone: bool = False
    # It speaks a protocol, and this row is only a copy of what its journal adds up to.
    structured: bool = False

    # The last item is the state.
    history: list[Change] = []
    # The state, were nothing being asked, with its source and reason.
    turn: Change = msgspec.field(default_factory=lambda: Change(wire.STATE_NONE, 0, wire.SOURCE_NONE, ""))
    turns: int = 0
    asks: list[Ask] = []
    interrupted: bool = False
    prompt: str = ""
    model: str = ""
    tool: str = ""
    last_message: str = ""
    conversation: str = ""
    # The conversation that it was told to resume, which stands in until it has named its own.
    expected: str = ""
    # It was started with earlier turns, of that conversation or of one to branch from.
    resumed: bool = False
    # An agent exited with the conversation's last turn unfinished, and no turn has begun since.
    cut: bool = False
    # Its last turn ran into a usage limit, which ends then if it said so.
    limited: bool = False
    resets_at: float = 0.0
    resets_by_host_clock: bool = False
    subagents: list[Subagent] = []
    background: list[str] = []

    prompts: list[Prompt] = []
    # Those that failed and have left that list, for a controller that has yet to hear of them.
    failed_prompts: list[Prompt] = []
    outdated: bool = msgspec.field(default=False, name="overtaken")
    unconfirmed: bool = False
    # A person has typed something that they have not sent; see keyboard.py.
    typed: int = 0

    # The sources that have spoken.
    heard: set[int] = set()
    # The last word in OSC 7501.
    program_state: str = ""
    # What the tool in use would ask, for a source that says only that something is asked.
    likely_ask: Ask | None = None
    # It was reported, no dialog came, and it was dropped. It is the question if one comes after all.
    unshown: Ask | None = None
    # The calls before that one which have not ended, for an agent that makes several at once.
    open_calls: list[Ask] = []
    # The dialog at the last look.
    shown: str = ""
    # Keys of the last few tool calls that ended, for a request that comes after its own answer.
    settled: list[str] = []
    # Why the turn might end without a report: "interrupt", "unclear" or "subagents". Or "reported": the hook
    # `end_event` has told of its end, and the user's own hooks may yet send the agent back to work.
    may_end: str = ""
    end_event: str = ""
    # The caller's arguments, as lines, while one of them may yet begin a turn; and the one that did.
    arguments: list[str] = []
    prompt_argument: str = ""
    # How often we have tried to decline the offer that is on its screen.
    declined: int = 0
    saw_composer: bool = False
    asked: int = 0
    # How far the output has been read, and the spooled hooks that are in this row but may still exist.
    offset: int = 0
    applied: list[str] = []

    @property
    def state(self) -> int:
        return self.history[-1].state if self.history else wire.STATE_NONE

    @property
    def hooked(self) -> bool:
        return self.agent is not None and self.agent.hooks != NO_ADAPTER

    @property
    def has_arguments(self) -> bool:
        return any(not each.startswith("-") or "=" in each for each in self.arguments)

    @property
    def knows_input_box(self) -> bool:
        """Its screen can show whether it would take input."""
        return self.agent is not None and bool(self.agent.screen.composer and self.agent.screen.busy)

    @property
    def open_prompts(self) -> list[Prompt]:
        return [prompt for prompt in self.prompts if not prompt.closed]

    @property
    def earlier_failures(self) -> list[Prompt]:
        failed = [prompt for prompt in self.prompts[:-1] if prompt.stage == wire.STAGE_FAILED]
        return [*self.failed_prompts, *failed][-MOST_QUEUED:]

    def add_prompt(self, prompt: Prompt) -> None:
        """Closed ones leave the list."""
        self.prompts = [*self.prompts, prompt]
        self.failed_prompts = [msgspec.structs.replace(each, text="") for each in self.earlier_failures]
        self.prompts = self.open_prompts

    @property
    def owes_turn(self) -> bool:
        return any(not prompt.draft and prompt.stage != wire.STAGE_STARTED for prompt in self.open_prompts)


def _on_wire(struct: msgspec.Struct, *names: str) -> dict[str, Any]:
    return {name: getattr(struct, name) for name in names or struct.__struct_fields__}


def to_wire(status: AgentState) -> wire.Status:
    message = wire.Status(
        **_on_wire(status, "prompt", "model", "tool", "last_message", "background"),
        conversation=status.conversation or status.expected,
        interrupted=status.interrupted or (status.cut and status.state == wire.STATE_DONE),
        unconfirmed=status.unconfirmed,
        outdated=status.outdated or (status.state == wire.STATE_DONE and status.owes_turn),
        subagents=[wire.Subagent(**_on_wire(each)) for each in status.subagents],
        history=[wire.StateChange(**_on_wire(each)) for each in status.history],
    )
    for now in status.history[-1:]:
        # The history keeps each reason as it first stood.
        cause = status.turn if status.turn.state == now.state and not status.asks else now
        message.MergeFrom(wire.Status(since=now.at, **_on_wire(cause, "state", "source", "reason")))
    if status.limited and status.state == wire.STATE_BLOCKED:
        message.limited, message.resets_at = True, status.resets_at
        message.resets_by_host_clock = status.resets_by_host_clock
    for ask in status.asks[:1]:
        message.reason = ask.reason
        message.question.CopyFrom(wire.Question(**_on_wire(ask, "id", "kind", "text", "options")))
    for prompt in status.prompts[-1:]:
        message.delivery.CopyFrom(
            wire.Delivery(**_on_wire(prompt, "generation", "id", "text", "stage", "reason", "failed_at"))
        )
    for prompt in status.earlier_failures:
        message.earlier_failures.add(**_on_wire(prompt, "generation", "id", "stage", "reason", "failed_at"))
    return message
