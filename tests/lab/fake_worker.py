"""The stand-in agent, as a worker. It runs a prompt's lines that start with RUN, and LIMIT blocks it."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent))
import fake_agent


def tell(value):
    if isinstance(value, str):
        with open(os.environ["TOLD"], "a") as file:
            print(json.dumps([os.environ["ORCA_FLEET_JOB_NAME"], value]), file=file)


def turn(prompt):
    tell(prompt)
    fake_agent.report("working")
    fake_agent.draw("thinking")
    for command in re.findall(r"(?m)^RUN (.*)", prompt.replace("\r", "\n")):
        subprocess.run(command, shell=True, stdin=subprocess.DEVNULL)
    if "LIMIT" in prompt:
        fake_agent.report("blocked", lastAssistantMessage="You have reached your usage limit.")
    else:
        fake_agent.report("done", lastAssistantMessage="That is all.")


fake_agent.tell, fake_agent.turn = tell, turn
fake_agent.main()
