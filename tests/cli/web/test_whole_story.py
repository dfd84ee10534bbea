"""The whole story, with real hosts, a real terminal, a real browser and Claude Code itself."""

import contextlib
import re
from pathlib import Path

import pytest
import zxingcpp

from tests.lab import scene
from tests.lab.gateway import Gateway
from tests.lab.waiting import eventually
from tests.lab.webhook import Webhook


def scanned(screen):
    """What a camera reads from the half blocks on a dark terminal."""
    drawn = [line for line in screen.splitlines() if line and set(line) <= set("\u2588\u2580\u2584 ")]
    halves = [[cell in lit for cell in line] for line in drawn for lit in ("\u2588\u2580", "\u2588\u2584")]
    pixels = b"".join(b"".join(b"\xff" * 4 if lit else bytes(4) for lit in row) * 4 for row in halves)
    return zxingcpp.read_barcode(memoryview(pixels).cast("B", (4 * len(halves), 4 * len(halves[0])))).text


def shows(terminal, pattern):
    eventually(lambda: re.search(pattern, terminal.text()), lambda: f"{pattern} in\n{terminal.text()}")


@pytest.mark.timeout(600)
@pytest.mark.extended
def test_a_fleet_is_watched_answered_from_a_phone_and_heard_from_with_no_controller(lab, model, browser):
    hosts = scene.stage(lab, model)
    top = lab.terminal("top", columns=80, rows=24)
    top.sees("Jobs 20")
    hosts["attic"].link.cut()
    shows(top, r"\? attic +unreachable")
    shows(top, r"big +connected .* load \d")
    shows(top, r"Jobs 20.*\n>! pin-python +big +claude +waiting .*\n . triage +gpu +blocked")
    shows(top, r"\? backfill +attic +unverifiable +<?\d+[sm] +was working")
    top.sees("2 need you  15 live  2 unverifiable  3 exited  1 host away")

    gateway = Gateway(lab)
    pairing = lab.terminal("pair", "--scope", "operator", rows=40)
    assert pairing.finish() == 0
    browser.open(scanned(pairing.text()))
    browser.sees(".python-version", "#rows > :first-child")
    assert browser.driver.current_url == gateway.url
    assert re.search(r"unverifiable <?\d+[sm]", browser.sees("backfill", ".row").text)
    browser.tap("pin-python", "a")
    browser.tap("Terminal", "a")
    browser.sees("Do you want to create", ".screen")
    browser.tap("Allow", "#subject button")
    browser.sees("done", "#subject .badge")
    assert Path(lab.job("pin-python")["worktree"]["path"], ".python-version").read_text() == "3.13\n"
    browser.tap("Changes", "a")
    browser.sees("3.13", ".added")
    browser.tap("Chat", "a")
    browser.sees("Done.", ".assistant")
    browser.tap("", ".back")
    browser.sees("1 host away", "#tally")
    browser.tap("Usage", "a")
    browser.sees("claude", "#usage tbody")
    browser.sees("attic", ".warning")
    browser.sees("tokens is unknown", ".warning")
    assert browser.errors() == []

    top.type("/pin-python\r")
    shows(top, r"1 of 20.*\n>. pin-python .* done")
    top.type("z2")
    top.sees("+3.13")
    top.type("3")
    shows(top, rf"user\s+{scene.PIN}")
    top.type("q")
    assert top.finish() == 0 and top.settings_kept
    gateway.stop()  # like the dashboard, it would start another controller

    with contextlib.closing(Webhook()) as webhook:
        lab.cli("notify", "add", "--host", "big", "--webhook", webhook.url, "--on", "done")
        lab.kill(lab.controller_pid())
        model.release()
        assert webhook.gets("docs", "done")["host"] == "big"
    assert lab.controller_pid() is None
