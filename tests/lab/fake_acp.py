"""A stand-in that speaks ACP, for the behaviour that no real agent shows on demand.

FAKE names its quirk. Without --acp it only prints, as an agent in a terminal. It adds each start to `starts`.
"""

import json
import os
import sys
import time

QUIRK = os.environ.get("FAKE", "")
SESSION = os.environ.get("FAKE_SESSION", "one")


def say(**message):
    print(json.dumps(message), flush=True)


def chunk(text):
    update = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": text}}
    say(method="session/update", params={"sessionId": SESSION, "update": update})


def turn(text):
    if text == "STRANGE":
        print('{"half": \n[1, 2]\n\x1b[31mA warning', flush=True)
        say(method="session/update", params={"sessionId": "one", "update": {"sessionUpdate": "hologram"}})
        say(method="future/request", id=7)
        chunk(f"\ud800 refused with {json.loads(input())['error']['code']}. ")
        print('{"method": "session/update", "params": {"sessionId": "one", "update": ', end="", flush=True)
        print("In between", file=sys.stderr, flush=True)
        print('{"sessionUpdate": "agent_message_chunk", "content": {"text": "Whole. "}}}}', flush=True)
    elif text == "DIE":
        chunk("I was about to")
        print("Out of memory", end="", file=sys.stderr, flush=True)
        os._exit(9)
    elif text == "FLOOD":
        while not os.path.exists("go"):
            time.sleep(0.05)
        for number in range(300):
            chunk(f"{number:04}{'.' * 1000}\n")
    elif text == "LIMIT":
        return {"error": {"code": 429, "message": "Try again in 1 second."}}
    chunk(f"Got {len(text)}: {text[:30]}")
    return {"result": {"stopReason": "end_turn"}}


def main():
    with open("starts", "a") as file:
        print(sys.argv[1:], file=file)
    if "--acp" not in sys.argv:
        print('\x1b]9999;{"state": "done"}\x07', flush=True)
    elif QUIRK == "old":
        sys.exit("unknown option --acp")
    elif QUIRK == "crashes":
        os.abort()
    for line in sys.stdin:
        request = json.loads(line)
        answer = {"result": {"protocolVersion": 2 if QUIRK == "later" else 1, "sessionId": SESSION}}
        answer["result"]["agentCapabilities"] = {"loadSession": True}
        if request["method"] == "session/prompt":
            answer = turn(request["params"]["prompt"][0]["text"])
        elif request["method"] == "session/load" and QUIRK == "forgets":
            answer = {"result": {"sessionId": "another"}}
        elif request["method"] == "session/load":
            answer = {"result": {}}
        if QUIRK != "silent":
            say(id=request["id"], **answer)


main()
