"""A time-out holds, whatever the job prints and whoever has stopped answering."""

import asyncio
import signal

import pytest

from orca_fleet import Fleet, FleetError
from orca_fleet.client import matching
from tests.lab.waiting import DEADLINE, eventually


def is_found(pattern, *pieces):
    async def search():
        async with matching.matcher(pattern) as matcher:
            lines = matching.LineSearch(matcher)
            return any([await lines.feed(piece) for piece in pieces]) or await lines.end_line()

    return asyncio.run(search())


LONG = [b"x" * 50_000] * 4


@pytest.mark.parametrize(
    ("pattern", "pieces", "found"),
    [
        (r"^ready> $", [b"one\nrea", b"dy> "], True),
        (r"^START.*END$", [b"START", *LONG, b"END\nmore"], True),
        (r"^START.*END$", [b"START", *LONG, b"END"], True),
        (r"^x", [b"a", *LONG, b"\n"], False),
        (r"ab", [b"a\n", b"b\n"], False),
        (r"(?i).*?end|never", [*LONG, b"END\n"], True),
        (r".*+END", [b"END\n"], False),
    ],
)
def test_a_line_matches_as_it_would_whole_however_it_arrives(pattern, pieces, found):
    assert is_found(pattern, *pieces) is found


def test_a_time_out_ends_any_search_and_a_killed_command_leaves_none(lab):
    lab.run("long", "head -c 5000000 /dev/zero | tr '\\0' x; echo END; sleep 1000", "--no-tty")

    lab.cli("wait", "long", "--match", ".*END")
    with Fleet(lab.home) as fleet:
        for pattern in (".+NEVER", "(x+x+)+y"):
            with pytest.raises(FleetError, match="timed out"):
                fleet.wait("long", match=pattern, timeout=0.5)

    def searches():
        return lab.running(matching.match_program.__file__)

    assert not searches()
    waiting = lab.background("wait", "long", "--match", "(x+x+)+y")
    eventually(lambda: any(each.cpu_times().user > 0.1 for each in searches()), "the search")
    waiting.kill()
    eventually(lambda: not searches(), "the search's end")


def test_a_time_out_holds_while_nobody_reads_the_output_or_the_controller_is_stopped(lab):
    unread = lab.background(
        "run", "--name", "loud", "--wait", "--timeout", "2", "--", "sh", "-c", "seq 200000; cat"
    )
    unread.stdout.read(1)
    unanswered = lab.background("wait", "loud", "--timeout", "2", "--verbose")
    assert any(b"connected to controller" in line for line in unanswered.stderr)
    lab.kill(controller := lab.controller_pid(), signal.SIGSTOP)

    assert (unread.wait(DEADLINE), unanswered.wait(DEADLINE)) == (124, 4)
    assert b"timed out" in unread.stderr.read()
    lab.kill(controller, signal.SIGCONT)
