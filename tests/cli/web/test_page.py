"""Watching and steering from the page, in Chromium at a phone's size."""

import json

import pytest
from selenium.webdriver import ActionChains

from tests.lab.browser import DESKTOP
from tests.lab.gateway import Gateway
from tests.lab.proxy import Proxy
from tests.lab.scene import report
from tests.lab.waiting import eventually

HOSTILE = "<img src=x onerror=alert(1)><b>bold</b>"
LONG_NAME = "a-name-that-is-much-too-long-for-one-line-of-a-phone-1"


def send(browser, where, text):
    browser.type(f"{where} form textarea", text)
    browser.tap("Send", f"{where} button")


def tap_twice(browser, text, selector="button"):
    """The second tap lands on whatever is under the finger once the first has had its effect."""
    spot = browser.sees(text, selector)
    ActionChains(browser.driver, duration=0).click(spot).pause(0.2).click().perform()


def test_a_phone_watches_then_steers_and_is_shut_out(lab, fakes, browser):
    fleet, gateway = fakes.fleet, Gateway(lab)
    script = 'echo "$1"; printf %s "$0"; while read -r line; do eval "$line"; done'
    fleet.run(["sh", "-c", script, report("waiting", HOSTILE), HOSTILE], name=LONG_NAME)
    fakes.run("fake", "ready = 'cursor'", prompt="ASK")
    browser.open(gateway.pair("viewer"))
    browser.sees("May I?", ".row")
    browser.sees(HOSTILE, ".row .detail")
    name = browser.sees(LONG_NAME, "strong")
    assert name.get_property("scrollWidth") <= name.get_property("clientWidth")
    browser.tap("fake", "a")
    browser.sees("Yes", ".question")
    assert not browser.find("button", "Yes") and browser.sees("2 need you", "header")

    browser.open(gateway.pair("operator"))
    browser.tap("2 need you", "header a")
    browser.sees(HOSTILE, ".row")
    assert not browser.find("button", "Allow"), "a command takes no answer"
    assert browser.audit() == []
    browser.tap("fake", "a")
    assert browser.audit() == []
    browser.tap("Yes")
    browser.sees("Answered fake")
    assert fakes.rest("fake").state == "done" and fakes.told("fake")[-1] == {"chose": "Yes"}

    send(browser, "#subject", "HOLD on")
    browser.sees("working", ".heading")
    send(browser, "#subject", "Now the tsets")
    browser.sees("Now the tsets", ".queued")
    browser.tap("Edit")
    browser.lacks("Now the tsets", ".queued")
    browser.driver.refresh()
    assert browser.value(".composer textarea") == "Now the tsets"
    browser.type(".composer textarea", "\b\b\b\bests")
    tap_twice(browser, "Send")
    browser.sees("Now the tests", ".queued")
    fakes.release("fake")
    browser.sees("Shall I go on?", ".assistant")
    eventually(lambda: fakes.told("fake")[-2:] == ["HOLD on", "Now the tests"], lambda: fakes.told("fake"))

    browser.tap("Terminal", "a")
    browser.tap("Type")
    eventually(lambda: fleet.screen("fake").columns == 80)
    fits = "const view = document.querySelector('.screen'); return view.scrollWidth <= view.clientWidth"
    browser.sees("Typing")
    eventually(lambda: browser.script(fits))
    browser.driver.back()
    browser.sees("Chat", "[aria-current]")
    eventually(lambda: fleet.screen("fake").columns == 120)
    browser.tap("", ".back")
    browser.tap(LONG_NAME, "a")
    browser.sees("<img src=x", ".screen")
    browser.tap("Type")
    browser.sees("Typing")
    assert fleet.screen(LONG_NAME).columns < 60 and not browser.find("main img")
    ActionChains(browser.driver).send_keys("seq 90000; echo $((6 * 7))-typed").perform()
    browser.tap("Enter", ".keys button")
    browser.sees("42-typed", ".screen")

    gateway.stop()
    browser.sees("The gateway cannot be reached")
    browser.sees("unverifiable", "#subject .badge")
    browser.sees("no keys are sent", ".tools")
    fleet.send(LONG_NAME, "echo $((6 * 8))-missed", enter=True)
    gateway = Gateway(lab, port=gateway.port)
    browser.sees("48-missed", ".screen")
    lab.kill(lab.controller_pid())
    gateway.logs("is connected", times=2)
    browser.sees("waiting", "#subject .badge")

    before, device = lab.json("devices", "list")["devices"]
    assert (before["state"], device["state"], device["name"]) == ("revoked", "paired", "Chrome on Linux")
    browser.script("localStorage.setItem('orca-fleet / draft start', JSON.stringify({at: Date.now()}))")
    lab.cli("devices", "revoke", "Chrome on Linux")
    browser.sees("This device has been revoked")
    assert "draft" not in browser.script("return Object.keys(localStorage).join()")
    assert LONG_NAME not in browser.driver.page_source
    assert browser.errors() == []
    gateway.stop()


