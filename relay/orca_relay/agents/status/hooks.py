"""The reports in hooks' payloads. Codex follows Claude Code's form, Gemini CLI has other names for the
events, and our OpenCode plugin writes Claude Code's form with `key` and PermissionReplied added."""

from dataclasses import replace

from orca_proto.v1.agents_pb2 import SOURCE_HOOK
from orca_relay.agents import tool_calls
from orca_relay.agents.reports import (
    MESSAGE_LIMIT,
    Kind,
    Report,
    Subagent,
    conversation_id,
    fields,
    items,
    line,
    paragraphs,
    parsed,
    question,
)
from orca_relay.agents.status import gemini_chat

_KINDS = {
    "SessionStart": Kind.READY,
    "UserPromptSubmit": Kind.TURN,
    "BeforeAgent": Kind.TURN,
    "PreToolUse": Kind.TOOL,
    "BeforeTool": Kind.TOOL,
    "PostToolUse": Kind.TOOL_END,
    "PostToolUseFailure": Kind.TOOL_END,
    "AfterTool": Kind.TOOL_END,
    "PermissionRequest": Kind.ASK,
    "Notification": Kind.ASK,
    "PermissionReplied": Kind.ASK_END,
    "Stop": Kind.END,
    "AfterAgent": Kind.END,
    "StopFailure": Kind.FAILURE,
    "Interrupt": Kind.INTERRUPT,
    "SubagentStart": Kind.SUBAGENT,
    "SubagentStop": Kind.SUBAGENT_END,
}
# Enough of an argument to tell one call from another.
_KEY_LIMIT = 2000
# Gemini CLI's AfterAgent says this after an API error, and also after a turn with no text.
_NO_RESPONSE = "[no response text]"


def report(payload: bytes, at: float) -> Report | None:
    said = parsed(payload)
    event = line(said.get("hook_event_name"))
    if event not in _KINDS or (event == "Notification" and said.get("notification_type") != "ToolPermission"):
        return None
    actor = line(said.get("agent_id"), 64)
    found = Report(
        kind=_KINDS[event],
        source=SOURCE_HOOK,
        at=at,
        event=event,
        actor=actor,
        model="" if actor else line(said.get("model"), 120),
        conversation="" if actor else conversation_id(said.get("session_id")),
    )
    message = paragraphs(said.get("last_assistant_message") or said.get("prompt_response"), MESSAGE_LIMIT)
    match found.kind:
        case Kind.READY if said.get("source") == "compact":
            return replace(found, kind=Kind.DETAILS)  # comes in mid-turn
        case Kind.TURN | Kind.END | Kind.FAILURE | Kind.INTERRUPT if actor:
            return replace(found, kind=Kind.DETAILS)  # a subagent's own turn
        case Kind.TURN:
            prompt = line(said.get("prompt"))
            return replace(found, text="" if prompt.startswith("<task-notification>") else prompt)
        case Kind.TOOL | Kind.TOOL_END | Kind.ASK | Kind.ASK_END:
            return _about_tool(found, said)
        case Kind.END if message == _NO_RESPONSE:
            return replace(found, kind=Kind.UNCLEAR_END)
        case Kind.END if event == "AfterAgent":
            if reply := gemini_chat.last_reply(str(said.get("transcript_path")), at):
                return replace(
                    found, text=paragraphs(reply.text, MESSAGE_LIMIT), model=line(reply.model, 120)
                )
            return replace(found, text=message)
        case Kind.END:
            return _with_leftovers(replace(found, text=message), said)
        case Kind.FAILURE:
            return replace(found, text=line(message or said.get("error")))
        case Kind.SUBAGENT:
            return replace(found, subagents=(Subagent(actor, line(said.get("agent_type"), 40)),))
    return found


def _about_tool(found: Report, said: dict[str, object]) -> Report:
    name, given = line(said.get("tool_name"), 60), fields(said.get("tool_input"))
    if details := fields(said.get("details")):  # Gemini CLI says only which call it asks about
        subject = line(details.get("command") or details.get("fileName") or details.get("toolName"))
        return replace(found, asks="permission", subject=subject)
    if name == "exit_plan_mode":
        given = given | tool_calls.gemini_plan(said)
    questions = items(given.get("questions"))
    argument = paragraphs(
        questions[0].get("question") if questions else tool_calls.main_argument(given), _KEY_LIMIT
    )
    call = ": ".join(filter(None, [name, argument]))
    # A permission request has no id of its tool call, so the call itself has to serve.
    key = line(said.get("key")) or (call and f"{found.actor}:{call}")
    found = replace(found, tool=line(call), subject=line(argument), key=key)
    if questions:
        options = items(questions[0].get("options"))
        text = tool_calls.describe_question(questions[0].get("question"), options)
        labels = tuple(line(each.get("label")) for each in options)
        return replace(found, asks="question", text=question(text), options=labels)
    text = question(tool_calls.describe(name, given))
    return replace(found, asks="permission" if found.kind is Kind.ASK else "", text=text)


def _with_leftovers(found: Report, said: dict[str, object]) -> Report:
    """Claude Code's subagents run on after its Stop, and it then takes another turn with their results."""
    if "background_tasks" not in said:
        return found
    running = [each for each in items(said["background_tasks"]) if each.get("status") == "running"]
    agents = [each for each in running if "agent" in line(each.get("type"))]
    return replace(
        found,
        subagents=tuple(
            Subagent(
                line(each.get("id"), 64), line(each.get("agent_type"), 40), line(each.get("description"))
            )
            for each in agents
        ),
        background=tuple(
            line(each.get("command") or each.get("description") or each.get("type"))
            for each in running
            if each not in agents
        ),
    )
