"""A merge is whole or not at all, whatever stops it."""

import signal
import sys

import pytest

from tests.lab.waiting import eventually

WORK = """
echo new > a; rm -r gone folder; ln -s .. folder
mkdir added; echo new > added/file; echo new > z.slow
"""
# On its way out it says what it finds in the checkout.
PROGRAM = """
import logging, signal, threading
from orca_fleet import Fleet

logging.basicConfig(level=logging.DEBUG)
try:
    {call}
finally:
    print("a is", open("a").read())
"""


class SlowCheckout:
    """Git stops half way through writing to it, until `go_on`."""

    def __init__(self, lab, desk):
        self.lab, self.desk = lab, desk
        self._reached, self._go = lab.laptop / "reached", lab.laptop / "go"
        lab.repository({"a": "old", "gone": "old", "folder/file": "old", "mine": "old"})
        desk.work("job", WORK)
        desk.write({"mine": "edited", ".git/info/attributes": "*.slow filter=slow\n"})
        wait = f"touch {self._reached}; until [ -e {self._go} ]; do sleep 0.05; done"
        lab.git("config", "filter.slow.smudge", f"if grep -q new {lab.cwd}/a; then {wait}; fi; cat")
        lab.git("config", "filter.slow.clean", "cat")
        lab.git("config", "filter.slow.required", "true")
        self._before = self._state()

    def half_way(self, *arguments, **options):
        process = self.lab.background(*arguments, **options)
        eventually(self._reached.exists)
        return process

    def go_on(self):
        self._go.touch()

    def is_as_it_was(self):
        return self._state() == self._before

    def _state(self):
        others = sorted(self.lab.cwd.glob(".git/orca-undo-*")), (self.lab.cwd / "added").exists()
        return self.desk.state(), self.lab.git("status", "--short"), others


@pytest.fixture
def checkout(lab, desk):
    return SlowCheckout(lab, desk)


def reads(stream, *awaited):
    """Until it has said each of these, in any order."""
    said = b""
    while not all(words in said for words in awaited):
        line = stream.readline()
        assert line, said
        said += line


def press_ctrl_c_repeatedly(program, *awaited):
    program.send_signal(signal.SIGINT)
    reads(program.stderr, b"waiting for the merge", *awaited)
    for _ in range(1000):
        program.send_signal(signal.SIGINT)


def test_a_failure_of_git_is_undone(lab, desk, checkout):
    desk.work("dirty", WORK, dirty=True)
    lab.git("config", "filter.slow.smudge", "false")

    for name in ("job", "dirty"):
        assert "smudge" in desk.refusal("merge", name).message and checkout.is_as_it_was()


def test_the_command_undoes_it_through_any_number_of_signals(desk, checkout):
    merging = checkout.half_way("--verbose", "merge", "job")

    merging.send_signal(signal.SIGINT)
    reads(merging.stderr, b"is undone")
    for number in (signal.SIGINT, signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        merging.send_signal(number)
        reads(merging.stderr, b"cleaning up")
    checkout.go_on()

    assert b"the checkout is as it was" in merging.communicate()[1] and merging.returncode == 130
    assert checkout.is_as_it_was()
    assert desk.fleet.merge("job").files == 6 and desk.read("mine") == "edited"


def test_a_program_gets_its_ctrl_c_only_once_the_merge_is_undone(checkout):
    merging = checkout.half_way(argv=[sys.executable, "-c", PROGRAM.format(call="Fleet().merge('job')")])

    press_ctrl_c_repeatedly(merging, b"is undone")
    checkout.go_on()

    assert b"a is old" in merging.communicate()[0] and checkout.is_as_it_was()


def test_a_program_that_merges_in_a_thread_does_not_exit_half_way(lab, checkout):
    call = "threading.Thread(target=Fleet().merge, args=['job'], daemon=True).start(); signal.pause()"
    merging = checkout.half_way(argv=[sys.executable, "-c", PROGRAM.format(call=call)])

    press_ctrl_c_repeatedly(merging)
    checkout.go_on()
    merging.communicate()

    assert lab.git("rev-parse", "HEAD^{tree}") == lab.git("rev-parse", "orca/job^{tree}")
    assert lab.git("status", "--short") == "M mine" and not list(lab.cwd.glob(".git/orca-undo-*"))


def test_the_files_that_a_killed_merge_was_replacing_are_kept_and_named(lab, desk, checkout):
    merging = checkout.half_way("merge", "job")

    lab.kill(merging.pid)
    checkout.go_on()

    eventually(lambda: "z.slow" in lab.git("ls-tree", "HEAD"), "the end of git")
    (kept,) = lab.cwd.glob(".git/orca-undo-*")
    assert (kept / "files/folder/file").read_text() == "old"
    assert str(kept) in lab.cli("merge", "job").err


def test_the_old_files_stay_if_they_cannot_be_put_back(lab, desk, checkout):
    lab.git("config", "filter.slow.smudge", f"mkdir -p {lab.cwd}/gone/x; false")

    error = desk.refusal("merge", "job")

    (kept,) = lab.cwd.glob(".git/orca-undo-*")
    assert "could not be undone" in error.message and str(kept) in error.hint
    assert (kept / "files/gone").read_text() == "old"
