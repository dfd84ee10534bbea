"""The page over a phone's link: how soon it shows the jobs, and the first file of a large diff."""

import contextlib
import shutil
import sysconfig
import tempfile
import time
from pathlib import Path

from benchmarks.rows import row
from orca_fleet import Fleet
from tests.lab.browser import Browser
from tests.lab.gateway import Gateway
from tests.lab.proxy import Proxy

_ROUND_TRIP, _BITS = 0.15, 4_000_000
# Notes the time of the first frame that has a job, and of the first that has a diff's line.
_WATCH = """
window.seen = (selector) => new Promise((resolve) => {
  const observer = new MutationObserver(() => {
    if (!document.querySelector(selector)) return;
    observer.disconnect();
    requestAnimationFrame(() => setTimeout(() => resolve(performance.now())));
  });
  observer.observe(document, { childList: true, subtree: true });
});
window.jobsSeen = seen("#rows li");
"""
_OPEN_DIFF = """
const [address, done] = arguments, began = performance.now();
seen(".file .code").then((now) => done(now - began));
location.hash = address;
"""


def _start_change(lab, fleet, name, count):
    """A job that has changed two places in each of so many files."""
    edit = f"git ls-files | head -{count} | xargs sed -i -e '3s/^/# {name} /' -e '$s/$/ # {name}/'"
    job = fleet.run(["sh", "-c", edit], name=name, host="direct", repo=lab.cwd)
    fleet.wait(name)
    return job


def _fill_repository(lab, count):
    """With modules of Python's own library, so that the files are as long as real ones."""
    library = Path(sysconfig.get_path("stdlib"))
    modules = (each for each in sorted(library.rglob("*.py")) if each.stat().st_size > 2000)
    for _, path in zip(range(count), modules, strict=False):
        (lab.cwd / path.relative_to(library)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, lab.cwd / path.relative_to(library))
    lab.repository({"~README": "hello\n"})


def rows(lab, quick):
    lab.host("direct", proxied=False)
    jobs, files, rounds = (3, 10, 1) if quick else (50, 300, 9)
    _fill_repository(lab, files)
    gateway = Gateway(lab)
    with (
        Fleet(lab.home) as fleet,
        tempfile.TemporaryDirectory() as folder,
        contextlib.closing(Browser(folder)) as browser,
        contextlib.closing(Proxy(gateway.port)) as link,
    ):
        for number in range(jobs):
            fleet.run(["cat"], name=f"job{number}", host="direct", cwd="~", tty=False)
        driver, page = browser.driver, f"http://127.0.0.1:{link.port}/"
        driver.execute_cdp_cmd("Page.addScriptToEvaluateOnNewDocument", {"source": _WATCH})
        pairing = gateway.pair("operator", "--url", page)
        link.shape(_ROUND_TRIP, _BITS, shared=True)

        def load(url):
            browser.open("about:blank")
            browser.open(url)
            return driver.execute_async_script("jobsSeen.then(arguments[0])") / 1000

        work = "at 4 Mbit/s and 150 ms"
        yield row(f"{work}, a pairing link until the page shows {jobs} jobs", "s", [load(pairing)])
        time.sleep(2)
        yield row(
            f"{work}, a paired page until it shows them",
            "s",
            [load(page) for _ in range(rounds)],
            at_most=1.5,
        )

        samples = []
        for number in range(rounds):
            job = _start_change(lab, fleet, f"change{number}", files)
            load(page)
            samples.append(driver.execute_async_script(_OPEN_DIFF, f"#/job/{job.id}/changes") / 1000)
        yield row(f"{work}, a diff of {files} files until its first shows", "s", samples, at_most=1)
    gateway.stop()
