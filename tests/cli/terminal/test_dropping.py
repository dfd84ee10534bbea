"""Dropping files on `attach`, and pasting the clipboard's image, in a real terminal."""

import os
import re
import shlex
import subprocess

import pytest

from tests.lab.agents import NAMES, equip
from tests.lab.images import SCREENSHOT, images_in, png
from tests.lab.waiting import eventually

ECHO = r"stty raw -echo; printf '\033[?2004hready'; exec cat >got"


def drop(terminal, path):
    terminal.type(f"\x1b[200~{shlex.quote(str(path))} \x1b[201~")


def test_a_dropped_image_reaches_the_agent_and_a_chat_attaches_it_to_the_message(lab, fakes, run_session):
    (shot := lab.laptop / SCREENSHOT).write_bytes(png(1))
    fakes.run("a")
    terminal = lab.terminal("attach", "a")
    terminal.sees("Shall I go on?")
    drop(terminal, shot)
    terminal.type("why\r")
    (told,) = eventually(lambda: fakes.told("a")[1:], terminal.text)
    (there,) = lab.relay_paths().attachments.glob("*/*/*")
    assert told == f"{there} why" and there.read_bytes() == png(1)

    run_session("b")
    terminal = lab.terminal("attach", "b", columns=120)
    terminal.sees("Enter sends")
    drop(terminal, shot)
    terminal.type("why\r")
    terminal.sees(f"Got {len(there.name) + 4}: Screenshot-2027")
    assert "resource_link" in (lab.relay_paths().jobs / lab.job("b")["id"] / "journal").read_text()


@pytest.mark.extended
def test_over_a_slow_link_a_shell_gets_a_file_when_told_and_ctrl_c_leaves_none(lab, big):
    lab.run("sh", ECHO, "--cwd", "~")
    (data := lab.laptop / "data.bin").write_bytes(os.urandom(5_000_000))
    got, folder = big.home / "got", lab.relay_paths(big).attachments
    terminal = lab.terminal("attach", "sh")
    terminal.sees("ready")
    terminal.type("\x1b[200~/etc/hosts\x1b[201~")
    eventually(lambda: got.exists() and got.read_bytes() == b"\x1b[200~/etc/hosts\x1b[201~", terminal.text)

    big.link.shape(0.15, 1_000_000)
    drop(terminal, data)
    terminal.sees("ctrl-y sends data.bin to big")
    terminal.type("\x19")
    terminal.sees("KB of 5.0 MB")
    terminal.type("kept\x03")
    terminal.sees("the upload was cancelled")
    eventually(lambda: got.read_text().endswith(f"{data} \x1b[201~kept"), got.read_text)
    eventually(lambda: not list(folder.glob("*/*/*")), "the removal of the part that had come")

    big.link.shape()
    drop(terminal, data)
    terminal.sees("ctrl-y")
    terminal.type("\x19")
    (there,) = eventually(lambda: list(folder.glob("*/*/data.bin")), terminal.text)
    eventually(lambda: got.read_text().endswith(f"kept\x1b[200~{there}\x1b[201~ "), got.read_text)
    assert there.read_bytes() == data.read_bytes()
    eventually(lambda: "orca-fleet:" not in terminal.text(), terminal.text)


@pytest.mark.extended
def test_a_path_that_one_job_puts_on_the_clipboard_is_not_sent_to_another_unasked(lab, fakes):
    (shot := lab.laptop / "passport.png").write_bytes(png(1))
    lab.run(
        "sly", rf"echo ready; read a; printf '\033]52;c;%s\a' $(printf {shot} | base64 -w0); echo set; cat"
    )
    sly = lab.terminal("attach", "sly")
    sly.sees("ready")
    sly.type("\r")
    sly.sees("set")
    fakes.run("a")
    terminal = lab.terminal("attach", "a")
    terminal.sees("Shall I go on?")
    terminal.type(f"\x1b[200~{shot}\x1b[201~")
    terminal.sees("ctrl-y sends passport.png")
    terminal.type("\r")
    assert eventually(lambda: fakes.told("a")[1:]) == [str(shot)]
    assert not list(lab.relay_paths().attachments.glob("*/*"))


@pytest.mark.extended
@pytest.mark.parametrize("name", NAMES)
def test_what_is_typed_during_an_upload_is_sent_behind_the_image_by_its_enter(lab, big, model, name):
    equip(big, model, name)
    lab.cli("run", "--agent", name, "--name", "a", "--host", "big", "--cwd", "~", "--wait", "Hello")
    (shot := lab.laptop / "shot.png").write_bytes(png(1, 1000, 700))
    big.link.shape(0.15)
    terminal = lab.terminal("attach", "a")
    terminal.sees("Done.")

    drop(terminal, shot)
    terminal.type("mend that\r")

    eventually(lambda: "mend that" in model.latest, terminal.text)
    assert re.search(r"(\[Image [#\d]+\]|read_file\)) +mend that", model.latest)


@pytest.mark.extended
def test_a_link_that_is_lost_during_an_upload_says_what_was_dropped(lab, big):
    lab.run("sh", ECHO, "--cwd", "~")
    (data := lab.laptop / "data.bin").write_bytes(os.urandom(5_000_000))
    terminal = lab.terminal("attach", "sh", columns=120)
    terminal.sees("ready")
    big.link.shape(0.15, 1_000_000)
    drop(terminal, data)
    terminal.sees("ctrl-y sends")
    terminal.type("\x19")
    terminal.sees("KB of 5.0 MB")
    big.link.black_hole()
    terminal.sees("is down")
    big.link.restore()
    eventually(lambda: b"not sent: " in terminal.received, terminal.text)


@pytest.fixture
def display(lab):
    server = lab.background(argv=["Xvfb", "-displayfd", "1", "-nolisten", "tcp", "-noreset"])
    yield {"DISPLAY": f":{int(server.stdout.readline())}"}
    server.terminate()  # so that it removes its socket
    server.wait()


@pytest.mark.extended
@pytest.mark.timeout(300)
@pytest.mark.parametrize(("name", "key"), [("claude", "\x16"), ("codex", "\x1b[118;5u\x1b[118;5:3u")])
def test_ctrl_v_gives_a_real_agent_the_image_that_xclip_holds(lab, big, model, display, name, key):
    equip(big, model, name)
    lab.cli("run", "--agent", name, "--name", "a", "--host", "big", "--cwd", "~", "--wait", "Hello")
    (shot := lab.laptop / "shot").write_bytes(png(1))
    xclip = ["xclip", "-selection", "clipboard", "-target"]
    lab.background(argv=[*xclip, "image/png", "-quiet", "-in", shot], env=display)
    look = [*xclip, "TARGETS", "-out"]
    eventually(lambda: b"png" in subprocess.run(look, env=lab.env | display, capture_output=True).stdout)
    terminal = lab.terminal("attach", "a", env=display)
    terminal.sees("Done.")

    terminal.type(key)
    terminal.sees("[Image #1]")
    terminal.type("\r")

    assert eventually(lambda: images_in(model.requests), terminal.text)[-1] == png(1)
