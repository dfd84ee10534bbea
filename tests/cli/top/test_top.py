import signal

from tests.lab.scene import report
from tests.lab.waiting import eventually

# Markup for Textual, and a sequence that would set the user's clipboard.
HOSTILE = "[red]x[/] [@click=app.quit]y[/bold]"
CLIPBOARD = "\x1b]52;c;aGk=\x07"


def lacks(top, text):
    eventually(lambda: text not in top.text(), lambda: f"the end of {text!r}:\n{top.text()}")


def choose(top, name):
    top.type("/\x15")
    top.sees("a name, host")  # Textual may act on Ctrl-U after letters that arrive together with it
    top.type(f"{name}\r")
    top.sees(f" {name}  1 screen")


def test_keys_answer_prompt_attach_and_stop_at_80_by_24(lab, fakes):
    fleet = fakes.fleet
    assert "needs a terminal" in lab.cli("top", status=2).err
    top = lab.terminal("top")
    top.sees("No jobs")
    said = report("blocked", HOSTILE) + CLIPBOARD + "\x1b[31mred\x1b[0m " + HOSTILE
    fleet.run(["sh", "-c", 'echo "$0"; exec cat', said], name="loud", cwd=lab.cwd)
    top.sees(f"red {HOSTILE}")
    top.sees("blocked")
    assert top.text().count(HOSTILE) == 2 and b"]52;" not in top.received
    row = next(y for y, line in enumerate(top.text().splitlines()) if line.startswith("red "))
    assert top.look(lambda emulator: emulator.style(0, row))["fg"] == ("palette", 1)

    fakes.run("fake", "ready = 'cursor'", prompt="ASK")
    top.sees("May I?")
    top.sees("a answer")
    top.type("a")
    top.sees("y allow")
    top.type("y")
    top.sees("Answered fake")
    assert fakes.rest("fake").state == "done" and fakes.told("fake")[-1] == {"chose": "Yes"}
    top.type("pq \x1b[200~one\rtwo\x1b[201~\r")
    eventually(
        lambda: (
            fakes.told("fake")[-1].replace("\r", "\n") == "q one\ntwo"
            if len(fakes.told("fake")) > 3
            else None
        )
    )

    choose(top, "loud")
    assert (fleet.screen("loud").columns, fleet.screen("loud").rows) == (120, 40)
    top.type("\r")
    eventually(lambda: fleet.screen("loud").columns == 80)
    lacks(top, "comes back")
    top.type("typed while attached\r")
    lab.prints("loud", "typed while attached")
    top.type("\x1c")
    top.sees("q quit")
    top.sees("typed while attached")

    top.type("s")
    top.sees("Stop loud on local?")
    top.type("n")
    lacks(top, "Stop loud")
    assert fleet.job("loud").verdict == "live"
    top.type("s")
    top.sees("Stop loud on local?")
    top.type("y")
    top.sees("1 exited")
    assert [job["name"] for job in lab.json("top")["jobs"]] == ["fake", "loud"]
    fleet.remove("loud")
    lacks(top, "loud")

    lab.kill(lab.controller_pid(), signal.SIGSTOP)
    top.sees("the controller does not answer")
    top.sees("1 unverifiable")
    lab.kill(lab.controller_pid())
    top.sees("1 live")
    top.type("q")
    assert top.finish() == 0 and top.settings_kept


def test_plans_are_followed_and_their_gates_and_questions_answered(lab, fakes, dispatch_ship):
    top = lab.terminal("top")
    top.sees("Plans")
    dispatch_ship()
    top.sees("ship 0/3, 2 gated, 1 dispatched")
    top.sees("Inbox 4 unread")
    top.type("\tja")
    top.sees("The gate of ship.release")
    top.type("y")
    top.sees("ship 1/3")
    top.type("\t")
    top.sees("ship.announce: gate")
    top.type("a")
    top.sees("r reject")
    top.type("r")
    top.sees("ship.colour: escalation")
    top.type("x")
    top.sees("ship.colour: question")
    top.type("a")
    top.sees("Reply to ship.colour")
    top.type("Teal\r")
    top.sees("ship 2/3, 1 cancelled")
    top.sees("Nothing is unread")
    assert fakes.fleet.task("colour").summary == "Teal"
