"""The dashboard and the page, each by itself, in front of many jobs that all run."""

import contextlib
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import psutil

from benchmarks.rows import row
from benchmarks.sessions import Session
from orca_fleet import Fleet
from tests.lab.browser import Browser
from tests.lab.gateway import Gateway
from tests.lab.lab import PROGRAM
from tests.lab.scene import report

# For each line that it is sent, it waits for a person or goes back to work, with the line as what it says.
# So its row moves from amid the others to the top, or back.
_PROBE = 'stty -echo; while read -r state words; do printf "$0" $state $words; done'
# Gives the time of the first frame in which the first row has the words.
_WATCH = """
const words = arguments[0], rows = document.getElementById("rows");
window.seen = new Promise((resolve) => {
  const observer = new MutationObserver(() => {
    if (!rows.firstElementChild.textContent.includes(words)) return;
    observer.disconnect();
    requestAnimationFrame(() => setTimeout(() => resolve(Date.now() / 1000)));
  });
  observer.observe(rows, { childList: true, characterData: true, subtree: true });
});
"""


def _delays(fleet, rounds, expect):
    """From before a job is sent the line that changes its state, until that shows. In milliseconds."""
    samples = []
    for number in range(rounds):
        fleet.send("probe", "working busy", enter=True)
        time.sleep(0.5)
        shown = expect(words := f"change{number}x")
        began = time.time()
        fleet.send("probe", f"waiting {words}", enter=True)
        samples.append(1000 * (shown() - began))
    return samples


def _idle(groups, seconds, pause=time.sleep):
    """For each group of processes, its share of one core in per cent."""

    def spent():
        return [sum(sum(process.cpu_times()[:2]) for process in group) for group in groups]

    pause(seconds / 6)
    before, began = spent(), time.monotonic()
    pause(seconds)
    return [
        100 * (now - then) / (time.monotonic() - began) for now, then in zip(spent(), before, strict=True)
    ]


def dashboard(lab, fleet, rounds, seconds):
    with Session(lab, [PROGRAM, "top"]) as top:

        def expect(words):
            return lambda: top.read_until(words.encode()) and time.time()

        def pause(seconds):
            end = time.monotonic() + seconds
            while time.monotonic() < end:
                top.settle(0.2)

        top.read_until(b"1 screen")
        delays = _delays(fleet, rounds, expect)
        return delays, _idle([[psutil.Process(top.process.pid)]], seconds, pause)


def page(lab, fleet, rounds, seconds):
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(Browser(folder)) as browser:
        gateway, driver = Gateway(lab), browser.driver

        def expect(words):
            driver.execute_script(_WATCH, words)
            return lambda: driver.execute_async_script("window.seen.then(arguments[0])")

        browser.open(gateway.pair("viewer"))
        browser.sees("probe")
        delays = _delays(fleet, rounds, expect)
        chromium = psutil.Process(driver.service.process.pid).children(recursive=True)
        drawing = [process for process in chromium if "--type=renderer" in " ".join(process.cmdline())]
        shares = _idle([drawing, [psutil.Process(gateway.process.pid)]], seconds)
        gateway.stop()
        return delays, shares


def rows(lab, quick):
    lab.host("direct", proxied=False)
    count, rounds, seconds = (20, 2, 0.5) if quick else (1000, 30, 30)
    with Fleet(lab.home) as fleet, ThreadPoolExecutor(8) as pool:

        def start(number):
            return fleet.run(["cat"], name=f"watched{number}", host="direct", cwd="~", tty=False).id

        jobs = list(pool.map(start, range(count - 1)))
        probe = ["sh", "-c", _PROBE, report("%s", "%s").replace("lastAssistantMessage", "toolName")]
        jobs.append(fleet.run(probe, name="probe", host="direct", cwd="~").id)
        fleet.send("probe", "working busy", enter=True)
        for name, measure, parts in (
            ("top", dashboard, ["top"]),
            ("the page", page, ["the page", "its gateway"]),
        ):
            delays, shares = measure(lab, fleet, rounds, seconds)
            work = f"{count} jobs, a change until {name} shows it"
            yield row(work, "ms", delays, at_most=250, judged=max)
            for part, share in zip(parts, shares, strict=True):
                yield row(f"{count} jobs, {part} idle", "% of a core", [share], at_most=2)
        fleet.remove(*jobs, stop=True)
