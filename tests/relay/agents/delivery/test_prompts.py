"""A prompt is delivered once, with an honest receipt."""

import contextlib
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from orca_fleet import FleetError
from orca_relay.agents.delivery.prompt_store import PromptStore
from tests.lab.fakes import CURSOR, SCREEN_RULES
from tests.lab.waiting import eventually

TEXT = "-x two\nlines \x1b[31m é"


def test_every_prompt_mode_hands_the_text_over_exactly(fakes):
    expected = {
        'prompt = "argv"': [" " + TEXT],
        'prompt = "argv--"': ["--", TEXT],
        'prompt = "flag"': [f"--prompt={TEXT}"],
        'prompt = "interactive-flag"': [f"--prompt-interactive={TEXT}"],
        'prompt = "interactive-flag"\nprompt_flag = "-i"': ["-i", " " + TEXT],
    }
    for number, (row, argv) in enumerate(expected.items()):
        job = fakes.run(f"a{number}", f"{CURSOR}\n{row}", prompt=TEXT, command=["--own"])
        assert fakes.told(job.name)[0]["argv"] == ["--own", *argv]
        assert job.delivery == "submitted" and TEXT not in " ".join(job.command)


def test_hermes_gets_a_query_and_a_longer_prompt_is_pasted(fakes, lab):
    hermes = lab.laptop / "hermes"
    hermes.write_text(
        '#!/bin/sh\nprintf "<%s>" "$@"; printf "\\033[?2004h"; stty raw; head -c 17006 | tail -c 9; cat'
    )
    hermes.chmod(0o755)
    (lab.home / "agents.toml").write_text(
        '[hermes]\ncommand = ["~/hermes", "--tui"]\nprocess = ["head", "tail", "cat"]\n'
        'prompt = "query"\nnever_asks = false'
    )
    fakes.fleet.run(agent="hermes", name="short", prompt="Look around")
    lab.prints("short", "<chat><--query=Look around><--tui>")
    fakes.fleet.run(agent="hermes", name="long", prompt="x" * 16_997 + "END")
    lab.prints("long", "xxxEND")


def test_a_draft_goes_by_flag_variable_or_paste_and_is_never_sent(fakes):
    for name, row in {"f": 'draft_flag = "--prefill"', "v": 'draft_variable = "FAKE_DRAFT"', "p": ""}.items():
        assert fakes.run(name, f"{CURSOR}\n{row}", prompt="Not yet", draft=True).delivery == "drafted"
    assert fakes.told("f") == [{"argv": ["--prefill=Not yet"], "draft": None}]
    assert fakes.told("v") == [{"argv": [], "draft": "Not yet"}]
    assert "> Not yet" in fakes.fleet.screen("p").lines and len(fakes.told("p")) == 1


