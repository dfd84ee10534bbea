"""A stand-in agent with a terminal interface, for the behaviour that no real one shows on demand.

Its quirks are a JSON object in FAKE. It appends what it is told to the file `told`, a JSON value a line.
A prompt with HOLD lasts until the file `release` exists, ASK needs a permission, and EDIT runs an editor.
"""

import json
import os
import re
import select
import subprocess
import sys
import termios
import time
import tty

QUIRKS = json.loads(os.environ.get("FAKE", "{}"))
KEY = re.compile(rb"\x1b\[200~(.*?)\x1b\[201~|\x1b\[[AB]|\x1b(?!\[)|[^\x1b]", re.DOTALL)
MARK = {"glyph": "\u276f", "corner": "\u256d"}.get(QUIRKS.get("ready"), ">")
unread = b""


def out(text):
    os.write(1, text.replace("\n", "\r\n").encode())


def tell(value):
    with open("told", "a") as file:
        print(json.dumps(value), file=file)


def key(seconds=None):
    """A key as bytes, a paste as a string, or None."""
    global unread  # noqa: PLW0603
    while not (match := KEY.match(unread)):
        if not select.select([0], [], [], seconds)[0]:
            return None
        unread += os.read(0, 1 << 20) or sys.exit()
    unread = unread[match.end() :]
    return match[0] if match[1] is None else match[1].decode()


def report(state, **fields):
    if QUIRKS.get("reports", True):
        out(f"\x1b]9999;{json.dumps({'state': state, **fields})}\x07")


def draw(*lines):
    out("\x1b[H\x1b[2J" + "\n".join(lines))


def dialog(question):
    selected, options = 0, ["No, exit", "Yes"]
    while True:
        rows = [f"{'>' if at == selected else ' '} {at + 1}. {each}" for at, each in enumerate(options)]
        draw(question, "", *rows, "", "Enter to confirm")
        pressed = key()
        if pressed == b"\r":
            return tell({"chose": options[selected]})
        selected = {b"\x1b[A": 0, b"\x1b[B": 1}.get(pressed, selected)


def turn(prompt):
    tell(prompt)
    report("working", prompt=prompt[:50])
    draw("thinking")
    if "ASK" in prompt:
        dialog("May I?")
    if "EDIT" in prompt:
        with subprocess.Popen(["sh", "-c", "until [ -e release ]; do sleep 0.1; done"]):
            report("done")
            draw(f"{MARK} ")
    while "HOLD" in prompt and not os.path.exists("release"):
        if key(0.05) == b"\x1b":
            tell({"key": "escape"})
            if not QUIRKS.get("escape_closes_a_menu"):
                return
    report("done", lastAssistantMessage="Shall I go on?")


def main():
    tell({"argv": sys.argv[1:], "draft": os.environ.get("FAKE_DRAFT")})
    if "dies" in QUIRKS:
        sys.exit(QUIRKS["dies"])
    tty.setraw(0)
    ready = QUIRKS.get("ready")
    out("\x1b[?25l" + "\x1b[?1049h" * (ready in ("glyph", "corner")) + "\x1b[?2004h" * (ready != "never"))
    # It never stands still, where its signal is not quiet, so only the signal can have told.
    ticking = 0.3 if ready else None
    for _ in range(int(QUIRKS.get("slow", 0) * 10)):
        draw("loading")
        time.sleep(0.1)
    termios.tcflush(0, termios.TCIFLUSH)
    if QUIRKS.get("dialog") == "at start":
        dialog("Do you trust this folder?")
    box, pasted_at = "", 0
    while True:
        draw(
            "Shall I go on?",
            "1. this",
            "2. that",
            "",
            f"{MARK} {box[-40:].splitlines()[-1] if box else ''}\x1b[?25h",
        )
        pressed = key(ticking)
        if isinstance(pressed, str):
            box, pasted_at = box + pressed, time.monotonic()
            if QUIRKS.pop("dialog", None) == "after a paste":
                dialog("Update now?")
        elif pressed == b"\r" and (seconds := QUIRKS.pop("starts_at_first_enter", 0)):
            draw("thinking", f"{MARK} {box}")
            time.sleep(seconds)
        elif pressed == b"\r" and time.monotonic() - pasted_at >= QUIRKS.get("enter_gap", 0):
            prompt, box = box, ""
            if prompt == "bye":
                return out("\x1b[?2004l")
            turn(prompt)
        elif pressed and pressed >= b" " and pressed.isascii():
            box += pressed.decode()


if __name__ == "__main__":
    saved = termios.tcgetattr(0)
    try:
        main()
    finally:
        termios.tcsetattr(0, termios.TCSANOW, saved)
