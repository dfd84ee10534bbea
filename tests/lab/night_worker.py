"""A stand-in agent that speaks ACP, keeps its conversations, and can resume them.

It runs a prompt's lines that start with RUN. Told to go on, it does that for the prompt that was cut short.
Told to fix its work, it runs the FIX lines of its first prompt, and for a pull request the ROUND lines, or
that variable. Told of a conflict, it keeps both sides, unless STUBBORN is set. It appends each prompt to the
file TOLD, and there too it reports a second writer.
"""

import fcntl
import json
import os
import re
import subprocess
import sys
import time
import uuid
from pathlib import Path

TOLD = Path(os.environ["TOLD"])
# A real agent asks its model about a command that has failed, so its turn outlasts a shutdown that kills one.
MODEL_SECONDS = 5
KEEP_BOTH = "git grep -lz '^<<<<<<< ' | xargs -0 sed -i -E '/^(<{7} |={7}$|>{7} )/d'"


def say(**message):
    print(json.dumps(message), flush=True)


def append(path, value):
    with path.open("a") as file:
        print(json.dumps(value), file=file)


def take(conversation):
    try:
        fcntl.flock(os.open(conversation, os.O_RDONLY | os.O_CREAT), fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        append(TOLD, ["two writers", conversation.name])


def without_go_on(prompt):
    return (
        prompt.partition("may not have:\n\n")[2] if "in the middle of your turn" in prompt[:100] else prompt
    )


def commands(prompts):
    prompts = [each for each in map(without_go_on, prompts) if each] or [""]
    prompt = prompts[-1]
    if prompt.startswith("Your work is not finished") and "conflict" not in prompt:
        return re.findall(r"(?m)^FIX (.*)", prompts[0])
    if prompt.startswith("Your work is in the pull request"):
        return re.findall(r"(?m)^ROUND (.*)", prompts[0]) or [os.environ.get("ROUND", "true")]
    found = re.findall(r"(?m)^RUN (.*)", prompt)
    if "conflict" in prompt and not os.environ.get("STUBBORN"):
        found.insert(0, KEEP_BOTH)
    if "Resolve a merge conflict" in prompt:
        found.append("orca-fleet worker done --summary 'Kept both'")
    return found


def turn(conversation, prompt):
    append(conversation, prompt)
    append(TOLD, [os.environ["ORCA_FLEET_JOB_NAME"], prompt])
    for command in commands([json.loads(line) for line in conversation.read_text().splitlines()]):
        if subprocess.run(command, shell=True, stdin=subprocess.DEVNULL, stdout=sys.stderr).returncode:
            time.sleep(MODEL_SECONDS)
    update = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": "That is all."}}
    say(method="session/update", params={"sessionId": conversation.suffix[1:], "update": update})


def main():
    for line in sys.stdin:
        request = json.loads(line)
        method, session = request["method"], request.get("params", {}).get("sessionId") or uuid.uuid4().hex
        conversation = Path(f"{TOLD}.{session}")
        answer = {"result": {"protocolVersion": 1, "agentCapabilities": {"loadSession": True}}}
        if method == "session/load" and not conversation.exists():
            answer = {"error": {"code": -32002, "message": "There is no such session."}}
        elif method in ("session/new", "session/load"):
            take(conversation)
            answer = {"result": {"sessionId": session}}
        elif method == "session/prompt":
            turn(conversation, request["params"]["prompt"][0]["text"])
            answer = {"result": {"stopReason": "end_turn"}}
        if "id" in request:
            say(id=request["id"], **answer)


main()