def test_agents_that_flush_their_input_as_they_start_get_every_byte_once_by_each_ready_signal(fakes):
    cases = [
        (None, 2.5, 2000),
        ("cursor", 0, 7000),
        ("glyph", 3, 100_000),
        ("corner", 2, 1 << 20),
        ("composer", 2, 7000),
    ]

    def launch(case):
        ready, slow, size = case
        row = f'ready = "{ready or "quiet"}"\n' + SCREEN_RULES * (ready == "composer")
        text = ("line é\n" * size).encode()[: size // 8 * 8 - 1].decode()
        name = fakes.run(f"by-{ready}".lower(), row, {"ready": ready, "slow": slow}, prompt=text).name
        assert fakes.rest(name).delivery == "started"
        assert fakes.told(name)[1:] == [text]

    with ThreadPoolExecutor(len(cases)) as pool:
        list(pool.map(launch, cases))


def test_an_agent_that_never_becomes_ready_is_said_not_to_have_its_prompt(fakes, lab):
    job = fakes.run("a", "ready_seconds = 0.5", {"ready": "never"}, prompt="Hello")
    assert (job.delivery, job.delivery_reason) == ("failed", "it was not ready for input within 0.5 s")
    assert lab.error("prompt", "a", "Again", status=1)["code"] == "not_delivered"
    assert len(fakes.told("a")) == 1
    assert "job.prompt_failed" in [event.type for event in fakes.fleet.events()]


def test_an_ignored_enter_is_pressed_again_and_the_text_is_not_pasted_twice(fakes):
    fakes.run("a", CURSOR, {"enter_gap": 0.8}, prompt="Once")
    assert fakes.rest("a").delivery == "started"
    assert fakes.told("a")[1:] == ["Once"]
    row = f"{CURSOR}\nscreen.composer = '^>(?: |$)(?P<draft>.*)'\nscreen.busy = '^thinking'"
    fakes.run("starting", row, {"starts_at_first_enter": 2}, prompt="Late")
    eventually(lambda: "Late" in fakes.told("starting"), "another Enter, once it has stopped looking busy")
    fakes.run("same-write", f"{CURSOR}\nenter_with_paste = true", prompt="Together")
    assert fakes.rest("same-write").state == "done"


def test_text_that_stays_in_the_box_is_only_written(fakes):
    job = fakes.run("a", CURSOR, {"enter_gap": 999}, prompt="Stuck")
    assert job.delivery == "written"
    eventually(lambda: "ignores Enter" in (fakes.fleet.job("a").delivery_reason or ""))
    assert "draft" in fakes.fleet.prompt("a", "Next").delivery_reason


def test_a_busy_agent_gets_one_copy_of_a_repeated_prompt_even_across_a_restart_of_the_relay(fakes, lab):
    fleet = fakes.fleet
    fakes.run("a", CURSOR, prompt="HOLD")
    fleet.wait("a", until=["working"], timeout=60)
    for _ in range(2):
        job = fleet.prompt("a", "Second", request_id="same")
        assert (job.delivery, job.delivery_reason) == ("queued", "it is working")
    third = fleet.prompt("a", "Third")
    assert third.delivery == "queued"
    folder = lab.relay_paths().jobs / third.id
    (folder / "prompt-3").write_bytes(b"\x1b[200~Third\x1b[201~")  # as version 0.1 stored it
    PromptStore(folder).forget(third.delivery_id)
    lab.kill(lab.relay_pid())
    fakes.release("a")
    assert fakes.rest("a").delivery == "started"
    assert fakes.told("a")[1:] == ["HOLD", "Second", "Third"]


@pytest.mark.parametrize("row", [CURSOR, SCREEN_RULES], ids=["by its keys", "by the screen"])
def test_a_prompt_waits_for_a_persons_draft(fakes, lab, row):
    fakes.run("a", row)
    person = lab.terminal("attach", "a")
    person.sees("Shall I go on?")
    person.type("half a sen")
    person.sees("> half a sen")
    assert fakes.fleet.prompt("a", "Automatic").delivery_reason == "a person's draft is in its input box"
    person.type("tence\r")
    fakes.rest("a")
    assert fakes.told("a")[1:] == ["half a sentence", "Automatic"]
    assert b"9999" not in person.received


@pytest.mark.parametrize(("when", "stage"), [("at start", "queued"), ("after a paste", "written")])
def test_no_enter_answers_a_dialog_and_the_prompt_follows_the_answer(fakes, lab, when, stage):
    fakes.run("a", CURSOR, {"dialog": when}, prompt="Go")
    job = fakes.rest("a")
    assert (job.state, job.delivery, job.question.options) == ("waiting", stage, ["No, exit", "Yes"])
    assert len(fakes.told("a")) == 1
    assert "no longer" in lab.error("answer", "a", "allow", "--question", "q99", status=1)["message"]
    assert "2. Yes" in lab.error("answer", "a", "--text", "Maybe", status=2)["hint"]
    assert "2. Yes" in lab.error("answer", "a", "allow", status=2)["hint"]
    lab.cli("answer", "a", "2")
    lab.cli("wait", "a")
    assert fakes.told("a")[1:] == [{"chose": "Yes"}, "Go"]
    assert lab.error("answer", "a", "allow", status=1)["code"] == "not_asked"


def test_an_agents_terminal_keeps_a_least_size_and_grows_back(fakes, lab):
    def size():
        with contextlib.suppress(FleetError):  # while the relay restarts
            screen = fakes.fleet.screen("a")
            return screen.columns, screen.rows
        return None

    def attach(*flags, columns, rows, gives):
        terminal = lab.terminal("attach", "a", *flags, columns=columns, rows=rows)
        eventually(lambda: size() == gives, size)
        return terminal

    fakes.run("a", SCREEN_RULES)
    tiny = attach(columns=30, rows=4, gives=(80, 24))
    tiny.type("typed")
    tiny.sees("> typed")
    tiny.type(" ASK\r")
    assert eventually(lambda: fakes.fleet.job("a").question).options == ["No, exit", "Yes"]
    fakes.fleet.answer("a", text="2")
    tiny.resize(100, 30)
    eventually(lambda: size() == (100, 30), size)
    tiny.sees("Shall I go on?")
    tiny.process.kill()
    eventually(lambda: size() == (120, 40), size)

    large = attach(columns=200, rows=50, gives=(200, 50))
    large.type("\x1c")
    large.finish()
    small = attach(columns=80, rows=24, gives=(80, 24))
    small.type("\x1c")
    eventually(lambda: size() == (200, 50), size)

    # A writer that goes while no relay runs.
    small = attach(columns=80, rows=24, gives=(80, 24))
    lab.kill(relay := lab.relay_pid(), signal.SIGSTOP)
    small.process.kill()
    small.process.wait()
    lab.kill(relay)
    eventually(lambda: size() == (120, 40), size)


def test_a_prompt_is_not_typed_into_another_program(fakes):
    fakes.run("a", CURSOR, prompt="EDIT")
    fakes.rest("a")
    assert fakes.fleet.prompt("a", "Later").delivery_reason in (
        "sh has its terminal",
        "sleep has its terminal",
    )
    fakes.release("a")
    eventually(lambda: fakes.told("a")[1:] == ["EDIT", "Later"])


def test_bad_prompts_are_refused_with_their_cause(fakes, lab):
    fakes.run("a", CURSOR)
    lab.run("plain", "sleep 600")
    assert (
        "larger than 1 MiB"
        in lab.error("prompt", "a", "-", stdin=b"x" * ((1 << 20) + 1), status=2)["message"]
    )
    assert "UTF-8" in lab.error("prompt", "a", "-", stdin=b"\xff\xfe", status=2)["message"]
    for job, text, cause in [
        ("a", " \n", "empty"),
        ("a", "\udcff", "UTF-8"),
        ("plain", "Hi", "no agent runs"),
    ]:
        with pytest.raises(FleetError, match=cause):
            fakes.fleet.prompt(job, text)
    assert "TEXT" in lab.cli("prompt", "a", "-h").out
    for mistyped in (["--wiat"], ["Hello", "--wiat"], ["-x"], ["--timeot=3"]):
        assert "No such option" in lab.error("prompt", "a", *mistyped, status=2)["message"]
    lab.cli("prompt", "a", "--not-an-option -v", "--wait")
    lab.cli("prompt", "a", "- the hard part", "--wait", "--timeout", "60")
    lab.cli("prompt", "a", "--wait", "--", "-h")
    lab.cli("prompt", "a", "-", "--wait", stdin=b"\xef\xbb\xbfFrom\r\nWindows\r\n")
    assert fakes.told("a")[1:] == ["--not-an-option -v", "- the hard part", "-h", "From\nWindows"]
