"""python -m tests.pictures [FOLDER]   Takes the pictures in docs/images. Needs pngquant."""

import contextlib
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.lab import agents, scene
from tests.lab.browser import DESKTOP, Browser
from tests.lab.gateway import Gateway
from tests.lab.lab import Lab
from tests.lab.model import ScriptedModel

_COLOURS = "1a2029 ff8580 62d084 e8bb55 6cb6ff dd9bff 62cfe3 e4e9f0 5a6675"
_NAMES = "black red green yellow blue magenta cyan white brightBlack"
_PLAN = """
name = "release"
defaults = { host = "gpu" }
task = [
    { id = "build", command = "true" },
    { id = "test", command = "true", needs = ["build"] },
    { id = "publish", command = "true", needs = ["test"], gate = "Publish 2.4.0?" },
    { id = "announce", command = "true", needs = ["publish"] },
]
"""
_REFUND = "Why are partial refunds a cent short?"
_FINDING = (
    r"SAY refund() rounds each line down before it adds them up.\n\n"
    r"I now add the lines first and round once, in billing/refund.py. The 41 billing tests pass."
)
_CODE = '''\
def refund(order, share):
    """The amount to pay back, in cents."""
    if not 0 < share <= 1:
        raise ValueError("a share is from 0 to 1")
    return {}
'''
# Replays what a terminal was sent in the page's own emulator.
_REPLAY = """
const [bytes, cols, rows, theme, done] = arguments;
import("@xterm/xterm").then(({ Terminal }) => {
  const frame = document.createElement("div");
  frame.style = "position: fixed; z-index: 99; top: 0; left: 0; padding: 10px; background: #10141a";
  frame.id = "replay";
  document.body.append(frame);
  const terminal = new Terminal({ cols, rows, theme, fontFamily: "DejaVu Sans Mono", fontSize: 15 });
  terminal.open(frame);
  terminal.write(Uint8Array.from(bytes), () => setTimeout(done, 500));
});
"""


def of_terminal(browser, terminal, path):
    theme = {name: f"#{colour}" for name, colour in zip(_NAMES.split(), _COLOURS.split(), strict=True)}
    theme |= {f"bright{name.title()}": theme[name] for name in _NAMES.split()[1:-1]}
    theme |= {"background": "#10141a", "foreground": "#e4e9f0"}
    size = terminal.look(lambda emulator: emulator.size)
    browser.driver.execute_async_script(_REPLAY, list(terminal.received), *size, theme)
    browser.sees("", "#replay").screenshot(str(path))
    browser.driver.execute_script("document.getElementById('replay').remove()")


def of_page(browser, path):
    time.sleep(1)  # nothing tells when a page has been drawn
    browser.driver.save_screenshot(str(path))


def open_panes(lab, model, gpu):
    """A dashboard with Claude Code on one host beside Codex on another."""
    agents.equip(gpu, model, "codex")
    model.script[_REFUND] = _FINDING
    lab.commit({"billing/refund.py": _CODE.format("sum(int(line.price * share) for line in order.lines)")})
    lab.cli("run", "--agent", "codex", "--name", "refunds", "--host", "gpu", "--prompt", _REFUND)
    lab.cli("wait", "refunds", "--until", "done")
    fixed = _CODE.format("round(sum(line.price * share for line in order.lines))")
    Path(lab.job("refunds")["worktree"]["path"], "billing/refund.py").write_text(fixed)
    top = lab.terminal("top", columns=200, rows=38)
    top.sees("1 gated")
    top.type("/pin-python\r\r")
    top.sees("Do you want to proceed")
    top.type("\x1c/\x15refunds\rv")
    top.sees("rounds each line down")
    top.type("\x1c/\x15\r\x1cAdd a test for it")
    top.sees("Add a test for it")
    return top


def take(lab, model, browser, folder):
    hosts = scene.stage(lab, model, "RUN uv python pin 3.13")  # a file's question has the lab's path in it
    lab.cli("wait", "pin-python", "--until", "waiting")
    (lab.laptop / "plan.toml").write_text(_PLAN)
    lab.cli("dispatch", lab.laptop / "plan.toml")
    top = open_panes(lab, model, hosts["gpu"])
    hosts["attic"].link.cut()
    gateway = Gateway(lab)
    browser.prefer("dark")
    browser.open(gateway.pair("launcher"))
    browser.sees("20s", ".unverifiable time")
    of_page(browser, folder / "phone.png")
    browser.tap("pin-python", "a")
    browser.sees("uv python pin", ".question")
    of_page(browser, folder / "phone-job.png")
    browser.tap("", ".back")
    browser.tap("refunds", "a")
    browser.tap("Changes", "a")
    browser.tap("", ".added button.number")
    browser.driver.switch_to.active_element.send_keys("Round half to even, as the ledger does")
    of_page(browser, folder / "phone-diff.png")
    browser.resize(DESKTOP, scale=1)
    of_page(browser, folder / "desktop.png")
    browser.resize((1900, 900), scale=1)
    of_terminal(browser, top, folder / "top.png")


def main():
    folder = Path(sys.argv[1] if sys.argv[1:] else "docs/images")
    folder.mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory(prefix="demo") as scratch,
        contextlib.closing(ScriptedModel()) as model,
        contextlib.closing(Lab(Path(scratch))) as lab,
        contextlib.closing(Browser(scratch)) as browser,
    ):
        take(lab, model, browser, folder)
    subprocess.run(["pngquant", "--force", "--ext", ".png", *folder.glob("*.png")], check=True)


if __name__ == "__main__":
    main()
