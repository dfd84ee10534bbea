"""`attach`, in real terminals."""

import signal
import sys

import pytest

from tests.lab.waiting import eventually

# A full-screen program that notes every key and every change of size.
TUI = r"""
import os, signal, tty
def note(name, data):
    with open(name, "ab") as file: file.write(data)
def resized(*_):
    note("sizes", b"%dx%d " % tuple(os.get_terminal_size()))
signal.signal(signal.SIGWINCH, resized)
os.write(1, b"".join(b"history %d\n" % n for n in range(100)))
tty.setraw(0)
os.write(1, b"\033[?1049h\033[?1002h\033[?1006h\033[?2004h\033[?25l\033[>1u\033[3;3H\033[1;32mthe TUI")
while key := os.read(0, 4096):
    note("keys", key)
    if key == b"?": os.write(1, b"\033[6n")
"""
TUI_MODES = (1049, 1002, 1006, 2004)


def start_tui(lab, *flags):
    job = lab.json("run", "--name", "tui", *flags, "--", "python3" if flags else sys.executable, "-c", TUI)[
        "jobs"
    ][0]
    lab.cli("wait", "tui", "--match", "the TUI")
    return job


def attach(lab, *flags, **options):
    terminal = lab.terminal("attach", "tui", *flags, **options)
    terminal.sees("the TUI")
    return terminal


def noted(path):
    return path.read_bytes() if path.exists() else b""


def assert_sane(terminal):
    assert not any(map(terminal.mode, TUI_MODES)) and terminal.mode(25) and terminal.settings_kept
    assert terminal.look(lambda emulator: emulator.get("kitty_keyboard_flags", "uint8_t")) == 0


def test_attach_restores_the_screen_and_modes_and_each_way_of_leaving_undoes_them(lab):
    start_tui(lab)
    ways = [b"\x1c", b"\x1b[92;5u", b"\x1b[92;133:1u", b"\x1b[27;5;92~", signal.SIGTERM]
    for leave in ways:
        terminal = attach(lab)
        eventually(lambda: all(map(terminal.mode, TUI_MODES)))  # noqa: B023
        assert terminal.look(lambda emulator: emulator.style(2, 2)["fg"]) == ("palette", 2)
        assert not terminal.mode(25)

        terminal.type(b"last" + leave) if isinstance(leave, bytes) else terminal.process.send_signal(leave)

        assert terminal.finish() == 0, leave
        assert_sane(terminal)
        history = terminal.look(lambda emulator: emulator.contents()).split("\n")
        assert history[:100] == [f"history {number}" for number in range(100)]

    terminal = attach(lab, "--detach-key", "ctrl-]")  # which frees the usual one
    terminal.type(b"\x1c\x1d")
    assert terminal.finish() == 0
    eventually(lambda: noted(lab.cwd / "keys") == b"last" * 4 + b"\x1c", lambda: noted(lab.cwd / "keys"))
    assert lab.job("tui")["verdict"] == "live"


@pytest.mark.parametrize(
    "options",
    [[], pytest.param(["DisableForwarding yes", "MaxSessions 1"], marks=pytest.mark.extended)],
    ids=["lane", "grpc"],
)
def test_attach_rides_through_outages_with_a_notice_and_drops_what_is_typed_meanwhile(lab, options):
    big = lab.host(options=options)
    job = start_tui(lab, "--host", "big")
    terminal = attach(lab)

    for fault, typed in ((big.link.cut, b"a"), (big.link.black_hole, b"ab")):
        fault()
        terminal.type("unnoticed")
        terminal.sees("link to big is down")
        assert not terminal.mode(1002)
        terminal.type("dropped")
        big.link.restore()
        eventually(lambda: "is down" not in terminal.text() and terminal.mode(1002), terminal.text)
        terminal.type(typed[-1:])
        eventually(lambda: noted(big.home / "keys") == typed, lambda: noted(big.home / "keys"))  # noqa: B023

    lab.kill(lab.controller_pid())
    lab.kill(lab.relay_pid(big))
    eventually(lambda: terminal.type("c") or b"c" in noted(big.home / "keys"))
    big.link.cut()
    terminal.sees("is down")
    lab.kill(job["pid"])
    mark = len(terminal.received)
    big.link.restore()

    assert terminal.finish() == 0 and "SIGKILL" in terminal.text()
    assert_sane(terminal)
    assert b"\x1b[?1002h" not in terminal.received[mark:]


