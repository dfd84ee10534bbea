"""Headless Chromium, the size of a phone, which can look up no name."""

import os
import shutil
from urllib.parse import urlsplit

from selenium import webdriver
from selenium.common.exceptions import StaleElementReferenceException

from tests.lab.waiting import eventually

PHONE, DESKTOP = (390, 844), (1440, 860)
_FLAGS = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--no-proxy-server"),
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)
_FIND = """
const [selector, text] = arguments;
return [...document.querySelectorAll(selector)].find(
  (each) => each.checkVisibility() && !each.disabled &&
    each.innerText.replaceAll("\\u00a0", " ").includes(text));
"""


class Browser:
    def __init__(self, folder):
        programs = shutil.which("chromium"), shutil.which("chromedriver")
        assert all(programs), (
            "These tests need Chromium. Debian: sudo apt-get install chromium chromium-driver"
        )
        options = webdriver.ChromeOptions()
        options.binary_location = programs[0]
        for flag in (*_FLAGS, f"--user-data-dir={folder}/profile"):
            options.add_argument(flag)
        if os.geteuid() == 0:
            options.add_argument("--no-sandbox")
        options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
        service = webdriver.ChromeService(programs[1], env={"HOME": str(folder), "PATH": os.environ["PATH"]})
        self.driver = webdriver.Chrome(options, service)
        self.resize(PHONE)

    def resize(self, size, scale=2):
        width, height = size
        metrics = {"width": width, "height": height, "deviceScaleFactor": scale, "mobile": size == PHONE}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
        self.driver.execute_cdp_cmd("Emulation.setTouchEmulationEnabled", {"enabled": size == PHONE})

    def open(self, url):
        self.driver.get(url)

    def forget(self, url):
        """Makes it a browser that has never been there."""
        self.open("about:blank")
        origin = "://".join(urlsplit(url)[:2])
        self.driver.execute_cdp_cmd("Storage.clearDataForOrigin", {"origin": origin, "storageTypes": "all"})

    def text(self, selector="body"):
        return self.driver.execute_script("return document.querySelector(arguments[0])?.innerText", selector)

    def find(self, selector, text=""):
        """The first that is shown, enabled, and has the text."""
        return self.driver.execute_script(_FIND, selector, text)

    def sees(self, text, selector="body"):
        return eventually(
            lambda: self.find(selector, text), lambda: f"{text!r} in {selector}:\n{self.text()}"
        )

    def tap(self, text, selector="button"):
        def tapped():
            try:
                self.sees(text, selector).click()
            except StaleElementReferenceException:
                return False
            return True

        eventually(tapped, f"a tap on {text!r}")

    def errors(self):
        """What scripts have thrown, and what the page's policy has blocked, since the last call."""
        return [each["message"] for each in self.driver.get_log("browser") if each["source"] != "network"]

    def close(self):
        self.driver.quit()
