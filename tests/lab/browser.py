"""Real browsers, the size of a phone: headless Chromium, which can look up no name, and WebKitGTK."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

from selenium import webdriver
from selenium.common.exceptions import ElementClickInterceptedException, StaleElementReferenceException

from tests.lab.waiting import DEADLINE, eventually

PHONE, DESKTOP = (390, 844), (1440, 860)
_AXE = Path(__file__).parents[2] / "node_modules/axe-core/axe.min.js"
_FLAGS = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--no-proxy-server"),
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)
_FIND = """
const [selector, text] = arguments;
return [...document.querySelectorAll(selector)].find(
  (each) => each.checkVisibility({ visibilityProperty: true }) && !each.disabled &&
    each.ariaDisabled !== "true" && each.innerText.replaceAll("\\u00a0", " ").includes(text));
"""
# Besides axe's own rules, nothing may make the page wider than the screen. Whatever has been scrolled half
# under a sticky part would count as a small target, so those parts do not stick meanwhile.
_AUDIT = """
const done = arguments[0], tags = ["wcag2a", "wcag2aa", "wcag21a", "wcag21aa", "wcag22aa"];
const wide = [document.documentElement, ...document.querySelectorAll(".scroll:not(.screen)")]
  .filter((each) => each.scrollWidth > each.clientWidth).map((each) => `too wide: ${each.className}`);
const told = ({ id, nodes }) => nodes.map((node) => `${id}: ${node.html} ${node.failureSummary}`);
const style = document.head.appendChild(document.createElement("style"));
style.textContent = ".file .title, .submit { position: static !important }";
axe.run({ runOnly: tags, preload: false, resultTypes: ["violations"] })
  .finally(() => style.remove())
  .then(({ violations }) => done([...wide, ...violations.flatMap(told)]));
"""


class _Browser:
    def open(self, url):
        self.driver.get(url)

    def script(self, text, *arguments):
        return self.driver.execute_script(text, *arguments)

    @property
    def address(self):
        return urlsplit(self.driver.current_url).fragment

    def text(self, selector="body"):
        return self.script("return document.querySelector(arguments[0])?.innerText", selector)

    def texts(self, selector):
        return self.script(
            "return [...document.querySelectorAll(arguments[0])].map((each) => each.textContent)", selector
        )

    def find(self, selector, text=""):
        """The first that is shown, enabled, and has the text."""
        return self.script(_FIND, selector, text)

    def sees(self, text, selector="body", seconds=DEADLINE):
        return eventually(
            lambda: self.find(selector, text), lambda: f"{text!r} in {selector}:\n{self.text()}", seconds
        )

    def lacks(self, text, selector="body"):
        eventually(
            lambda: not self.find(selector, text), lambda: f"no {text!r} in {selector}:\n{self.text()}"
        )

    def tap(self, text, selector="button"):
        def tapped():
            try:
                element = self.sees(text, selector)
                self.script("arguments[0].scrollIntoView({ block: 'center' })", element)
                element.click()
            except (StaleElementReferenceException, ElementClickInterceptedException):
                return False
            return True

        eventually(tapped, f"a tap on {text!r}")

    def type(self, selector, text):
        self.sees("", selector).send_keys(text)

    def value(self, selector):
        return self.sees("", selector).get_property("value")

    def attach(self, path):
        self.sees("", "input[type=file]").send_keys(str(path))

    def audit(self):
        """What breaks WCAG 2.2 AA, by axe."""
        if not self.script("return 'axe' in window"):
            self.script(_AXE.read_text())
        return self.driver.execute_async_script(_AUDIT)

    def close(self):
        self.driver.quit()


class Browser(_Browser):
    def __init__(self, folder, preferences=None):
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
        options.add_experimental_option("prefs", preferences or {})
        options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
        service = webdriver.ChromeService(programs[1], env={"HOME": str(folder), "PATH": os.environ["PATH"]})
        self.driver = webdriver.Chrome(options, service)
        self.resize(PHONE)

    def resize(self, size, scale=2):
        width, height = size
        metrics = {"width": width, "height": height, "deviceScaleFactor": scale, "mobile": size == PHONE}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
        self.driver.execute_cdp_cmd("Emulation.setTouchEmulationEnabled", {"enabled": size == PHONE})

    def prefer(self, scheme):
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.driver.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})

    def audit(self):
        """In both schemes of colours."""
        found = []
        for scheme in ("dark", "light"):
            self.prefer(scheme)
            found += super().audit()
        return found

    def forget(self, url):
        """Makes it a browser that has never been there."""
        self.open("about:blank")
        origin = "://".join(urlsplit(url)[:2])
        self.driver.execute_cdp_cmd("Storage.clearDataForOrigin", {"origin": origin, "storageTypes": "all"})

    def errors(self):
        """What scripts have thrown, and what the page's policy has blocked, since the last call."""
        return [each["message"] for each in self.driver.get_log("browser") if each["source"] != "network"]


class WebKit(_Browser):
    """Safari's engine, in a window of a display of its own."""

    def __init__(self, folder, scheme="light"):
        program = shutil.which("WebKitWebDriver")
        assert program, "This test needs WebKit. Debian: sudo apt-get install webkit2gtk-driver xvfb"
        argv = ["Xvfb", "-displayfd", "1", "-nolisten", "tcp", "-screen", "0", "1600x1200x24"]
        self._display = subprocess.Popen(argv, stdout=subprocess.PIPE)
        home = Path(tempfile.mkdtemp(dir=folder))
        (home / ".config/gtk-3.0").mkdir(parents=True)
        # Otherwise its toolbar is wider than a phone.
        (home / ".config/gtk-3.0/gtk.css").write_text("button, entry { padding: 0; min-width: 0; }")
        env = {
            "HOME": str(home),
            "PATH": os.environ["PATH"],
            "DISPLAY": f":{int(self._display.stdout.readline())}",
            "GTK_THEME": f"Adwaita:{scheme}",
            "DBUS_SESSION_BUS_ADDRESS": "disabled:",
            "NO_AT_BRIDGE": "1",
            "WEBKIT_DISABLE_COMPOSITING_MODE": "1",
        }
        self.driver = webdriver.WebKitGTK(
            webdriver.WebKitGTKOptions(), webdriver.WebKitGTKService(program, env=env)
        )
        self.resize(PHONE)

    def resize(self, size):
        self.driver.set_window_size(*size)
        eventually(lambda: self.script("return innerWidth") == size[0], "the window's new size")

    def close(self):
        super().close()
        with self._display:
            self._display.terminate()