def test_one_writer_owns_the_size_and_the_keys_until_it_is_taken_over(lab, big):
    start_tui(lab, "--host", "big")
    lab.add("big", env=(other := lab.second_controller()))
    small = attach(lab, columns=80, rows=24)
    watching = attach(lab, env=other, columns=200, rows=50)
    watching.sees("you only watch")
    watching.type("no")
    watching.resize(190, 50)
    small.type("1")
    eventually(lambda: noted(big.home / "keys") == b"1")

    large = attach(lab, "--takeover", env=other, columns=200, rows=50)
    small.sees("you only watch")
    small.type("no")
    large.type("2")
    large.resize(150, 40)

    eventually(lambda: noted(big.home / "sizes").endswith(b"150x40 ") and b"2" in noted(big.home / "keys"))
    assert (noted(big.home / "sizes"), noted(big.home / "keys")) == (b"80x24 200x50 150x40 ", b"12")
    eventually(lambda: "only watch" not in small.text() and "the TUI" in small.text())


def test_a_writer_whose_link_is_down_yields_without_a_takeover(lab, big):
    start_tui(lab, "--host", "big")
    lab.known_hosts.write_text(lab.known_hosts.read_text() + f"[127.0.0.1]:{big.port} {big.public_key}")
    lab.add("big", f"big:{big.port}", env=(other := lab.second_controller()))
    stranded = attach(lab)
    big.link.black_hole()
    stranded.sees("is down")

    attach(lab, env=other).type("mine")

    eventually(lambda: noted(big.home / "keys") == b"mine")
    big.link.restore()
    stranded.sees("you only watch")


def test_each_query_gets_one_answer_whoever_is_attached(lab):
    start_tui(lab)

    def ask(count):
        lab.cli("send", "tui", "?")
        eventually(lambda: noted(lab.cwd / "keys").count(b"R") >= count)
        lab.cli("screen", "tui")  # brings the model past the query

    ask(1)
    writer, _ = attach(lab), attach(lab, "--read-only")
    ask(2)
    writer.type("\x1c")
    writer.finish()
    ask(3)
    lab.cli("send", "tui", ".")

    eventually(lambda: noted(lab.cwd / "keys").endswith(b"."))
    assert noted(lab.cwd / "keys") == b"?\x1b[3;10R" * 3 + b"."


def test_on_a_slow_link_a_flood_gives_repaints_and_holds_up_nobody(lab, big):
    lab.run("echo", "echo ready; cat")
    lab.run("flood", "until [ -e go ]; do sleep 0.05; done; seq 3000000; echo finished; cat")
    typist, flooded, stalled = (lab.terminal("attach", name) for name in ("echo", "flood", "flood"))
    typist.sees("ready")
    eventually(lambda: flooded.received.count(b"2026l") and stalled.received.count(b"2026l"))
    stalled.reading.clear()
    big.link.shape(round_trip=0.15, bits_a_second=1e6)
    before = big.link.carried["down"]
    (big.home / "go").touch()
    flooded.sees("finished")
    reader = lab.background("logs", "flood")
    reader.stdout.read(200_000)

    lag = big.link.carried["down"]
    typist.type("hello")
    typist.sees("hello")
    # Bytes, not seconds: what the relay had put on the link ahead of the echo.
    queued = sum(len(packet) for side in list(big.link.sides) for _, packet in list(side.queue))
    assert queued < 100_000 and lag - before < 5_000_000
    assert "unverifiable" not in lab.cli("events").out
    big.link.shape()
    assert (
        lab.cli("logs", "flood").stdout
        == b"".join(b"%d\n" % number for number in range(1, 3_000_001)) + b"finished\n"
    )


def test_run_attach_exits_with_the_jobs_status_and_starts_it_at_the_terminals_size(lab):
    terminal = lab.terminal(
        "run", "--attach", "--", "sh", "-c", "stty size; read word; exit $word", columns=91, rows=27
    )
    terminal.sees("27 91")
    terminal.type("12\r")

    assert terminal.finish() == 12 and terminal.settings_kept


def test_a_job_on_pipes_can_be_attached_too(lab):
    lab.run("plain", "echo one; echo two; read word; echo got $word", "--no-tty")
    terminal = lab.terminal("attach", "plain")
    terminal.sees("one\ntwo")
    terminal.type("it\r")

    assert terminal.finish() == 0 and "two\ngot it" in terminal.text()
