"""The last prompt before the host went down. Only the agent's own file says whether the agent has it."""

import asyncio

from orca_relay.agents.delivery.prompt_store import PromptStore
from orca_relay.agents.events import Event, Kind
from orca_relay.agents.status.agent_state import AgentState
from orca_relay.agents.structured.journal import Journal
from orca_relay.agents.transcripts.store import TranscriptStore
from orca_relay.jobs.job import Job

# An agent may trim or wrap a prompt, so only this much of its start is compared, without spaces.
_COMPARED = 200


def _squeezed(text: str) -> str:
    return "".join(text.split())


def _has_prompt(transcripts: TranscriptStore, conversation: str, text: str, since: float) -> bool:
    source, start = transcripts.find(conversation) if conversation else None, _squeezed(text)[:_COMPARED]
    events = (event for found, _ in transcripts.records(source, 0) for event in found) if source else ()
    return any(
        event.kind is Kind.TEXT
        and event.role == "user"
        and event.at >= since
        and start in _squeezed(event.text)
        for event in events
    )


def _began_last_turn(job: Job) -> Event | None:
    submitted = began = None
    for event in (event for step in Journal(job.folder).replay() for event in step.events):
        if event.kind is Kind.SUBMITTED:
            submitted = event
        elif event.kind is Kind.TURN:
            began = submitted
    return began


def in_doubt(job: Job, transcripts: TranscriptStore | None, conversation: str) -> str:
    """Blocks. The prompt of a structured session's last turn, unless the agent is seen to have kept it.

    In ACP a turn counts as begun before the agent has read the prompt, and a power cut may undo its saving.
    """
    began = _began_last_turn(job)
    if not began or (transcripts and _has_prompt(transcripts, conversation, began.text, began.at)):
        return ""
    return began.text


async def settle(job: Job, status: AgentState, transcripts: TranscriptStore, conversation: str) -> str:
    """One that did not arrive is owed again. Returns the id of one that did, and whose turn was thus cut."""
    store = PromptStore(job.folder)
    store.record_outcomes(status)
    last_state_at = max((change.at for change in status.history if change.state), default=0)
    for prompt in status.delivery.prompts:
        if prompt.entered and not prompt.arrived and store.has(prompt.id):
            text = store.text(prompt.id)
            if await asyncio.to_thread(_has_prompt, transcripts, conversation, text, last_state_at):
                return prompt.id
            await asyncio.to_thread(store.mark_owed, prompt.id)
    return ""
