"""A browser stays paired: across tabs, bad links and the home screen."""

import contextlib

import pytest

from tests.lab.browser import Browser
from tests.lab.gateway import Gateway


def as_iphone(browser, *, installed):
    script = {"source": f"navigator.standalone = {str(installed).lower()}"}
    browser.driver.execute_cdp_cmd("Page.addScriptToEvaluateOnNewDocument", script)


def test_a_pairing_outlasts_other_tabs_and_links_that_cannot_work(lab, browser):
    probe = Gateway(lab)
    probe.stop()
    gateway = Gateway(lab, "--url", f"http://127.0.0.1:{probe.port}/fleet/", port=probe.port)
    driver, other = browser.driver, lab.second_controller()
    foreign = lab.json("pair", "--no-check", "--url", gateway.url, env=other)["url"]
    browser.open(gateway.url.removesuffix("/"))
    browser.sees("This browser is not paired")
    assert driver.current_url == gateway.url and browser.audit() == []
    browser.open(foreign)
    browser.sees("for another controller", "h2")
    browser.open((link := gateway.pair("viewer"))[:-3])
    browser.sees("This pairing link is damaged")
    browser.type("input", link)
    browser.sees("No jobs")

    first = driver.current_window_handle
    driver.switch_to.new_window("tab")
    browser.open(gateway.pair("operator"))
    gateway.logs("is connected as operator", times=2)
    driver.switch_to.window(first)
    browser.open(foreign)
    browser.sees("for another controller", "#toasts")
    driver.refresh()
    browser.tap("", "a.more")
    browser.sees("operator", "#scope")
    assert driver.execute_cdp_cmd("Page.getInstallabilityErrors", {}) == {"installabilityErrors": []}
    assert browser.errors() == []


@pytest.mark.extended
def test_the_home_screen_of_an_iphone_gets_the_key_once(lab, browser, tmp_path):
    """Another profile stands for the home screen, which shares no storage with the browser."""
    gateway = Gateway(lab)
    as_iphone(browser, installed=False)
    browser.open(gateway.pair("operator"))
    browser.tap("", "a.more")
    browser.tap("Put it on the home screen")
    gateway.logs("is connected", times=2)
    browser.sees("Add to Home Screen")
    installed = browser.driver.current_url
    assert browser.driver.execute_cdp_cmd("Page.getAppManifest", {})["manifest"]["startUrl"] == installed

    with contextlib.closing(Browser(tmp_path / "home")) as home:
        as_iphone(home, installed=True)
        for _ in range(2):
            home.open("about:blank")
            home.open(installed)
            home.sees("No jobs")
        assert len(lab.json("devices", "list")["devices"]) == 1
        home.forget(installed)
        home.open(installed)
        home.sees("could not be fetched")


@pytest.mark.extended
def test_a_browser_that_blocks_storage_says_so_and_does_not_use_the_link_up(lab, tmp_path):
    link = Gateway(lab).pair("viewer")
    with contextlib.closing(
        Browser(tmp_path, {"profile.default_content_setting_values.cookies": 2})
    ) as browser:
        browser.open(link)
        browser.sees("blocks the page's storage")
        assert browser.driver.current_url == link
    assert [each["state"] for each in lab.json("devices", "list")["devices"]] == ["invited"]
