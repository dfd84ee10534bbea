import json

from selenium.webdriver import ActionChains

from tests.lab.browser import DESKTOP
from tests.lab.gateway import Gateway
from tests.lab.scene import report
from tests.lab.waiting import eventually

HOSTILE = "<img src=x onerror=alert(1)><b>bold</b>"


def send(browser, where, text):
    browser.sees("", f"{where} form textarea").send_keys(text)
    browser.tap("Send", f"{where} button")


def test_a_phone_watches_then_steers_and_is_shut_out(lab, fakes, dispatch_ship, browser):
    fleet, gateway = fakes.fleet, Gateway(lab)
    browser.open(gateway.url)
    browser.sees("This browser is not paired")
    browser.open(gateway.pair("viewer")[:-3])
    browser.sees("This pairing link is damaged")

    script = 'echo "$1" | tee "$1"; printf %s "$0"; while read -r line; do eval "$line"; done'
    fleet.run(
        ["sh", "-c", script, report("blocked", HOSTILE), HOSTILE.replace("/", "")], name="loud", repo=lab.cwd
    )
    fakes.run("fake", "ready = 'cursor'\naccount_variables = ['FAKE_HOME']", prompt="ASK")
    browser.open(viewer_link := gateway.pair("viewer"))
    browser.sees("May I?", ".job")
    browser.sees(HOSTILE, ".job .detail")
    assert not browser.find("button", "Yes")
    browser.tap("loud", "a")
    browser.sees("<img src=x", ".screen")
    assert not browser.find("button", "Type") and fleet.screen("loud").columns == 120
    browser.tap("Diff")
    browser.sees("<img src=x", ".diff .file")
    browser.sees("+<img src=x", ".diff .added")
    assert not browser.find("main img")
    assert browser.driver.execute_script("return document.documentElement.scrollWidth <= innerWidth")

    browser.open(gateway.pair("operator"))
    browser.tap("Yes")
    browser.sees("Answered fake")
    assert fakes.rest("fake").state == "done" and fakes.told("fake")[-1] == {"chose": "Yes"}
    browser.tap("fake", "a")
    send(browser, "#job", "Now the tests")
    browser.sees("The prompt for fake is")
    eventually(lambda: fakes.told("fake")[-1] == "Now the tests", lambda: fakes.told("fake"))
    browser.tap("Type")
    eventually(lambda: fleet.screen("fake").columns == 80)
    fits = "const view = document.querySelector('.screen'); return view.scrollWidth <= view.clientWidth"
    browser.sees("Typing")
    eventually(lambda: browser.driver.execute_script(fits))
    browser.driver.back()
    eventually(lambda: fleet.screen("fake").columns == 120)
    browser.tap("loud", "a")
    browser.sees("Watching")
    browser.tap("Type")
    browser.sees("Typing")
    assert fleet.screen("loud").columns < 60
    ActionChains(browser.driver).send_keys("seq 90000; echo $((6 * 7))-typed").perform()
    browser.tap("Enter", ".keys button")
    browser.sees("42-typed", ".screen")

    gateway.stop()
    browser.sees("The gateway cannot be reached")
    browser.sees("unverifiable", "#job .badge")
    fleet.send("loud", "echo $((6 * 8))-missed", enter=True)
    gateway = Gateway(lab, port=gateway.port)
    browser.sees("48-missed", ".screen")
    lab.kill(lab.controller_pid())
    gateway.logs("is connected", times=2)
    browser.sees("blocked", "#job .badge")

    browser.resize(DESKTOP)
    dispatch_ship()
    browser.tap("Plans")
    browser.sees("Ship it?", "#plans .job")
    browser.tap("Approve")
    browser.sees("1 of 3", ".plan")
    browser.tap("Inbox")
    browser.tap("Reject")
    browser.sees("The <i>key</i> is old", "#inbox")
    browser.tap("Mark as read")
    browser.sees("Which colour?", "#inbox li:first-child")
    send(browser, "#inbox", "Teal")
    browser.sees("Nothing is unread")
    ended = {task.id: task.summary or task.state for task in fleet.wait_for_plan("ship", timeout=60)}
    assert (ended["colour"], ended["announce"]) == ("Teal", "cancelled")

    (lab.home / "agents.toml").write_text(f"[claude]\ncommand = {json.dumps(['sh', '-c', 'true'])}\n")
    fleet.add_account("work", agent="claude", host="local")
    browser.tap("Usage")
    browser.tap("Use", "#usage .line button")
    eventually(
        lambda: [each.name for each in fleet.accounts(agent="claude").accounts if each.current] == ["work"]
    )

    browser.tap("Report")
    browser.sees("orca-fleet merge ship", "#report")
    browser.driver.execute_script("localStorage.setItem('orca-fleet seen', Date.now() - 8 * 3600_000)")
    browser.driver.refresh()
    browser.sees("Teal", "#report")  # it opens on that after an absence
    browser.sees("operator", "#scope")
    before, device = lab.json("devices", "list")["devices"][1:]
    assert (before["state"], device["state"], device["name"]) == ("revoked", "paired", "Chrome on Linux")
    lab.cli("devices", "revoke", "Chrome on Linux")
    browser.sees("This device has been revoked")
    assert "loud" not in browser.driver.page_source
    browser.forget(gateway.url)
    browser.open(viewer_link)
    browser.sees("This pairing link has been revoked")
    assert browser.errors() == []
    gateway.stop()