def test_gates_and_questions_are_counted_and_lead_to_their_subjects(lab, planner, browser):
    fleet, gateway = planner.fleet, Gateway(lab)
    summary = "Built **it**.\n\n- one\n- the last line"
    notes = "orca-fleet worker escalate 'The <i>key</i> is old'; orca-fleet worker escalate Second"
    planner.dispatch(
        "ship",
        build=f"echo new >built; orca-fleet worker done --summary '{summary}'",
        release={"command": "true", "needs": ["build"], "gate": "Ship it?"},
        announce={"command": "true", "needs": ["release"], "gate": "Tell the world?"},
        colour=f"{notes}; orca-fleet worker done --summary \"$(orca-fleet worker ask 'Which colour?')\"",
    )
    browser.open(gateway.pair("operator"))
    browser.sees("4 need you", "header")
    browser.type("#filter", "need you gate")
    browser.lacks("Which colour?", "#rows")
    browser.tap("ship.release", "a")
    browser.sees("the last line", ".said li")
    assert browser.audit() == []
    browser.tap("Read its changes", "a")
    browser.sees("new", ".added")
    browser.driver.refresh()
    browser.sees("new", ".added")
    browser.tap("Approve", "#subject button")

    browser.resize(DESKTOP)
    browser.tap("Inbox", "a")
    browser.sees("Tell the world?", "#inbox")
    assert browser.audit() == []
    assert len(browser.texts("#inbox textarea")) == 1, "a command takes a reply only to its question"
    browser.sees("The <i>key</i> is old", "#inbox")
    tap_twice(browser, "Mark as read", "#inbox button")
    browser.lacks("is old", "#inbox")
    browser.tap("Reject", "#inbox button")
    browser.tap("Cancel", "dialog button")
    assert browser.sees("Second", "#inbox") and fleet.task("ship.announce").state == "gated"
    browser.tap("Reject", "#inbox button")
    browser.tap("Reject", "dialog button")
    browser.tap("Which colour?", "#inbox a")
    assert browser.address == "/task/ship.colour"
    send(browser, "#subject", "Teal")
    ended = {task.id: task.summary or task.state for task in fleet.wait_for_plan("ship", timeout=60)}
    assert (ended["colour"], ended["announce"]) == ("Teal", "cancelled")

    (lab.home / "agents.toml").write_text(f"[claude]\ncommand = {json.dumps(['sh', '-c', 'true'])}\n")
    fleet.remove(fleet.add_account("work", agent="claude", host="local").id, stop=True)
    browser.tap("Usage", "a")
    browser.tap("Use", "#usage .line button")
    eventually(
        lambda: [each.name for each in fleet.accounts(agent="claude").accounts if each.current] == ["work"]
    )
    gateway.stop()
    fleet.use_account("default", agent="claude", host="local")
    Gateway(lab, port=gateway.port)
    browser.sees("in use", "#usage .line:first-child")
    browser.tap("Remove", "#usage button")
    browser.tap("Remove", "dialog button")
    eventually(lambda: [each.name for each in fleet.accounts(agent="claude").accounts] == ["default"])

    browser.tap("Jobs", "nav a")
    browser.script("localStorage.setItem('orca-fleet seen', Date.now() - 8 * 3600_000)")
    browser.driver.refresh()
    browser.tap("Teal", "#report a")  # it opens on that after an absence
    assert browser.address == "/task/ship.colour" and browser.errors() == []


@pytest.mark.extended
def test_a_dead_link_says_so_keeps_the_draft_and_takes_it_once(lab, big, fakes, browser):
    fleet, gateway = fakes.fleet, Gateway(lab)
    fakes.run("fake", "ready = 'cursor'", prompt="First", host="big")
    fakes.rest("fake")
    phone = Proxy(gateway.port)
    browser.open(gateway.pair("operator", "--url", f"http://127.0.0.1:{phone.port}/"))
    browser.tap("fake", "a")
    browser.sees("Shall I go on?", ".assistant")

    phone.black_hole("down")
    send(browser, "#subject", "Only once")
    eventually(lambda: fakes.told("fake")[-1] == "Only once")
    browser.driver.back()
    browser.tap("fake", "a")
    assert not browser.find("button", "Send")
    phone.cut()
    browser.sees("It may have arrived")
    browser.driver.refresh()  # with no network, the service worker has the page
    browser.sees("The gateway cannot be reached")
    phone.restore()
    assert browser.value(".composer textarea") == "Only once"
    browser.tap("Send")
    eventually(lambda: browser.value(".composer textarea") == "")

    browser.type(".composer textarea", "Later")
    phone.cut()
    browser.sees("The gateway cannot be reached")
    browser.tap("Send")
    browser.sees("nothing was sent")
    phone.restore()
    browser.sees("done", ".heading .badge")
    browser.tap("Send")
    eventually(lambda: fakes.told("fake")[1:] == ["First", "Only once", "Later"], lambda: fakes.told("fake"))

    browser.tap("Terminal", "a")
    browser.tap("Type")
    browser.sees("Typing")
    big.link.black_hole()
    ActionChains(browser.driver).send_keys("lost").perform()
    browser.sees("keys have not arrived", ".tools")
    big.link.cut()
    browser.tap("Chat", "a")
    browser.sees("big does not answer")
    browser.sees("Shall I go on?", ".assistant")
    browser.open(browser.driver.current_url.partition("#")[0] + "#/usage")
    browser.sees("could not be asked: big")
    assert not browser.find("body", "Nothing was used") and browser.errors() == []
    phone.close()
    assert fleet.job("fake").verdict == "unverifiable"
