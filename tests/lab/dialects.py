"""The three model APIs that the agent CLIs speak, and each CLI's names for its tools.

A dialect reads a request as a list of ("user", text) and ("result", text). It writes a reply as
events: `begin`, any number of `text`, then `end` with the whole text and perhaps a tool call.
"""

import json
import shlex
import uuid

INPUT_TOKENS, OUTPUT_TOKENS = 100, 20
QUESTION = {
    "question": "Which colour?",
    "header": "Colour",
    "options": [{"label": "Red", "description": "Warm"}, {"label": "Blue", "description": "Cool"}],
}


def _new_id(prefix):
    return f"{prefix}_{uuid.uuid4().hex}"


def _blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _text(content):
    return "".join(block.get("text", "") for block in _blocks(content))


class Anthropic:
    """Claude Code and OpenCode."""

    def __init__(self, body):
        self.body = body
        self.tools = {tool["name"] for tool in body.get("tools", [])}
        self.is_side_request = not self.tools

    def history(self):
        for message in self.body["messages"]:
            for block in _blocks(message["content"]) if message["role"] == "user" else []:
                if block["type"] == "tool_result":
                    yield "result", _text(block.get("content", ""))
                elif block["type"] == "text":
                    yield "user", block["text"]

    def write(self, file, content):
        if "write" in self.tools:
            return "write", {"filePath": file, "content": content}
        return "Write", {"file_path": file, "content": content}

    def run(self, command):
        return "bash" if "bash" in self.tools else "Bash", {"command": command, "description": "Run it"}

    def ask(self):
        if "question" in self.tools:
            return "question", {"questions": [QUESTION]}
        return "AskUserQuestion", {"questions": [QUESTION | {"multiSelect": False}]}

    def error(self, status, message):
        kind = "rate_limit_error" if status == 429 else "invalid_request_error"
        return {"type": "error", "error": {"type": kind, "message": message}}

    def begin(self):
        message = {"id": _new_id("msg"), "type": "message", "role": "assistant", "model": self.body["model"]}
        usage = {"input_tokens": INPUT_TOKENS, "output_tokens": 0}
        yield {"type": "message_start", "message": message | {"content": [], "usage": usage}}
        yield {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}}

    def text(self, text):
        yield {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": text}}

    def end(self, text, call):
        yield {"type": "content_block_stop", "index": 0}
        if call:
            block = {"type": "tool_use", "id": _new_id("toolu"), "name": call[0], "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(call[1])}
            yield {"type": "content_block_start", "index": 1, "content_block": block}
            yield {"type": "content_block_delta", "index": 1, "delta": delta}
            yield {"type": "content_block_stop", "index": 1}
        stop = {"stop_reason": "tool_use" if call else "end_turn", "stop_sequence": None}
        yield {"type": "message_delta", "delta": stop, "usage": {"output_tokens": OUTPUT_TOKENS}}
        yield {"type": "message_stop"}


class OpenAI:
    """Codex."""

    def __init__(self, body):
        self.body = body
        self.is_side_request = "format" in (body.get("text") or {})
        self.id = _new_id("resp")
        self.message = {"type": "message", "id": _new_id("msg"), "role": "assistant", "content": []}

    def history(self):
        for item in self.body["input"]:
            if item.get("type", "").endswith("call_output"):
                yield "result", _text(item["output"])
            elif item.get("role") == "user":
                yield "user", _text(item["content"])

    def write(self, file, content):
        name, arguments = self.run(f"echo {shlex.quote(content.strip())} > {shlex.quote(file)}")
        if "Approval policy is currently never" in json.dumps(self.body):  # asking would be refused
            return name, arguments
        return name, arguments | {
            "sandbox_permissions": "require_escalated",
            "justification": f"Write {file}",
        }

    def run(self, command):
        return "exec_command", {"cmd": command}

    def ask(self):
        return "request_user_input", {"questions": [QUESTION | {"id": "colour"}]}

    def error(self, status, message):
        kind = "usage_limit_reached" if status == 429 else "invalid_request_error"
        return {"error": {"type": kind, "message": message}}

    def begin(self):
        yield {"type": "response.created", "response": {"id": self.id}}
        yield {"type": "response.output_item.added", "item": self.message}

    def text(self, text):
        yield {"type": "response.output_text.delta", "item_id": self.message["id"], "delta": text}

    def end(self, text, call):
        content = [{"type": "output_text", "text": text}]
        yield {"type": "response.output_item.done", "item": self.message | {"content": content}}
        if call:
            item = {"type": "function_call", "call_id": _new_id("call"), "name": call[0]}
            yield {"type": "response.output_item.done", "item": item | {"arguments": json.dumps(call[1])}}
        usage = {
            "input_tokens": INPUT_TOKENS,
            "output_tokens": OUTPUT_TOKENS,
            "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
        }
        yield {"type": "response.completed", "response": {"id": self.id, "usage": usage}}


class Gemini:
    """Gemini CLI."""

    def __init__(self, body):
        self.body = body
        self.is_side_request = not any(tool.get("functionDeclarations") for tool in body.get("tools", []))

    def history(self):
        for content in self.body["contents"]:
            for part in content["parts"] if content.get("role") == "user" else []:
                if "functionResponse" in part:
                    yield "result", json.dumps(part["functionResponse"]["response"])
                elif "--- Content from referenced files ---" in part.get("text", ""):
                    break
                elif "text" in part:
                    yield "user", part["text"]

    def write(self, file, content):
        return "write_file", {"file_path": file, "content": content}

    def run(self, command):
        return "run_shell_command", {"command": command}

    def ask(self):
        return "ask_user", {"questions": [QUESTION | {"type": "choice"}]}

    def error(self, status, message):
        kind = "RESOURCE_EXHAUSTED" if status == 429 else "INVALID_ARGUMENT"
        quota = {
            "@type": "type.googleapis.com/google.rpc.QuotaFailure",
            "violations": [{"quotaId": "PerDay"}],
        }
        details = [quota] if status == 429 else []
        return {"error": {"code": status, "status": kind, "message": message, "details": details}}

    def begin(self):
        return []

    def text(self, text):
        yield {"candidates": [{"content": {"role": "model", "parts": [{"text": text}]}}]}

    def end(self, text, call):
        part = {"functionCall": {"name": call[0], "args": call[1]}} if call else {"text": ""}
        yield {
            "candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}],
            "usageMetadata": {
                "promptTokenCount": INPUT_TOKENS,
                "candidatesTokenCount": OUTPUT_TOKENS,
                "totalTokenCount": INPUT_TOKENS + OUTPUT_TOKENS,
            },
        }


BY_PATH_ENDING = {"/messages": Anthropic, "/responses": OpenAI, ":streamGenerateContent": Gemini}
